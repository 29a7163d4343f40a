"""Moving a picture's colours onto a reference's, region by region, without halos or stains."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu
from torch import Tensor
from torch.nn import functional as F

from vct.imaging.tensors import rescaled, to_lab, working_size
from vct.parts.mattes import k_means
from vct.parts.seeing import Sight
from vct.style.palette import linear_transport

SIDE = 224  # of the square whose area colours are moved in
REGIONS = 8
LEAST_SKY = 0.005  # of a picture
QUANTILES = (torch.arange(16) + 0.5) / 16
SLOPES = 0.3, 2.5  # the least and the most by which matching quantiles stretches contrast
EDGE, HAZE = 1.5, 5  # steps in CIELAB: one that stops smoothing, and a clear picture's mean one
FIRM, GENTLE = 3000, 80  # how far regions, and changes, are smoothed where there is no edge
HEIGHT = 0.3  # the cost of matching a place at another height
SOFTNESS = 0.03  # of the transport
MARGINS = 0.6, 0.3  # how firmly it keeps to the content's areas, and to the reference's


class Region(NamedTuple):
    """How much each pixel belongs to it, in the content and in the reference: [1, 1, h, w]."""

    ours: Tensor
    theirs: Tensor


class Smoother:
    """Weighted least squares: spreads values over a picture until its edges stop them."""

    def __init__(self, lab: Tensor, strength: float) -> None:
        index = np.arange(lab[0, 0].numel()).reshape(lab.shape[2:])
        a, b = (
            np.r_[index[rows].ravel(), index[:, rows].ravel()]
            for rows in (slice(-1), slice(1, None))
        )
        colours = lab[0].flatten(1).T.double().numpy()
        steps = np.linalg.norm(colours[a] - colours[b], axis=1)
        edge = EDGE * np.clip(steps.mean() / HAZE, 0.25, 1)  # in haze, a small step is an edge
        weights = strength * np.exp(-steps / edge)
        pairs = sparse.coo_array((weights, (a, b)), (index.size,) * 2)
        system = sparse.diags_array(1 + pairs.sum(0) + pairs.sum(1)) - pairs - pairs.T
        self.factors = splu(system.tocsc(), "MMD_AT_PLUS_A", options={"SymmetricMode": True})

    def __call__(self, planes: Tensor) -> Tensor:
        solved = self.factors.solve(planes[0].flatten(1).T.double().numpy())
        return torch.from_numpy(solved).T.float().reshape(planes.shape)


def shrunk(planes: Tensor, like: Tensor) -> Tensor:
    """To the size at which the colours of the picture `like` are moved."""
    width, height = working_size((like.size(3), like.size(2)), SIDE, 1)
    return rescaled(planes, (height, width))


def matched_regions(content: Sight, reference: Sight, trust: float) -> list[Region]:
    """Regions of like tokens, each with the places that optimal transport sends it to.

    As `trust` falls they give way to one region, since unlike pictures' regions match at random.
    """
    ours, theirs = _settled(content), _settled(reference)
    heights = [s.centres.imag / s.pixels.size(2) for s in (content, reference)]
    cost = 1 - ours @ theirs.T + HEIGHT * (heights[0][:, None] - heights[1]).square()
    plan = _transport(cost, content.visible, reference.visible)

    described = torch.cat([ours, 0.01 * content.pooled(to_lab(content.pixels))], 1)
    centres = k_means(described[content.visible >= content.visible.max() / 2], REGIONS)
    members = (torch.cdist(described, centres).square() / -0.1).softmax(1)
    firm = Smoother(to_lab(shrunk(content.pixels, content.pixels)), FIRM)
    planes = firm(shrunk(members.T.unflatten(1, content.grid)[None], content.pixels))
    planes = firm(F.normalize(planes**3, p=1, dim=1))

    sent = (content.pooled(planes).square() * content.visible[:, None]).T @ plan
    targets = shrunk(sent.unflatten(1, reference.grid)[None], reference.pixels)
    smooth = Smoother(to_lab(shrunk(reference.pixels, reference.pixels)), GENTLE)
    total = targets.sum(1, keepdim=True) + 1e-12
    targets = F.normalize(smooth(targets / total).square(), p=1, dim=1) * smooth(total)
    targets *= shrunk(reference.opacity, reference.pixels)
    regions = list(map(Region, (trust * planes).split(1, 1), targets.split(1, 1)))
    if trust < 1:
        whole = shrunk(reference.opacity, reference.pixels)
        regions.append(Region(torch.full_like(planes[:, :1], 1 - trust), whole))
    sky, their_sky = (shrunk(s.sky * (s.opacity > 0), s.pixels) for s in (content, reference))
    sky = firm(sky).maximum(sky)  # down to the horizon's edge
    return _with_one_sky(regions, (2.5 * sky - 0.6).clamp(0, 1), their_sky)


def _with_one_sky(regions: list[Region], ours: Tensor, theirs: Tensor) -> list[Region]:
    """Any border within a sky shows as a stain, and so does any colour in it from the ground."""
    if ours.mean() < LEAST_SKY:
        return regions
    if theirs.mean() > LEAST_SKY:
        target = (-F.max_pool2d(-theirs, 5, 1, 2)) ** 4 + 1e-6 * theirs
    else:
        sent = [(r.ours * ours).sum() * r.theirs / r.theirs.sum() for r in regions]
        target = torch.stack(sent).sum(0) ** 4
    rest = [Region(r.ours * (1 - ours), r.theirs * (1 - 0.9 * theirs)) for r in regions]
    return [Region(ours, target), *rest]


def _settled(sight: Sight) -> Tensor:
    """Each token, averaged with those that are like it, near it and of its colour."""
    parts, lab = sight.parts.flatten(0, 1), sight.pooled(to_lab(sight.pixels))
    places = torch.view_as_real(sight.centres) / sight.pixels[0, 0].numel() ** 0.5
    described = torch.cat([lab / 8, places / 0.15], 1)
    apart = torch.cdist(described, described).square() / 2
    return F.normalize((parts @ parts.T / 0.35 - apart).softmax(1) @ parts, dim=1)


def _transport(cost: Tensor, ours: Tensor, theirs: Tensor) -> Tensor:
    """Unbalanced Sinkhorn, with rows that sum to 1. A balanced one would force sky onto grass."""
    kernel = ((cost.amin(1, keepdim=True) - cost) / SOFTNESS).exp() + 1e-20
    a, b = (F.normalize(x + 1e-6, p=1, dim=0) for x in (ours, theirs))
    v = torch.ones_like(b)
    for _ in range(30):
        u = (kernel @ (b * v)) ** -(MARGINS[0] / (MARGINS[0] + SOFTNESS))
        v = ((a * u) @ kernel) ** -(MARGINS[1] / (MARGINS[1] + SOFTNESS))
    return F.normalize(kernel * b * v, p=1, dim=1)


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
