"""A picture's palette, and moving another picture's colours onto it."""

from collections.abc import Sequence

import torch
from torch import Tensor

HALVINGS = 8  # 256 colours
REACH = 0.11  # colours this close, on a scale of −1 to 1, move together


def find_palette(pixels: Tensor, opacity: Tensor) -> Tensor:
    """[256, 3] bytes: colours that each stand for an equal share of what is visible."""
    shares = opacity.flatten().double().cumsum(0)
    picks = torch.searchsorted(shares, (torch.arange(2**16) + 0.5) / 2**16 * shares[-1])
    groups = pixels[0].flatten(1).T[picks][None]  # [groups, members, 3]
    for _ in range(HALVINGS):  # median cut, across each group's longest axis
        centred = groups - groups.mean(1, keepdim=True)
        axis = torch.linalg.eigh(centred.mT @ centred).eigenvectors[..., -1:]
        order = (centred @ axis).argsort(dim=1, stable=True)
        groups = groups.take_along_dim(order, 1).view(2 * len(groups), -1, 3)
    return ((groups.mean(1) + 1) * 127.5).round().clamp(0, 255).byte()


def blend_palettes(palettes: Sequence[tuple[Tensor, float]]) -> Tensor:
    """One palette in which each of these has its share."""
    if len(palettes) == 1:
        return palettes[0][0]
    colours = torch.cat([palette for palette, _ in palettes]).T[None] / 127.5 - 1
    shares = torch.cat([torch.full([len(p)], share / len(p)) for p, share in palettes])
    return find_palette(colours, shares)


def match_colours(pixels: Tensor, opacity: Tensor, palette: Tensor) -> Tensor:
    """Match the colours' mean and covariance, then bend them the rest of the way, smoothly."""
    own, target = find_palette(pixels, opacity) / 127.5 - 1, palette / 127.5 - 1
    centre, stretch = own.mean(0), linear_transport(own, target)
    colours, own = ((x - centre) @ stretch + target.mean(0) for x in (pixels[0].flatten(1).T, own))
    shifts = _transport(own, target) - _transport(own, own)  # the second undoes the first's blur
    bent = [
        part + (torch.cdist(part, own).square() / (-2 * REACH**2)).softmax(1) @ shifts
        for part in colours.split(4096)
    ]
    return torch.cat(bent).T.reshape(pixels.shape).clamp(-1, 1)


def linear_transport(source: Tensor, target: Tensor) -> Tensor:
    """The matrix that gives `source` the covariance of `target` with the least movement."""
    s, t = (x.T.cov(correction=0) + 1e-3 * torch.eye(3) for x in (source, target))
    root, inverse = _power(s, 0.5), _power(s, -0.5)
    return inverse @ _power(root @ t @ root, 0.5) @ inverse


def _power(matrix: Tensor, exponent: float) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix.double())
    return (vectors * values**exponent @ vectors.T).float()


def _transport(source: Tensor, target: Tensor) -> Tensor:
    """Where entropic optimal transport (Sinkhorn's iteration) takes each source colour."""
    plan = torch.cdist(source, target).square() / -(REACH**2)
    for _ in range(200):
        plan = plan.log_softmax(0).log_softmax(1)
    return plan.exp() @ target
