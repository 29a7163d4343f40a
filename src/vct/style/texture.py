"""A picture's texture as the critic sees it, and the distance between two."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from vct.backbone.critic import Critic

MARGIN = 8  # pixels mirrored around a picture, so that the critic's own padding is never counted
LEVELS = (2.0, 3.5, 1.3, 0.15)  # how much each of the critic's scales counts, finest first
WHITENING = 0.5  # 0 attends to the strongest features only, and 1 to all alike
MEANS = 3.0  # the weight of the features' means, beside their covariance
SLIGHT = 0.01  # of a region's greatest weight: a place with less is left out

# For each level, the mean of (f, 1)(f, 1)ᵀ. It is linear in area, so textures add and blend.
Texture = list[Tensor]


def features_of(critic: Critic, grey: Tensor) -> list[Tensor]:
    """With the margin, which is mirrored by slices: CUDA's padding has no repeatable gradient."""
    for side in (2, 3):
        first, last = grey.narrow(side, 0, MARGIN), grey.narrow(side, -MARGIN, MARGIN)
        grey = torch.cat([first.flip(side), grey, last.flip(side)], side)
    return critic(grey)


def shares_of(weight: Tensor) -> list[Tensor]:
    """From how much each pixel counts, each level's shares: [places, 1], and none in the margin."""
    weight, shares = F.pad(weight, [MARGIN] * 4), []
    for _ in LEVELS:
        shares.append(weight.reshape(-1, 1) / weight.sum())
        weight = F.avg_pool2d(weight, 2, ceil_mode=True)
    return shares


def texture_of(features: Sequence[Tensor], shares: Sequence[Tensor]) -> Texture:
    rows = (level.movedim(1, 3).flatten(0, 2) for level in features)
    return [_Moments.apply(x, counted) for counted, x in zip(shares, rows, strict=False)]


class Regions:
    """Areas of one picture. They hardly overlap, so together they cost little more than one."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self.levels = list(map(_counted, zip(*map(shares_of, weights), strict=True)))

    def textures(self, features: Sequence[Tensor]) -> list[Texture]:
        by_level = []
        for level, (places, shares) in zip(features, self.levels, strict=False):
            rows = level.movedim(1, 3).flatten(0, 2)
            parts = [rows]
            if places is not None:
                parts = list(rows.index_select(0, places).split([len(x) for x in shares]))
            by_level.append(map(_Moments.apply, parts, shares))
        return list(map(list, zip(*by_level, strict=True)))


def _counted(areas: Sequence[Tensor]) -> tuple[Tensor | None, Sequence[Tensor]]:
    """The places that count in each area in turn, and their shares. A lone area reads them all."""
    if len(areas) == 1:
        return None, areas
    places = [(shares >= SLIGHT * shares.max()).nonzero()[:, 0] for shares in areas]
    kept = [shares[at] / shares[at].sum() for shares, at in zip(areas, places, strict=True)]
    return torch.cat(places), kept


def mixed(textures: Sequence[tuple[Texture, float]]) -> Texture:
    levels = zip(*([share * m for m in texture] for texture, share in textures), strict=True)
    return [torch.stack(level).sum(0) for level in levels]


class TextureLoss:
    """Measures the distance between two textures, in units of the reference's own variation."""

    def __init__(self, reference: Texture) -> None:
        self.levels = []
        for moments in reference:
            covariance = _centred(moments)[1].cpu().double()  # a flat picture's defeats float32
            values, vectors = torch.linalg.eigh(covariance)
            values = values.clamp(min=0) + 1e-4  # a blank reference has no variation
            gains = (values + 0.02 * values.mean()) ** -WHITENING
            self.levels.append(((vectors * gains.sqrt()).to(moments), (values * gains).to(moments)))

    def __call__(self, ours: Texture, theirs: Texture) -> Tensor:
        parts = []
        for weight, (axes, spread), a, b in zip(LEVELS, self.levels, ours, theirs, strict=True):
            mean, covariance = (x - y for x, y in zip(_centred(a), _centred(b), strict=True))
            parts.append(weight * MEANS * (mean @ axes).square().sum() / spread.sum())
            parts.append(weight * (axes.T @ covariance @ axes).square().sum() / spread.dot(spread))
        return torch.stack(parts).sum()


def _centred(moments: Tensor) -> tuple[Tensor, Tensor]:
    mean = moments[-1, :-1]
    return mean, moments[:-1, :-1] - mean.outer(mean)


class _Moments(torch.autograd.Function):
    """Its gradient is one product over the features, where autograd would take three passes."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, shares: Tensor) -> Tensor:
        shares = (shares * len(rows)).to(rows)
        ctx.save_for_backward(rows, shares)
        weighted = rows * shares
        moments = F.pad((weighted.T @ rows).float() / len(rows), (0, 1, 0, 1), value=1)
        moments[-1, :-1] = moments[:-1, -1] = weighted.mean(0)
        return moments

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor, None]:
        rows, shares = ctx.saved_tensors
        both = ((slopes[0] + slopes[0].T) / len(rows)).to(rows)
        return torch.addmm(both[-1, :-1], rows, both[:-1, :-1]).mul_(shares), None
