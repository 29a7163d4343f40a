"""A loss against blur: the mean of all the strokes that could lie under the noise has none."""

import torch
from torch import Tensor

from vct.backbone.critic import Critic
from vct.imaging.tensors import luma

LEVELS = 4


def texture_gap(critic: Critic, ours: Tensor, theirs: Tensor) -> Tensor:
    """For each picture: how far the critic's features are in mean and spread, relatively."""
    with torch.no_grad():
        wanted = _statistics(critic, theirs)
    gaps = [
        (a - b).square().mean(1) / (b.square().mean(1) + 0.2 * b.square().mean())
        for a, b in zip(_statistics(critic, ours), wanted, strict=True)
    ]
    return torch.stack(gaps).mean(0)


def _statistics(critic: Critic, pixels: Tensor) -> list[Tensor]:
    found = []
    for x in critic(luma(pixels))[:LEVELS]:
        mean, square = (y.mean((2, 3)).float() for y in (x, x * x))
        found.append(torch.cat([mean, (square + 1e-4).sqrt()], 1))
    return found
