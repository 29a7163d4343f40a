"""3×3 convolutions in a quarter of the products, by Winograd's method (Lavin and Gray, 2016).

A tile of the output is Aᵀ[(G·g·Gᵀ) ⊙ (Bᵀ·d·B)]A, for a filter g and the input d around that tile.
Summed over channels, each place of the bracket is one matrix product. It pays in float32 on a CPU;
half precision would lose too many digits.

Transformed, tiles and filters are too large for the cache. So the fewer of the two are transformed
at once, and the others pass by them a few at a time.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

AT_ONCE = 2**21  # numbers: what a CPU's cache holds
FEW_TILES = 32  # with fewer large ones, transforming the filters costs more than it saves


class Tiling(NamedTuple):
    """Each matrix acts on both sides of a flattened square at once."""

    b_t: Tensor
    g: Tensor
    a_t: Tensor
    side: int  # of a tile of the output

    @classmethod
    def of(cls, *matrices: list[list[float]]) -> "Tiling":
        exact = (torch.tensor(rows, dtype=torch.float64) for rows in matrices)
        b_t, g, a_t = (torch.kron(x, x).float() for x in exact)
        return cls(b_t, g, a_t, len(matrices[-1]))


SMALL = Tiling.of(
    [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
    [[1, 0, 0], [1 / 2, 1 / 2, 1 / 2], [1 / 2, -1 / 2, 1 / 2], [0, 0, 1]],
    [[1, 1, 1, 0], [0, 1, -1, -1]],
)
LARGE = Tiling.of(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    [
        [1 / 4, 0, 0],
        [-1 / 6, -1 / 6, -1 / 6],
        [-1 / 6, 1 / 6, -1 / 6],
        [1 / 24, 1 / 12, 1 / 6],
        [1 / 24, -1 / 12, 1 / 6],
        [0, 0, 1],
    ],
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
)


def convolve(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`conv2d` with a padding of 1. The weight may be in half precision, and gets no gradient."""
    return _Convolution.apply(x, weight, bias)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(weight)
        return _convolve(x, weight.flatten(2), bias, flipped=False)

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor, None, None]:
        filters = ctx.saved_tensors[0].flatten(2).transpose(0, 1)
        return _convolve(slopes[0], filters, torch.zeros(len(filters)), flipped=True), None, None


def _convolve(x: Tensor, filters: Tensor, bias: Tensor, flipped: bool) -> Tensor:
    """The filters are [outputs, inputs, taps]."""
    (batch, inputs, height, width), outputs = x.shape, len(filters)
    b_t, g, a_t, side = LARGE if batch * height * width >= 16 * FEW_TILES else SMALL
    g = g.flip(1) if flipped else g
    down, across = -(-height // side), -(-width // side)
    output = x.new_empty(batch, down, side, across, side, outputs)
    tiled, room = output.transpose(2, 3), AT_ONCE // (len(g) * inputs)

    if 2 * batch * down * across < outputs:
        few, starts = _equal_parts(outputs, room)
        multiply = _multiplier(_times(b_t, _tiles(x, 0, down, side)), few)
        for start in starts:
            these, target = slice(start, start + few), tiled.narrow(5, start, few)
            y = _times(a_t, multiply(_times(g, filters[these].float().mT)))
            torch.add(y.permute(2, 1, 0).view(target.shape), bias[these], out=target)
    else:
        rows, starts = _equal_parts(down, room // (batch * across))
        multiply = _multiplier(_times(g, filters.float().mT), batch * rows * across)
        for top in starts:
            target = tiled.narrow(1, top, rows)
            y = _times(a_t, multiply(_times(b_t, _tiles(x, top, top + rows, side))))
            torch.add(y.view(target.shape), bias, out=target)
    output = output.view(batch, down * side, -1, outputs)[:, :height, :width]
    return output.contiguous().movedim(3, 1).detach()  # no view, so that it may change in place


def _equal_parts(total: int, most: int) -> tuple[int, list[int]]:
    """A length, and where each part starts. The last may overlap: packing suits one length only."""
    length = math.ceil(total / math.ceil(total / max(most, 1)))
    return length, [min(start, total - length) for start in range(0, total, length)]


def _tiles(x: Tensor, top: int, bottom: int, side: int) -> Tensor:
    """[tiles, places, channels]: these rows of tiles, each with one more pixel all round."""
    first, end = side * top - 1, side * bottom + 1
    padding = 0, 0, 1, 1 + -x.size(3) % side, max(-first, 0), max(end - x.size(2), 0)
    strip = F.pad(x[:, :, max(first, 0) : end].movedim(1, 3), padding)
    tiles = strip.unfold(1, side + 2, side).unfold(2, side + 2, side).movedim(3, 5)
    return tiles.reshape(-1, (side + 2) ** 2, x.size(1))


def _times(matrix: Tensor, many: Tensor) -> Tensor:
    return torch.bmm(matrix.expand(len(many), -1, -1), many)


def _multiplier(kept: Tensor, count: int) -> Callable[[Tensor], Tensor]:
    """From [count, places, channels] to [count, places, n], by `kept`: [n, places, channels].

    As a 1×1 convolution with a group for each place, oneDNN packs `kept` once and the rest never.
    """
    (n, places, channels), onednn = kept.shape, torch.ops.mkldnn
    layout = [0, 0], [1, 1], [1, 1], places
    weight = kept.transpose(0, 1).reshape(-1, channels, 1, 1)
    packed = onednn._reorder_convolution_weight(weight, *layout, [1, places * channels, 1, count])

    def multiply(passing: Tensor) -> Tensor:
        planes = passing.view(1, 1, len(passing), -1).movedim(3, 1)
        products = onednn._convolution_pointwise(planes, packed, None, *layout, "none", [], "")
        return products.movedim(1, 3).reshape(-1, places, n)

    return multiply
