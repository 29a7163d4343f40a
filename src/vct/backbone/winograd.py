"""3×3 convolutions in a quarter of the products, by Winograd's method (Lavin and Gray, 2016).

A tile of the output is Aᵀ[(G·g·Gᵀ) ⊙ (Bᵀ·d·B)]A, for a filter g and the input d around that tile.
Summed over channels, each place of the bracket is one matrix product. It pays in float32 on a CPU;
half precision would lose too many digits.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

TILES_AT_ONCE, FILTERS_AT_ONCE = 192, 2**21  # in tiles and in numbers: what a CPU's cache holds
FEW_TILES = 64  # with fewer large ones, transforming the filters costs more than it saves


class Tiling(NamedTuple):
    b_t: Tensor
    g: Tensor  # on both sides of a filter at once: [places, taps]
    a_t: Tensor

    @classmethod
    def of(cls, *matrices: list[list[float]]) -> "Tiling":
        b_t, g, a_t = (torch.tensor(rows, dtype=torch.float64) for rows in matrices)
        return cls(
            b_t.float(),
            torch.einsum("yi,xj->xyij", g, g).flatten(2).flatten(0, 1).float(),
            a_t.float(),
        )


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
        return _convolve(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor, None, None]:
        return _convolve(slopes[0], ctx.saved_tensors[0], None), None, None


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Without a bias it runs backwards, from a slope at the output to that at the input."""
    batch, channels, height, width = x.shape
    tiling = LARGE if batch * height * width >= 16 * FEW_TILES else SMALL
    (side, span), outputs = tiling.a_t.shape, weight.size(1 if bias is None else 0)
    down, across = -(-height // side), -(-width // side)
    rows = -(-down // max(batch * down * across // TILES_AT_ONCE, 1))
    output = x.new_empty(batch, down, side, across * side * outputs)
    filters = _filters(weight, tiling, backwards=bias is None)
    kept = list(filters) if rows < down else filters

    for top in range(0, down, rows):
        strips = _padded(x, side * top, side * min(top + rows, down), side * across)
        y = (tiling.b_t @ strips.flatten(2).unfold(1, span, side).mT).unflatten(3, (-1, channels))
        y = y.unfold(3, span, side).permute(5, 2, 0, 1, 3, 4)  # [x, y, batch, down, across, inputs]
        v = (tiling.b_t @ y.reshape(span, -1)).view(span**2, -1, channels)
        parts = [v @ u for u in kept]
        products = torch.cat(parts, 2) if len(parts) > 1 else parts[0]
        if bias is not None:  # Aᵀ sends the place (1, 1) to each of a tile's pixels alike
            products[span + 1] += bias
        y = (tiling.a_t @ products.view(span, -1)).view(side, span, batch, -1, across, outputs)
        for sample, strip in zip(
            y.permute(2, 3, 1, 4, 0, 5), output[:, top : top + rows], strict=True
        ):
            torch.bmm(tiling.a_t.expand(len(strip), -1, -1), sample.flatten(2), out=strip)
    output = output.view(batch, down * side, -1, outputs)[:, :height, :width]
    return output.contiguous().movedim(3, 1).detach()  # no view, so that it may change in place


def _filters(weight: Tensor, tiling: Tiling, backwards: bool) -> Iterator[Tensor]:
    """G·g·Gᵀ as [places, inputs, outputs], a few outputs at a time: all would leave the cache."""
    taps, g = weight.permute(0, 2, 3, 1).flatten(1, 2), tiling.g.flip(1) if backwards else tiling.g
    side, inputs = (2, weight.size(0)) if backwards else (0, weight.size(1))
    for part in taps.split(64 * max(FILTERS_AT_ONCE // (64 * len(g) * inputs), 1), side):
        u = torch.bmm(g.expand(len(part), -1, -1), part.float()).transpose(0, 1)
        yield u if backwards else u.mT


def _padded(x: Tensor, top: int, bottom: int, width: int) -> Tensor:
    """[batch, rows, columns, channels]: these rows and columns, and one more all round."""
    padding = 0, 0, 1, 1 + width - x.size(3), max(1 - top, 0), max(bottom + 1 - x.size(2), 0)
    return F.pad(x[:, :, max(top - 1, 0) : bottom + 1].movedim(1, 3), padding)
