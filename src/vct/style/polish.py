"""Polishing: move a result's light and dark until the critic sees the reference's texture in it.

The denoiser lays the strokes down. This sharpens them, and carries them over edges and faces.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from vct.backbone.critic import Critic
from vct.imaging.tensors import blur, luma
from vct.progress import OnProgress, Stage
from vct.settings import Settings
from vct.style.descent import descend
from vct.style.inking import confined
from vct.style.texture import (
    MARGIN,
    Regions,
    Texture,
    TextureLoss,
    features_of,
    mixed,
)
from vct.style.tiles import Tile

HOLD = 0.14  # the weight of the content's shapes, beside the reference's texture
BROAD = 1.0  # how much faster broad changes move than fine ones, which the critic feels most
GAINS = 0.65, 1.15  # the least and the most by which contrast is made like the reference's


class Aim(NamedTuple):
    area: Tensor
    texture: Texture  # that it is to have
    loss: TextureLoss


class FreeStrokes:
    """How the numbers that descent moves become light and dark."""

    strides = 0.03, torch.inf  # the first step, and the longest

    def of(self, x: Tensor, tile: Tile, gain: float) -> Tensor:
        return x + BROAD * blur(x, 1.5)


class ConfinedStrokes(FreeStrokes):
    """On a print or a drawing."""

    strides = 0.004, 0.025  # longer steps would jam the strokes at their limits

    def __init__(self, room: Tensor) -> None:
        self.room = room

    def of(self, x: Tensor, tile: Tile, gain: float) -> Tensor:
        return confined(x, gain * tile.of(self.room).to(x))


def polish(
    critic: Critic,
    canvas: Tensor,
    content: Tensor,
    free: Tensor,
    strokes: FreeStrokes,
    aims: Sequence[Aim],
    their_tones: Tensor,
    tiles: Sequence[Tile],
    settings: Settings,
    progress: OnProgress,
) -> None:
    """Work on `canvas` in place, until each aim's area has its texture.

    Only the whole of an area is to have it, so each tile is given the whole's gap to close, not its
    own: a tile of sky stays sky.
    """
    free, tiles = free.to(critic.device), [tile for tile in tiles if tile.of(free).any()]
    areas = [free * aim.area.to(free) + 1e-9 * (len(aims) > 1) for aim in aims]
    gain, shift = _exposure(luma(canvas)[free.cpu() > 0], their_tones)
    counted = [[tile.of(area) for area in areas] for tile in tiles]
    seen = (features_of(critic, gain * luma(tile.of(canvas)) + shift) for tile in tiles)
    own = [Regions(these).textures(x) for these, x in zip(counted, seen, strict=True)]
    sizes = torch.tensor([[tile.of(area).sum() for area in areas] for tile in tiles])
    wholes = [
        mixed(list(zip(textures, (size / size.sum()).tolist(), strict=True)))
        for textures, size in zip(zip(*own, strict=True), sizes.T, strict=True)
    ]
    reach = min(2 * settings.strength_scale, 1)
    steps = iter(Stage("polishing", settings.polish * len(tiles), progress))

    def work_on(k: int, tile: Tile, targets: list[Texture]) -> None:
        start, fade = tile.of(canvas).clone(), tile.fade_in(0.1, 0.6).to(free)
        grey, own = ((gain * luma(x) + shift).to(free) for x in (start, tile.of(content)))
        shapes, shares = _shapes(features_of(critic, own)), (sizes[k] / sizes[k].sum()).tolist()
        present = [n for n, share in enumerate(shares) if share > 0.005]
        regions = Regions([counted[k][n] for n in present])

        def loss(x: Tensor) -> Tensor:
            next(steps)
            features = features_of(critic, grey + fade * strokes.of(x, tile, gain))
            drift = torch.stack(list(map(F.mse_loss, _shapes(features), shapes))).sum()
            total = HOLD / settings.strength_scale * drift
            for n, texture in zip(present, regions.textures(features), strict=True):
                total = total + shares[n] * aims[n].loss(texture, targets[n])
            return total

        kept = fade.cpu() * tile.fade_out(canvas, MARGIN) / gain
        for x in descend(loss, fade, settings.polish, *strokes.strides):
            tile.of(canvas).copy_(start + kept * strokes.of(x, tile, gain).to(start))

    for k, tile in enumerate(tiles):
        gaps = zip(own[k], aims, wholes, strict=True)
        work_on(k, tile, [mixed([(x, 1), (a.texture, reach), (w, -reach)]) for x, a, w in gaps])
    for _ in steps:  # reports the end
        pass


def _exposure(ours: Tensor, theirs: Tensor) -> tuple[float, float]:
    """The gain and shift that make our tones like theirs, so that polishing has no need to."""
    gain = ((theirs.std() + 0.02) / (ours.std(correction=0) + 0.02)).clamp(*GAINS)
    return gain.item(), (theirs.mean() - gain * ours.mean()).item()


def _shapes(features: Sequence[Tensor]) -> list[Tensor]:
    """The two coarsest levels, without their means and their contrast."""
    shapes = []
    for level in features[-2:]:
        x = level.float() - level.float().mean((2, 3), keepdim=True)
        energy = x.square().mean(1, keepdim=True)
        shapes.append(x * (energy + 0.1 * energy.mean() + 1e-6).rsqrt())
    return shapes
