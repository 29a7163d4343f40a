"""Cutting a large latent into overlapping tiles, each of which continues those before it."""

import math
from itertools import pairwise, product
from typing import NamedTuple

import torch
from torch import Tensor

from vct.paper.inversion import ContentBranch
from vct.paper.schedule import Schedule

OVERLAP = 1 / 8  # of the model's own side
SLACK = 1.2  # rounding and odd shapes may pass the model's own area by this much, untiled


class Tile(NamedTuple):
    rows: range
    columns: range
    overlaps: tuple[int, int]  # with the tiles above and to the left

    def of(self, x: Tensor, scale: int = 1) -> Tensor:
        """A view of this tile in the latent, or in pixels at `scale`."""
        rows, columns = (slice(scale * r.start, scale * r.stop) for r in (self.rows, self.columns))
        return x[..., rows, columns]

    def fade_in(self, start: float, end: float, scale: int = 1) -> Tensor:
        """[1, 1, height, width]: rises from 0 to 1 between these shares of the overlap."""
        ramps = []
        for span, overlap in zip((self.rows, self.columns), self.overlaps, strict=True):
            across = (torch.arange(scale * len(span)) + 0.5) / (scale * overlap)  # ∞ without one
            ramps.append(((across - start) / (end - start)).clamp(0, 1))
        return ramps[0].outer(ramps[1])[None, None]

    def fade_out(self, of: Tensor, length: int) -> Tensor:
        """[1, 1, height, width]: falls to 0, `length` early, at edges that a later tile covers."""
        ramps = []
        for span, end in zip((self.rows, self.columns), of.shape[2:], strict=True):
            left = torch.arange(len(span)).flip(0) / length - 1
            ramps.append(left.clamp(0, 1) if span.stop < end else torch.ones(len(span)))
        return ramps[0].outer(ramps[1])[None, None]


def cut(height: int, width: int, side: int) -> list[Tile]:
    """Equal tiles, row by row, none with much more area than a square with this side."""
    if height * width <= SLACK * side**2:
        return [Tile(range(height), range(width), (0, 0))]
    spans = product(_spans(height, side), _spans(width, side))
    return [Tile(rows, columns, (above, left)) for (rows, above), (columns, left) in spans]


def _spans(length: int, side: int) -> list[tuple[range, int]]:
    overlap = max(round(OVERLAP * side), 1)
    count = max(math.ceil((length - overlap) / (side - overlap)), 1)
    starts = [k * (length - overlap) // count for k in range(count + 1)]
    return [(range(a, b + overlap), overlap * (a > 0)) for a, b in pairwise(starts)]


def pin(
    content: ContentBranch, schedule: Schedule, hold: Tensor, change: Tensor, i: int, z: Tensor
) -> Tensor:
    """Keep z_{i+1} to what is settled already: outside a mask, or under an earlier tile.

    `hold` is 1 there, and `change` is the settled latent less the content's.
    """
    return z.lerp(content.pivots[i + 1] + schedule.a[i + 1].sqrt() * change, hold.to(z))
