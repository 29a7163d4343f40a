"""A picture's palette, and moving another picture's colours onto it."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vct.imaging.tensors import LUMA

HALVINGS = 8  # 256 colours
FEWEST_MEMBERS, MOST_MEMBERS = 16, 256  # the pixels that each is the mean of
REACH = 0.11  # colours this close, on a scale of −1 to 1, move together
BALANCE = 0.85  # 1 would force the palette's shares of each hue, and lay them in bands over a sky
TREND = 0.25  # the range of lightness over which a typical hue is found
MOST_GAIN = 2.5  # on differences of hue; more makes stripes of 8-bit steps
LEEWAY = 1.5  # times the gap to its neighbours, by which a hue may miss one of the palette's
BEYOND = 0.06  # in lightness: a picture has a few pixels beyond its palette's ends
GAMUT = 0.035  # how far apart the palette's colours may be, and still mix

# A seed turns hues and shifts the key. Steps by these shares of a circle keep seeds far apart.
TURN, KEY, SEED_STEPS = 1.3, 0.6, (0.7549, 0.5698)

TONES = torch.linspace(-1, 1, 65)
TO_YCC = torch.tensor([LUMA, [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])


def find_palette(pixels: Tensor, opacity: Tensor) -> Tensor:
    """[256, 3] bytes: colours that each stand for an equal share of what is visible."""
    shares = opacity.flatten().double().cumsum(0)
    count = 2**HALVINGS * min(max(len(shares) // 2**HALVINGS, FEWEST_MEMBERS), MOST_MEMBERS)
    picks = torch.searchsorted(shares, (torch.arange(count) + 0.5) / count * shares[-1])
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


def match_colours(
    pixels: Tensor, opacity: Tensor, palette: Tensor, shares: float = 1, seed: int = 0
) -> Tensor:
    """Lightness goes along a curve; then hues go to those that the palette has at that lightness.

    `shares` is how far the palette's shares of light and dark are taken, beside their range.
    """
    own, target = (_split(x / 127.5 - 1) for x in (find_palette(pixels, opacity), palette))
    colours = _split(pixels[0].flatten(1).T)
    turn, key = (math.sin(2 * math.pi * (seed % 10_000) * step) for step in SEED_STEPS)
    curve = _tone_curve(own[:, 0], target[:, 0], shares, KEY * key)
    for x in (colours, own):
        x[:, :1] = looked_up(curve[:, None], x[:, 0])
    odds = nearness(own[:, :1], target[:, :1], 0.06).mean(0) + 1e-6  # of each of the palette's

    ours, theirs = _trend(own), _trend(target)
    stretch = _hue_stretch(own, ours, target, theirs, odds, TURN * turn)
    for x in (colours, own):
        x[:, 1:] = (x[:, 1:] - looked_up(ours, x[:, 0])) @ stretch + looked_up(theirs, x[:, 0])
    shifts = _transport(own, target, odds) - _transport(own, own, torch.ones(len(own)))  # its blur
    colours[:, 1:] += _by_nearness(colours, own, REACH, shifts[:, 1:])
    return _joined(colours, pixels.shape)


def within_palette(pixels: Tensor, palette: Tensor) -> Tensor:
    """Within its range of lightness, and no further from its hues than those are apart."""
    colours, target = _split(pixels[0].flatten(1).T.clamp(-1, 1)), _split(palette / 127.5 - 1)
    colours[:, 0].clamp_(target[:, 0].min() - BEYOND, target[:, 0].max() + BEYOND)
    neighbours = target[torch.cdist(target, target).topk(5, largest=False).indices[:, 1:]]
    leeway = (neighbours - target[:, None])[..., 1:].norm(dim=2).mean(1, keepdim=True)
    weights, known = torch.tensor([0.6, 1, 1]), torch.cat([target[:, 1:], leeway], 1)
    hues, leeway = _by_nearness(colours * weights, target * weights, GAMUT, known).split(2, 1)
    off = colours[:, 1:] - hues
    colours[:, 1:] = hues + off * (LEEWAY * leeway / (off.norm(dim=1, keepdim=True) + 1e-6)).clamp(
        max=1
    )
    return _joined(colours, pixels.shape)


def toned(pixels: Tensor, palette: Tensor) -> Tensor:
    """Each colour keeps its lightness, and takes the palette's usual hue at that lightness."""
    colours, target = _split(pixels[0].flatten(1).T), _split(palette / 127.5 - 1)
    colours[:, 1:] = looked_up(_trend(target), colours[:, 0])
    return _joined(colours, pixels.shape)


