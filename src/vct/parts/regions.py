"""A scene's regions, each with the places in the reference that it takes its colours from."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from vct.imaging.tensors import mostly_visible, ramp, to_lab
from vct.parts.mattes import k_means
from vct.parts.seeing import Sight
from vct.parts.smoothing import FIRM, GENTLE, Smoother, shrunk

REGIONS = 8
LEAST_SKY = 0.005  # of a picture
HEIGHT = 0.3  # the cost of matching a place at another height
SOFTNESS = 0.03  # of the transport
VIVID = 1.8, 2.5  # a hue's distance from the usual one, beside that of most of the picture
UNLIKE = 0.55, 0.4  # its best cosine with the content
MARGINS = 0.6, 0.3  # how firmly it keeps to the content's areas, and to the reference's


class Region(NamedTuple):
    """How much each pixel belongs to it, in the content and in the reference: [1, 1, h, w]."""

    ours: Tensor
    theirs: Tensor


def matched_regions(content: Sight, reference: Sight, trust: float) -> list[Region]:
    """Regions of like tokens, each with the places that optimal transport sends it to.

    As `trust` falls they give way to one region, since unlike pictures' regions match at random.
    """
    ours, theirs = _settled(content), _settled(reference)
    heights = [s.centres.imag / s.pixels.size(2) for s in (content, reference)]
    cost = 1 - ours @ theirs.T + HEIGHT * (heights[0][:, None] - heights[1]).square()
    plan = _transport(cost + _strays(content, reference), content.visible, reference.visible)

    described = torch.cat([ours, 0.01 * content.pooled(to_lab(content.pixels))], 1)
    centres = k_means(described[mostly_visible(content.visible)], REGIONS)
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


def _strays(content: Sight, reference: Sight) -> Tensor:
    """For each of the reference's tokens: 1 on a vivid thing that the content has nothing like."""
    hues = reference.pooled(to_lab(reference.pixels))[:, 1:]
    hues = hues - hues.median(0).values
    vivid = hues.norm(dim=1) / (hues.norm(dim=1).quantile(0.8) + 3)
    likeness = (reference.parts.flatten(0, 1) @ content.parts.flatten(0, 1).T).amax(1)
    strays = ramp(vivid, *VIVID) * ramp(likeness, *UNLIKE)
    return F.max_pool2d(strays.view(1, *reference.grid), 3, 1, 1).flatten()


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
