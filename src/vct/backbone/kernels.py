"""Attention, by the routine that is quickest on the device."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

SCORES_AT_ONCE = 2**22  # what a CPU's cache holds
LARGEST_SUM = 1e20  # of a row's exponentials; beyond it, products and gradients may not fit


def probabilities(q: Tensor, k: Tensor) -> Tensor:
    """The attention map itself, in float32: for few keys only."""
    return (q.float() @ (k.float() * k.size(-1) ** -0.5).mT).softmax(-1)


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    if q.is_cpu and q.dtype == torch.bfloat16:  # the fused kernel has no use for bfloat16 there
        return in_blocks(q, k, v)
    if q.is_cpu:  # it reads these once for each block of queries, and faster with a head's together
        k, v = k.contiguous(), v.contiguous()
    return F.scaled_dot_product_attention(q, k, v)


def in_blocks(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Plain products over a few queries at a time. Maps are recomputed, never stored.

    The softmax comes apart. Centred keys give each row a score of 0 or more, so that its maximum
    need not be found, and a column of ones beside the values sums the row.
    """
    centred = (k - k.mean(2, keepdim=True)) * k.size(-1) ** -0.5
    sums = _Weighted.apply(*(x.flatten(0, 1) for x in (q, centred, F.pad(v, (0, 1), value=1))))
    if not sums[..., -1].max() < LARGEST_SUM:
        return F.scaled_dot_product_attention(q, k, v)
    return (sums[..., :-1] / sums[..., -1:]).unflatten(0, q.shape[:2])


class _Weighted(torch.autograd.Function):
    """exp(q·kᵀ)·v, on [heads, positions, channels]."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        ctx.save_for_backward(q, k, v)
        v, sums = v.contiguous(), v.new_empty(*q.shape[:2], v.size(2))
        for heads, rows, weights in _blocks(q, k):
            sums[heads, rows] = weights @ v[heads]
        return sums

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor, ...]:
        q, k, v, slope = (x.contiguous() for x in (*ctx.saved_tensors, *slopes))
        k_t, slope_t = k.mT.contiguous(), slope.mT.contiguous()
        dk, dv = torch.empty_like(k), torch.empty_like(v)
        dq_t = q.new_zeros(q.mT.shape, dtype=torch.promote_types(q.dtype, torch.float32))
        for heads, keys, weights in _blocks(k, q):
            dv[heads, keys] = weights @ slope[heads]
            weights *= v[heads, keys] @ slope_t[heads]
            dk[heads, keys] = weights @ q[heads]
            dq_t[heads] += k_t[heads, :, keys] @ weights
        return dq_t.mT.to(q), dk, dv


def _blocks(q: Tensor, k: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
    """Some heads, some queries, and their exp(q·kᵀ), which the next block overwrites."""
    q, k_t, keys = q.contiguous(), k.mT.contiguous(), k.size(1)
    rows = min(max(SCORES_AT_ONCE // 2 // keys, 1), q.size(1))
    heads = min(max(SCORES_AT_ONCE // (rows * keys), 1), len(q))
    room = q.new_empty(heads * rows * keys)
    for head, row in product(range(0, len(q), heads), range(0, q.size(1), rows)):
        these = slice(head, head + heads), slice(row, row + rows)
        few = q[these]
        scores = room[: few.shape[:2].numel() * keys].view(*few.shape[:2], keys)
        yield *these, torch.bmm(few, k_t[these[0]], out=scores).exp_()
