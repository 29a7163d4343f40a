"""Moving a picture's colours onto a reference's, region by region, without halos or stains."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vct.imaging.tensors import blur, energy, ramp
from vct.parts.regions import Region
from vct.parts.smoothing import GENTLE, Smoother
from vct.style.palette import linear_transport

QUANTILES = (torch.arange(16) + 0.5) / 16
PLAIN = 1.5, 0.6  # fine contrast in CIELAB: where a place starts to be plain, and is wholly so
EVEN = 20_000  # the strength of smoothing there
SLOPES = 0.3, 2.5  # the least and the most by which matching quantiles stretches contrast


def move_colours(
    lab: Tensor,
    counted: Tensor,
    theirs: Tensor,
    regions: Sequence[Region],
    rounds: int,
    sky: Tensor,
) -> Tensor:
    """The change that takes `lab` to `theirs`, both shrunk. `counted` is visible and free.

    The `sky` keeps its range of colours, however plain it is.
    """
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
    change = (smoothed(colours) - source).T.reshape(lab.shape)
    plain = _plain(lab) * (1 - sky)
    return change.lerp(Smoother(lab, EVEN)(change), plain) if plain.any() else change


def _plain(lab: Tensor) -> Tensor:
    """Such as a wall, on which any unevenness is a stain."""
    contrast = energy(lab - blur(lab, 1.5), 1.5).sqrt()
    wide = blur(ramp(contrast, *PLAIN), 6)
    return blur(F.max_pool2d(ramp(wide, 0.7, 0.95), 25, 1, 12), 2)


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
