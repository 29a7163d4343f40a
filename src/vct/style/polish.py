"""Polishing: move a result's light and dark until the critic sees the reference's texture in it.

The denoiser lays the strokes down. This sharpens them, and carries them over edges and faces.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from vct.backbone.critic import Critic
from vct.imaging.tensors import blur, luma
from vct.progress import OnProgress, Stage
from vct.settings import Settings
from vct.style.inking import confined
from vct.style.tiles import Tile

HOLD = 0.14  # the weight of the content's shapes, beside the reference's texture
MARGIN = 8  # pixels mirrored around a picture, so that the critic's own padding is never counted
BROAD = 1.0  # how much faster broad changes move than fine ones, which the critic feels most
CONFINED_STRIDE = 0.025  # a longer step would jam confined strokes at their limits
GAINS = 0.65, 1.15  # the least and the most by which contrast is made like the reference's

LEVELS = (1.0, 2.0, 1.0, 0.3)  # how much each of the critic's scales counts, finest first
WHITENING = 0.5  # 0 attends to the strongest features only, and 1 to all alike
MEANS = 3.0  # the weight of the features' means, beside their covariance

# For each level, the mean of (f, 1)(f, 1)ᵀ. It is linear in area, so textures add and blend.
Texture = list[Tensor]


def polish(
    critic: Critic,
    canvas: Tensor,
    content: Tensor,
    free: Tensor,
    room: Tensor | None,
    wanted: Sequence[tuple[Tensor, Texture]],
    their_tones: Tensor,
    tiles: Sequence[Tile],
    settings: Settings,
    progress: OnProgress,
) -> None:
    """Work on `canvas` in place, until each area that is `wanted` has its texture.

    Only the whole of an area is to have it, so each tile is given the whole's gap to close, not its
    own: a tile of sky stays sky.
    """
    free, tiles = free.to(critic.device), [tile for tile in tiles if tile.of(free).any()]
    areas = [free * area.to(free) + 1e-9 * (len(wanted) > 1) for area, _ in wanted]
    gain, shift = _exposure(luma(canvas)[free.cpu() > 0], their_tones)
    seen = (features_of(critic, gain * luma(tile.of(canvas)) + shift) for tile in tiles)
    own = [[texture_of(x, t.of(area)) for area in areas] for t, x in zip(tiles, seen, strict=True)]
    sizes = torch.tensor([[tile.of(area).sum() for area in areas] for tile in tiles])
    wholes = [
        mixed(list(zip(textures, (size / size.sum()).tolist(), strict=True)))
        for textures, size in zip(zip(*own, strict=True), sizes.T, strict=True)
    ]
    losses, reach = [TextureLoss(t) for _, t in wanted], min(2 * settings.strength_scale, 1)
    if room is not None:  # in its own units, bare paper would outweigh all else
        losses = losses[-1:] * len(losses)
    stride = torch.inf if room is None else CONFINED_STRIDE
    steps = iter(Stage("polishing", settings.polish * len(tiles), progress))

    def work_on(tile: Tile, targets: list[Texture], shares: Tensor) -> None:
        start, fade = tile.of(canvas).clone(), tile.fade_in(0.1, 0.6).to(free)
        grey, own = ((gain * luma(x) + shift).to(free) for x in (start, tile.of(content)))
        shapes = _shapes(features_of(critic, own))

        def strokes(x: Tensor) -> Tensor:
            if room is None:
                return fade * (x + BROAD * blur(x, 1.5))
            return fade * confined(x, gain * tile.of(room).to(x))

        def loss(x: Tensor) -> Tensor:
            next(steps)
            features = features_of(critic, grey + strokes(x))
            drift = torch.stack(list(map(F.mse_loss, _shapes(features), shapes))).sum()
            total = HOLD / settings.strength_scale * drift
            for area, gap, target, share in zip(
                areas, losses, targets, shares.tolist(), strict=True
            ):
                if share > 0.005:
                    total = total + share * gap(texture_of(features, tile.of(area)), target)
            return total

        kept = tile.fade_out(canvas, MARGIN) / gain
        for x in descend(loss, fade, settings.polish, stride):
            tile.of(canvas).copy_(start + kept * strokes(x).to(start))

    for tile, textures, size in zip(tiles, own, sizes, strict=True):
        aims = zip(textures, wanted, wholes, strict=True)
        targets = [
            mixed([(ours, 1), (aim, reach), (whole, -reach)]) for ours, (_, aim), whole in aims
        ]
        work_on(tile, targets, size / size.sum())
    next(steps, None)  # reports the end


def _exposure(ours: Tensor, theirs: Tensor) -> tuple[float, float]:
    """The gain and shift that make our tones like theirs, so that polishing has no need to."""
    gain = ((theirs.std() + 0.02) / (ours.std(correction=0) + 0.02)).clamp(*GAINS)
    return gain.item(), (theirs.mean() - gain * ours.mean()).item()


def features_of(critic: Critic, grey: Tensor) -> list[Tensor]:
    """Each level covers the picture and no more."""
    features = []
    for k, level in enumerate(critic(_mirrored(grey))):
        cut = MARGIN >> k
        features.append(level[..., cut : level.size(2) - cut, cut : level.size(3) - cut])
    return features


def _mirrored(x: Tensor) -> Tensor:
    """By slices, since CUDA's own padding has no repeatable gradient."""
    for side in (2, 3):
        first, last = x.narrow(side, 0, MARGIN), x.narrow(side, -MARGIN, MARGIN)
        x = torch.cat([first.flip(side), x, last.flip(side)], side)
    return x


