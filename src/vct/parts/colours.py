"""Moving a picture's colours onto a reference's, region by region, without halos or stains."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vct.parts.regions import Region
from vct.parts.smoothing import GENTLE, Smoother
from vct.style.palette import linear_transport

QUANTILES = (torch.arange(16) + 0.5) / 16
SLOPES = 0.3, 2.5  # the least and the most by which matching quantiles stretches contrast


def move_colours(
    lab: Tensor,
    counted: Tensor,
    theirs: Tensor,
    regions: Sequence[Region],
    rounds: int,
) -> Tensor:
    """The change that takes `lab` to `theirs`, both shrunk. `counted` is visible and free."""
    source, target = lab[0].flatten(1).T, theirs[0].flatten(1).T
    shares = torch.cat([region.ours for region in regions], 1)[0].flatten(1)
    wanted = [_picks(target, region.theirs.flatten()) for region in regions]
    smooth = Smoother(lab, GENTLE)

    def moved(colours: Tensor, change: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Tensor:
        total = torch.zeros_like(colours)
        for share, aim in zip(shares, wanted, strict=True):
            near = (share > 0.01).nonzero()[:, 0]
            own = _picks(colours, share * counted.flatten())
            total[near] += share[near, None] * change(colours[near], own, aim)
        return colours + total

    def smoothed(colours: Tensor) -> Tensor:
        return source + smooth((colours - source).T.reshape(lab.shape))[0].flatten(1).T

    colours = moved(source, _by_moments)
    for k in range(rounds):
        colours = smoothed(colours)
        for axes in _turns()[4 * k : 4 * k + 4]:
            colours = moved(colours, partial(_by_quantiles, axes))
    return (smoothed(colours) - source).T.reshape(lab.shape)


def _picks(colours: Tensor, weights: Tensor, count: int = 1024) -> Tensor:
    """Colours that stand for the weighted ones equally."""
    total = (weights.clamp(min=0).double() + 1e-30).cumsum(0)
    return colours[torch.searchsorted(total, (torch.arange(count) + 0.5) / count * total[-1])]


def _by_moments(colours: Tensor, own: Tensor, aim: Tensor) -> Tensor:
    stretch = linear_transport(own / 50, aim / 50)
    return (colours - own.mean(0)) @ stretch + aim.mean(0) - colours


def _by_quantiles(axes: Tensor, colours: Tensor, own: Tensor, aim: Tensor) -> Tensor:
    """Along each axis, a curve through the quantiles that is never steep, and never flat."""
    ours, theirs = (
        torch.from_numpy(np.quantile((x @ axes).numpy(), QUANTILES, 0)).float() for x in (own, aim)
    )
    steps = theirs.diff(dim=0).clamp(*(slope * ours.diff(dim=0) for slope in SLOPES))
    curve = F.pad(steps.cumsum(0), (0, 0, 1, 0))
    shifts = curve + (theirs - curve).mean(0) - ours
    along = [np.interp(*x) for x in zip((colours @ axes).T, ours.T, shifts.T, strict=True)]
    return torch.from_numpy(np.stack(along, 1)).float() @ axes.T


@cache
def _turns() -> Tensor:
    """Sets of axes in CIELAB; every fourth is its own."""
    drawn = torch.linalg.qr(torch.randn(16, 3, 3, generator=torch.Generator().manual_seed(0))).Q
    drawn[3::4] = torch.eye(3)
    return drawn
