"""Training crops: paintings, photographs, and photographs under procedural styles."""

import copy
import json
import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from training.designs import Design
from training.networks import WORDS
from vct.evaluation import KINDS
from vct.evaluation.patterns import ProceduralStyle

HELD_OUT = json.loads(Path(__file__).with_name("held_out.json").read_text())
SHORT_SIDES = (320, 448, 608, 800)
PATTERNS = (*KINDS, "dabs", "dabs")


def picture_files(folder: Path, split: str, kind: str) -> list[Path]:
    """The "paintings" or "photos" of a split: "training", "tuning" or "final"."""
    suffixes = Image.registered_extensions()
    files = {f.stem: f for f in sorted((folder / kind).iterdir()) if f.suffix.lower() in suffixes}
    if split != "training":
        return [files[stem] for stem in HELD_OUT[split][kind] if stem in files]
    held_out = {stem for half in HELD_OUT.values() for stem in half[kind]}
    return [file for stem, file in files.items() if stem not in held_out]


class Crops:
    """Draws pairs of nearby crops that share a style."""

    def __init__(self, folder: Path, split: str, shares: Sequence[float] = Design.shares) -> None:
        self.shares = shares
        self.paintings = [_pyramid(f) for f in picture_files(folder, split, "paintings")]
        self.photos = [_pyramid(f) for f in picture_files(folder, split, "photos")]
        # Smooth, dark canvases teach little about brushwork: weigh paintings by their detail.
        self.weights = [p[1].float().diff().abs().mean().item() for p in self.paintings]

    def batch(self, rng: random.Random, pairs: int, size: int) -> tuple[Tensor, list[str]]:
        """Pixels [2·pairs, 3, size, size] in [−1, 1], and the word for each crop's kind."""
        words = rng.choices(WORDS, self.shares, k=pairs)
        rgb = torch.cat([self._pair(rng, word, size) for word in words])
        return 2 * rgb - 1, [word for word in words for _ in range(2)]

    def one_painting(self, rng: random.Random) -> "Crops":
        """These crops, with all the paintings' share given to one of them."""
        narrowed = copy.copy(self)
        narrowed.paintings, narrowed.weights = rng.choices(self.paintings, self.weights), [1]
        return narrowed

    def photographs(self, rng: random.Random, pairs: int, size: int) -> Tensor:
        return (
            2 * torch.cat([_nearby(rng, rng.choice(self.photos), size) for _ in range(pairs)]) - 1
        )

    def _pair(self, rng: random.Random, word: str, size: int) -> Tensor:
        if word == "painting":
            pair = _nearby(rng, rng.choices(self.paintings, self.weights)[0], size)
            pair = pair.rot90(rng.choice((0, 0, 1, 2, 3)), (2, 3))
            return _recolour(rng, pair) if rng.random() < 0.7 else pair
        pair = _nearby(rng, rng.choice(self.photos), size)
        if word == "pattern":
            # Seeds below 1000 are left for evaluation.
            return ProceduralStyle.draw(rng.randrange(1000, 2**31), rng.choice(PATTERNS))(pair)
        return _recolour(rng, pair) if rng.random() < 0.5 else pair


def _pyramid(file: Path) -> list[Tensor]:
    picture = Image.open(file).convert("RGB")
    scales = [min(side / min(picture.size), 1) for side in SHORT_SIDES]
    sizes = [(round(picture.width * s), round(picture.height * s)) for s in scales]
    levels = [np.array(picture.resize(size, Image.Resampling.LANCZOS)) for size in sizes]
    return [torch.from_numpy(level).permute(2, 0, 1).contiguous() for level in levels]


def _nearby(rng: random.Random, pyramid: list[Tensor], size: int) -> Tensor:
    level = rng.choice(pyramid)
    room = [side - size for side in level.shape[1:]]
    first = [rng.randint(0, r) for r in room]
    second = [
        rng.randint(max(p - 2 * size, 0), min(p + 2 * size, r))
        for p, r in zip(first, room, strict=True)
    ]
    pair = torch.stack([level[:, y : y + size, x : x + size] for y, x in (first, second)]) / 255
    return pair.flip(3) if rng.random() < 0.5 else pair


def _recolour(rng: random.Random, rgb: Tensor) -> Tensor:
    """A random linear change of hue, saturation, contrast and brightness."""
    order = rng.sample(range(3), 3) if rng.random() < 0.5 else [0, 1, 2]
    grey = torch.full((3, 3), 1 / 3)
    mix = grey + rng.uniform(0.6, 1.7) * (torch.eye(3)[order] - grey)
    mix += torch.tensor([[rng.gauss(0, 0.06) for _ in "rgb"] for _ in "rgb"])
    mean = rgb.mean((0, 2, 3), keepdim=True)
    centre = 0.7 * mean[:, order] + 0.15 + torch.tensor([[[rng.gauss(0, 0.06)]] for _ in "rgb"])
    varied = torch.einsum("oc,bchw->bohw", rng.uniform(0.8, 1.5) * mix, rgb - mean)
    return (centre + varied).clamp(0, 1)
