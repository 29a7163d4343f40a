"""Fit the probes that read DINOv2's tokens: python -m training.probes PICTURES WEIGHTS

Each is a linear map, fitted on the training split of PICTURES with the labels in labels.json.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional as F

from training.data import picture_files
from vct.backbone.downloads import find_features
from vct.backbone.features import PATCH, Dino, Tokens
from vct.imaging.reading import read_picture
from vct.imaging.tensors import to_pixels, working_size
from vct.parts.seeing import PERSON, SIDE, split_of

LABELS = json.loads(Path(__file__).with_name("labels.json").read_text())
POSITIONS = 16  # directions in which tokens say where they lie


def ridge(x: Tensor, y: Tensor, penalty: float) -> Tensor:
    """The weights, and last the bias."""
    x = F.pad(x, (0, 1), value=1).double()
    return torch.linalg.solve(x.T @ x + penalty * torch.eye(x.size(1)), x.T @ y.double()).float()


def looked_at(tokens: Tokens) -> Tensor:
    """1 on the things that the class token attends to: its attention, shared among look-alikes."""
    x = F.normalize(tokens.last.flatten(0, 1) - tokens.last.mean((0, 1)), dim=1)
    salience = (x @ x.T / 0.15).softmax(1) @ tokens.salience.flatten().log()
    return (salience > split_of(salience)).float()


def whole_picture(ones: list[Tokens], zeros: list[Tokens]) -> Tensor:
    """A probe of the mean token."""
    means = torch.stack([tokens.last.mean((0, 1)) for tokens in (*ones, *zeros)])
    return ridge(means, torch.arange(len(means)) < len(ones), 0.1)


def by_boxes(seen: dict[str, Tokens], classes: Sequence[str], boxed: str, without: str) -> Tensor:
    """Logistic regression on the boxes, in which a rare class counts for more."""
    found = [(seen[n].last[::2, ::2].flatten(0, 1), "other") for n in LABELS[without] if n in seen]
    for name in sorted(LABELS[boxed].keys() & seen.keys()):
        tokens = seen[name].last
        y, x = (100 * (torch.arange(side) + 0.5) / side for side in tokens.shape[:2])
        for kind, boxes in LABELS[boxed][name].items():
            for left, top, right, bottom in boxes:
                inside = tokens[(top < y) & (y < bottom)][:, (left < x) & (x < right)]
                found.append((inside.flatten(0, 1), kind))
    x = F.pad(torch.cat([tokens for tokens, _ in found]), (0, 1), value=1)
    kinds = torch.cat([torch.full([len(tokens)], classes.index(kind)) for tokens, kind in found])
    shares = kinds.bincount(minlength=len(classes)).clamp(min=1) ** -0.7
    weights = torch.zeros(x.size(1), len(classes), requires_grad=True)
    lbfgs = torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        lbfgs.zero_grad()
        value = F.cross_entropy(x @ weights, kinds, shares) + 5e-5 * weights[:-1].square().sum()
        value.backward()
        return value

    lbfgs.step(loss)
    return weights.detach()


def positions(dino: Dino) -> Tensor:
    """Pictures of nothing have tokens that differ only by where they lie."""
    noise = torch.randn(2, 1, 3, SIDE, SIDE, generator=torch.Generator().manual_seed(0))
    blanks = [*(torch.full_like(noise[0], grey) for grey in (-0.6, 0, 0.6)), *(0.3 * noise)]
    joined = [torch.cat([t.middle, t.last], 2).flatten(0, 1) for t in map(dino, blanks)]
    centred = torch.cat([x - x.mean(0) for x in joined])
    return torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -POSITIONS:]


def fit(pictures: Path, dino: Dino) -> dict[str, Tensor]:
    def see(kind: str) -> dict[str, Tokens]:
        found = ((f.stem, read_picture(f)) for f in picture_files(pictures, "training", kind))
        return {n: dino(to_pixels(p, working_size(p.rgb.size, SIDE, PATCH))[0]) for n, p in found}

    photos, paintings = see("photos"), see("paintings")
    seen = photos | paintings
    scenes, things = ([seen[n] for n in LABELS[kind] if n in seen] for kind in ("scenes", "things"))
    empty = [seen[n] for n in LABELS["scenes"] if n in LABELS["without people"] and n in seen]
    with_subject = [t for n, t in photos.items() if n not in LABELS["scenes"]]
    tokens = torch.cat([t.last.flatten(0, 1) for t in (*with_subject, *empty)])
    is_subject = torch.cat(list(map(looked_at, with_subject)))
    return {
        "subject": ridge(tokens, F.pad(is_subject, (0, len(tokens) - len(is_subject))), 20),
        "artwork": whole_picture(list(paintings.values()), list(photos.values())),
        "scene": whole_picture(scenes, things),
        "person": by_boxes(seen, PERSON, "person boxes", "without people"),
        "sky": by_boxes(seen, ("other", "sky"), "sky boxes", "without sky"),
        "positions": positions(dino),
    }


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("weights", type=Path)
    args = parser.parse_args(argv)
    probes = fit(args.pictures, Dino(find_features(), torch.device("cpu")))
    save_file({name: weights.contiguous() for name, weights in probes.items()}, args.weights)


if __name__ == "__main__":
    main()
