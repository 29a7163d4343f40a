"""He's guided filter: around each place, some planes as a linear function of a picture's colour."""

import torch
from torch import Tensor

from vct.imaging.tensors import blur


def guided_filter(planes: Tensor, guide: Tensor, sigma: float, flat: float) -> Tensor:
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
