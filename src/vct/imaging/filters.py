"""Filters that follow a picture's edges: guided, bilateral, and along its lines."""

import torch
from torch import Tensor
from torch.nn import functional as F

from vct.imaging.tensors import blur, pixel_places, sample


def guided_filter(planes: Tensor, guide: Tensor, sigma: float, flat: float) -> Tensor:
    """He's: around each place, the planes as a linear function of the guide's colour."""
    return apply_linear(local_linear(planes, guide, sigma, flat), guide)


def local_linear(planes: Tensor, guide: Tensor, sigma: float, flat: float) -> Tensor:
    """For each plane, three slopes and an offset. Variance under `flat` counts as noise."""
    g, p = blur(guide, sigma), blur(planes, sigma)

    def covariance(x: Tensor, mean: Tensor) -> Tensor:
        products = blur((guide[:, :, None] * x[:, None]).flatten(1, 2), sigma)[0]
        return (products.unflatten(0, (3, -1)) - g[0, :, None] * mean).permute(2, 3, 0, 1)

    a, b, c = (covariance(guide, g) + flat * torch.eye(3)).unbind(2)
    adjugate = torch.stack([b.cross(c, dim=2), c.cross(a, dim=2), a.cross(b, dim=2)], 2)
    inverse = adjugate / (a * adjugate[:, :, 0]).sum(2)[..., None, None]
    slopes = (inverse[..., None] * covariance(planes, p)[:, :, None]).sum(3).permute(2, 3, 0, 1)
    offset = p - (slopes * g[0, :, None]).sum(0)
    return blur(torch.cat([slopes, offset]).flatten(0, 1)[None], sigma)


def apply_linear(coefficients: Tensor, guide: Tensor) -> Tensor:
    *slopes, total = coefficients.chunk(4, 1)
    for slope, channel in zip(slopes, guide.split(1, 1), strict=True):
        total = total.addcmul(slope, channel)
    return total


def bilateral_filter(planes: Tensor, guide: Tensor, radius: int, unlike: float) -> Tensor:
    """Down, then across: a mean of the neighbours whose guide differs by less than `unlike`."""
    for side, padding in ((2, [0, 0, radius, radius]), (3, [radius, radius, 0, 0])):
        values, guides = (F.pad(x, padding, mode="replicate") for x in (planes, guide))
        total, weights, length = torch.zeros_like(planes), torch.zeros(()), planes.size(side)
        for k in range(2 * radius + 1):
            apart = (guides.narrow(side, k, length) - guide).square().mean(1, keepdim=True)
            weight = (apart / (-2 * unlike**2) - (k / radius - 1) ** 2).exp()
            total.addcmul_(weight, values.narrow(side, k, length))
            weights = weights + weight
        planes = total / weights
    return planes


def line_directions(grey: Tensor, sigma: float) -> Tensor:
    """[height, width]: a step along the lines and edges there, x + iy, by the structure tensor."""
    dy, dx = torch.gradient(blur(grey, 1), dim=(2, 3))
    across = torch.atan2(blur(2 * dx * dy, sigma), blur(dx * dx - dy * dy, sigma))[0, 0] / 2
    return torch.complex(-across.sin(), across.cos())


def blur_along(planes: Tensor, directions: Tensor, reach: int) -> Tensor:
    steps, places = torch.arange(-reach, reach + 1), pixel_places(planes.shape[2:])
    total = torch.zeros_like(planes)
    for step, weight in zip(steps, (-2 * (steps / reach) ** 2).softmax(0), strict=True):
        total += weight * sample(planes, places + step * directions, places.shape)
    return total