def descend(
    loss: Callable[[Tensor], Tensor], like: Tensor, steps: int, stride: float = torch.inf
) -> Iterator[Tensor]:
    """L-BFGS from 0, at one pass a step. With no line search, it yields only points that gain.

    No step's root mean square is above `stride`.
    """
    x, least = torch.zeros_like(like, requires_grad=True), torch.inf
    lbfgs = torch.optim.LBFGS([x], 1, 1, history_size=20, tolerance_grad=0, tolerance_change=0)
    for _ in range(steps):
        with torch.enable_grad():
            value = x.numel() * loss(x)
            x.grad = torch.autograd.grad(value, x)[0].contiguous()
        if value < least:
            least = value.item()
            yield x.detach().clone()
        before = x.detach().clone()
        lbfgs.step(value.detach)
        if (length := (x.detach() - before).square().mean().sqrt().item()) > stride:
            x.data.lerp_(before, 1 - stride / length)
            lbfgs.state[x]["t"] *= stride / length  # the step's length, as it remembers it


def _shapes(features: Sequence[Tensor]) -> list[Tensor]:
    """The two coarsest levels, without their means and their contrast."""
    shapes = []
    for level in features[-2:]:
        x = level.float() - level.float().mean((2, 3), keepdim=True)
        energy = x.square().mean(1, keepdim=True)
        shapes.append(x * (energy + 0.1 * energy.mean() + 1e-6).rsqrt())
    return shapes


def texture_of(features: Sequence[Tensor], weight: Tensor) -> Texture:
    """`weight`, at full size, is how much each place counts."""
    even, texture = bool((weight == 1).all()), []
    for level in features[: len(LEVELS)]:
        rows = level.movedim(1, 3).flatten(0, 2)
        shape = level.size(2), level.size(3)
        shares = None if even else F.adaptive_avg_pool2d(weight, shape).view(-1, 1)
        texture.append(_Moments.apply(rows, None if shares is None else shares / shares.mean()))
    return texture


def mixed(textures: Sequence[tuple[Texture, float]]) -> Texture:
    levels = zip(*([share * m for m in texture] for texture, share in textures), strict=True)
    return [torch.stack(level).sum(0) for level in levels]


class TextureLoss:
    """Measures the distance between two textures, in units of the reference's own variation."""

    def __init__(self, reference: Texture) -> None:
        self.levels = []
        for moments in reference:
            covariance = _centred(moments)[1].cpu().double()  # a flat picture's defeats float32
            values, vectors = torch.linalg.eigh(covariance)
            values = values.clamp(min=0) + 1e-4  # a blank reference has no variation
            gains = (values + 0.02 * values.mean()) ** -WHITENING
            self.levels.append(((vectors * gains.sqrt()).to(moments), (values * gains).to(moments)))

    def __call__(self, ours: Texture, theirs: Texture) -> Tensor:
        parts = []
        for weight, (axes, spread), a, b in zip(LEVELS, self.levels, ours, theirs, strict=True):
            mean, covariance = (x - y for x, y in zip(_centred(a), _centred(b), strict=True))
            parts.append(weight * MEANS * (mean @ axes).square().sum() / spread.sum())
            parts.append(weight * (axes.T @ covariance @ axes).square().sum() / spread.dot(spread))
        return torch.stack(parts).sum()


def _centred(moments: Tensor) -> tuple[Tensor, Tensor]:
    mean = moments[-1, :-1]
    return mean, moments[:-1, :-1] - mean.outer(mean)


class _Moments(torch.autograd.Function):
    """Its gradient is one product over the features, where autograd would take three passes."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, shares: Tensor | None) -> Tensor:
        weighted = rows if shares is None else rows * shares.to(rows)
        ctx.save_for_backward(rows, shares)
        moments = F.pad((weighted.T @ rows).float() / len(rows), (0, 1, 0, 1), value=1)
        moments[-1, :-1] = moments[:-1, -1] = weighted.mean(0)
        return moments

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor, None]:
        rows, shares = ctx.saved_tensors
        both = ((slopes[0] + slopes[0].T) / len(rows)).to(rows)
        slope = torch.addmm(both[-1, :-1], rows, both[:-1, :-1])
        return slope if shares is None else slope * shares.to(rows), None
