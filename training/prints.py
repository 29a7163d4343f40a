"""Fit the probe that tells a print: python -m training.prints PICTURES

There are few real prints, so posters and line drawings made from the photographs join them. It
prints the pictures that it gets wrong when their fifth of the data is left out.
"""

import argparse
import random
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional as F

from training.data import picture_files
from vct.backbone.critic import PRINTS, load_critic
from vct.evaluation.patterns import ProceduralStyle
from vct.imaging.reading import Picture, read_picture
from vct.imaging.tensors import blur, luma, rescaled, to_pixels, working_size
from vct.style.inking import flattened, lines_of
from vct.style.manner import described

REAL = {  # model-labelled, among the training pictures
    "beauty_looking_back",
    "composition_viii",
    "evening_snow_at_kanbara",
    "naruto_whirlpools",
    "plum_park_in_kameido",
    "red_fuji",
    "sudden_shower_over_shin_ohashi",
    "three_beauties",
    "vallotton_mauclair",
}
PENALTY = 0.03


def view(picture: Picture, rng: random.Random) -> Tensor:
    """A part of it, at any size that a reference is seen at, and sometimes soft."""
    share, (width, height) = rng.uniform(0.65, 1), picture.rgb.size
    left, top = (rng.uniform(0, (1 - share) * side) for side in (width, height))
    part = picture.rgb.crop((left, top, left + share * width, top + share * height))
    pixels, _ = to_pixels(Picture(part), working_size(part.size, rng.choice((256, 384, 512)), 4))
    return blur(pixels, rng.choice((0.1, 0.1, 0.6)))


def made_up(photo: Tensor, rng: random.Random) -> Tensor:
    """A poster, one with outlines, or the outlines alone."""
    stroke, kind = rng.uniform(1, 2), rng.randrange(3)
    flat = flattened(photo, stroke)
    larger = (rescaled(flat, [2 * side for side in flat.shape[2:]]) + 1) / 2
    poster = (
        2 * F.avg_pool2d(ProceduralStyle.draw(rng.randrange(1000, 2**31), "poster")(larger), 2) - 1
    )
    ground = torch.full_like(poster, 0.9) if kind == 2 else poster
    picture = ground.lerp(torch.tensor(-0.8), lines_of(luma(flat), stroke) * (kind > 0))
    return picture + rng.choice((0, 0.01, 0.03)) * blur(torch.randn_like(flat[:, :1]), 0.6)


def examples(folder: Path) -> Iterator[tuple[str, Tensor, bool]]:
    rng = random.Random(0)
    for kind in ("paintings", "photos"):
        for file in picture_files(folder, "training", kind):
            picture, is_real = Picture(read_picture(file).rgb), file.stem in REAL
            for _ in range(12 if is_real else 3):
                yield file.stem, view(picture, rng), is_real
            if kind == "photos":
                yield f"{file.stem}, made up", made_up(view(picture, rng), rng), True


def fit(x: Tensor, y: Tensor) -> Tensor:
    """Logistic regression, by Newton's method, on standardised features; the last is constant."""
    scale, mean = x.std(0) + 0.05, F.pad(x[:, :-1].mean(0), (0, 1))
    x, w = (x - mean) / scale, x.new_zeros(x.size(1))
    penalty = PENALTY * len(x) * torch.eye(len(w))
    for _ in range(15):
        p = torch.sigmoid(x @ w)
        w -= torch.linalg.solve(x.T * (p * (1 - p)) @ x + penalty, x.T @ (p - y) + penalty @ w)
    w /= scale
    w[-1] -= w @ mean
    return w


@torch.no_grad()
def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--weights", type=Path, default=PRINTS)
    args = parser.parse_args(argv)
    torch.manual_seed(0)
    critic = load_critic(torch.device("cpu"), torch.float32)
    found = [
        (name, described(critic, pixels, torch.ones_like(pixels[:, :1])), float(label))
        for name, pixels, label in examples(args.pictures)
    ]
    names, rows, labels = zip(*found, strict=True)
    x, y, order = torch.stack(rows), torch.tensor(labels), list(dict.fromkeys(names))
    owner = torch.tensor([order.index(name) for name in names])
    beliefs = torch.zeros(len(y))
    for left_out in (owner % 5 == k for k in range(5)):
        beliefs[left_out] = torch.sigmoid(x[left_out] @ fit(x[~left_out], y[~left_out]))
    for k, name in enumerate(order):
        if (beliefs - y)[owner == k].mean().abs() > 0.5:
            print(f"{name}: {beliefs[owner == k].mean():.2f}")
    save_file({"weights": fit(x, y)}, args.weights)


if __name__ == "__main__":
    main()
