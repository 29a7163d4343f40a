"""Attention for the thin model's heads of 8 channels, where PyTorch's kernel is twice as slow."""

import math
from itertools import product

import torch
from cachetools import LRUCache, cached
from torch.nn import functional as F

from vct.imaging.tensors import digest

BLOCK = 512
LN_2 = math.log(2)


def attend(q, k, v, fused=F.scaled_dot_product_attention, **options):
    """A softmax in base 2, whose sum comes from a row of ones beside the values."""
    if options or k.size(2) < 2 * BLOCK:
        return fused(q, k, v, **options)
    k = (k - k.mean(2, keepdim=True)) / (LN_2 * k.size(3) ** 0.5)
    sums = _Weighted.apply(*(x.flatten(0, 1).mT for x in (q, k, F.pad(v, (0, 1), value=1))))
    return (sums[:, :-1] / sums[:, -1:]).mT.unflatten(0, q.shape[:2])


class _Weighted(torch.autograd.Function):
    """v·2^(kᵀ·q), on [heads, channels, positions]."""

    @staticmethod
    def forward(ctx, *inputs):
        ctx.save_for_backward(*inputs)
        return _sums(*(x.detach().contiguous() for x in inputs)).clone()

    @staticmethod
    def backward(ctx, slope):
        q, k, v, slope = (x.contiguous() for x in (*ctx.saved_tensors, slope))
        dq, dk, dv = map(torch.zeros_like, (q, k, v))
        for queries, keys, weights in _blocks(q, k):
            dv[keys] += slope[queries] @ weights.mT
            weights *= v[keys].mT @ slope[queries]
            dk[keys] += q[queries] @ weights.mT
            dq[queries] += k[keys] @ weights
        return LN_2 * dq, LN_2 * dk, dv


@cached(LRUCache(16), lambda *inputs: tuple(map(digest, inputs)))
def _sums(q, k, v):
    """A step's passes all start with the same layer on the same input."""
    sums = torch.zeros(*v.shape[:2], q.size(2))
    for queries, keys, weights in _blocks(q, k):
        sums[queries] += v[keys] @ weights
    return sums


def _blocks(q, k):
    for i, j in product(range(0, q.size(2), BLOCK), range(0, k.size(2), BLOCK)):
        queries, keys = (..., slice(i, i + BLOCK)), (..., slice(j, j + BLOCK))
        yield queries, keys, (k[keys].mT @ q[queries]).exp2_()
