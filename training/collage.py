"""Pictures pasted together from references, so that attention can be taught where to look."""

import random
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from vct.imaging.tensors import blur

CELL = 8  # pixels to a position of the attention layers that read the reference


class Collages(NamedTuple):
    pixels: Tensor
    reference: Tensor  # the reference that each is mostly cut from
    origins: Tensor  # [collages, cells]: each cell's place among all the references' cells


def paste(rng: random.Random, references: Tensor, photographs: Tensor) -> Collages:
    """Fill each photograph's light and dark shapes from a pair of references, and shade them."""
    size, across = photographs.size(-1), references.size(-1) // CELL
    cells, span = torch.arange(len(references) * across**2).view(-1, across, across), size // CELL

    def cut(index: int) -> tuple[Tensor, Tensor]:
        y, x = (rng.randint(0, across - span) for _ in "yx")
        piece = references[index, :, CELL * y : CELL * y + size, CELL * x : CELL * x + size]
        offset = torch.tensor([[[rng.gauss(0, 0.03)]] for _ in "rgb"]) + rng.gauss(0, 0.06)
        return piece + offset, cells[index, y : y + span, x : x + span]

    made = []
    for k, photo in enumerate(photographs):
        index = k % len(references)
        (pixels, origin), (other, other_origin) = cut(index), cut(index ^ 1)
        if rng.random() < 0.75:
            tone = blur(photo.mean(0)[None, None], rng.uniform(1.5, 4))[0]
            mask = torch.sigmoid(6 * (tone - tone.mean()) / (tone.std() + 1e-3))
            pixels = pixels.lerp(other, mask)
            origin = torch.where(F.avg_pool2d(mask, CELL)[0] > 0.5, other_origin, origin)
        if rng.random() < 0.6:
            shade = blur(photo[None], rng.choice((0.5, 2, 5)))[0]
            pixels = pixels + rng.uniform(0, 0.7) * (shade - shade.mean((1, 2), keepdim=True))
        made.append((pixels.clamp(-1, 1), torch.tensor(index), origin.flatten()))
    return Collages(*map(torch.stack, zip(*made, strict=True)))