def _trend(colours: Tensor) -> Tensor:
    """The usual hue at each of `TONES`."""
    return nearness(TONES[:, None], colours[:, :1], TREND) @ colours[:, 1:]


def tones_of(palette: Tensor) -> Tensor:
    """Each colour's lightness, from −1 to 1."""
    return _split(palette / 127.5 - 1)[:, 0]


def _split(rgb: Tensor) -> Tensor:
    return rgb @ TO_YCC.T


def _joined(colours: Tensor, shape: torch.Size) -> Tensor:
    return (TO_YCC.inverse() @ colours.T).reshape(shape).clamp(-1, 1)


def _tone_curve(own: Tensor, target: Tensor, shares: float, key: float) -> Tensor:
    """What each of `TONES` becomes. `key` lightens or darkens the middle ones."""
    (own_low, own_high), (low, high) = (x.sort().values[[4, -5]] for x in (own, target))
    bottom, top = own_low.minimum(low) - 1e-3, own_high.maximum(high) + 1e-3
    ranged = low + (high - low) * (TONES - bottom) / (top - bottom)
    ours, theirs = (torch.sigmoid((TONES[:, None] - x) / 0.1).mean(1) for x in (own, target))
    forced = torch.from_numpy(np.interp(ours, theirs, TONES)).float()
    curve = ranged.lerp(forced.clamp(target.min(), target.max()), shares)
    return curve + key * ((curve - low) * (high - curve)).clamp(min=0) / (high - low + 1e-3)


def _hue_stretch(
    own: Tensor, ours: Tensor, target: Tensor, theirs: Tensor, odds: Tensor, turn: float
) -> Tensor:
    """The matrix that gives hues, less their trends with lightness, the target's spread."""
    s = (own[:, 1:] - looked_up(ours, own[:, 0])).T.cov(correction=0)
    t = (target[:, 1:] - looked_up(theirs, target[:, 0])).T.cov(correction=0, aweights=odds)
    values, vectors = torch.linalg.eigh(s)
    floor = t.trace() / (2 * MOST_GAIN**2) + 1e-5
    s, t = vectors * values.maximum(floor) @ vectors.T, t + 1e-7 * torch.eye(2)
    rotation = torch.tensor([[math.cos(turn), math.sin(turn)], [-math.sin(turn), math.cos(turn)]])
    return rotation @ _between(rotation.T @ s @ rotation, t)


def looked_up(table: Tensor, tones: Tensor) -> Tensor:
    """[tones, columns], from a table with a row for each of `TONES`."""
    return torch.from_numpy(np.stack([np.interp(tones, TONES, x) for x in table.T], 1)).float()


def nearness(colours: Tensor, known: Tensor, reach: float) -> Tensor:
    """Gaussian weights that sum to 1. The faintest are raised, since denormal numbers are slow."""
    logits = torch.addmm(known.square().sum(1) / -2, colours, known.T).div_(reach**2)
    return logits.sub_(logits.amax(1, keepdim=True)).clamp_(min=-60).softmax(1)


def _by_nearness(colours: Tensor, known: Tensor, reach: float, values: Tensor) -> Tensor:
    """For each colour, the mean of the values of the known ones near it."""
    return torch.cat([nearness(part, known, reach) @ values for part in colours.split(1024)])


def linear_transport(source: Tensor, target: Tensor) -> Tensor:
    """The matrix that gives `source` the covariance of `target` with the least movement."""
    return _between(*(x.T.cov(correction=0) + 1e-3 * torch.eye(3) for x in (source, target)))


def _between(s: Tensor, t: Tensor) -> Tensor:
    root, inverse = _power(s, 0.5), _power(s, -0.5)
    return inverse @ _power(root @ t @ root, 0.5) @ inverse


def _power(matrix: Tensor, exponent: float) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix.double())
    return (vectors * values.clamp(min=1e-24) ** exponent @ vectors.T).float()


def _transport(source: Tensor, target: Tensor, odds: Tensor) -> Tensor:
    """Where entropic optimal transport (Sinkhorn's iteration) takes each source colour."""
    logits = torch.cdist(source, target).square() / -(REACH**2) + odds.log()
    wanted, pull = (odds / odds.sum()).log(), torch.zeros(len(target))
    for _ in range(30):
        taken = (logits + pull).log_softmax(1).logsumexp(0) - math.log(len(source))
        pull = BALANCE * (pull + wanted - taken)
    return (logits + pull).softmax(1) @ target
