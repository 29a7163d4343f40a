"""Polishing: move a result's light and dark until the critic sees the reference's texture in it.

The denoiser lays the strokes down. This sharpens them, and carries them over edges and faces.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from vct.backbone.critic import Critic
from vct.method.finish import luma
from vct.method.textures import Texture, Yardstick, mixed, texture_of
from vct.method.tiles import Tile
from vct.progress import OnProgress, counted
from vct.settings import Settings

HOLD = 0.125  # the weight of the content's shapes, beside the reference's texture
RIM = 3  # pixels left alone, where the critic would fight its own padding


def polish(
    critic: Critic,
    canvas: Tensor,
    content: Tensor,
    free: Tensor,
    wanted: Texture,
    tiles: Sequence[Tile],
    settings: Settings,
    progress: OnProgress,
) -> None:
    """Work on `canvas` in place. Only the whole is to have the texture, so each tile is given
    the whole's gap to close, not its own: a tile of sky stays sky."""
    free, tiles = free.to(critic.device), [tile for tile in tiles if tile.of(free).any()]
    own = [texture_of(critic(luma(tile.of(canvas))), tile.of(free)) for tile in tiles]
    areas = torch.stack([tile.of(free).sum() for tile in tiles])
    whole = mixed(list(zip(own, (areas / areas.sum()).tolist(), strict=True)))
    yardstick, reach = Yardstick(wanted), min(2 * settings.pull, 1)
    steps = counted("polishing", settings.polish * len(tiles), progress)

    def work_on(tile: Tile, aim: Texture) -> None:
        start, shapes = tile.of(canvas).clone(), _shapes(critic(luma(tile.of(content))))
        grey, fade = luma(start).to(free), tile.fade_in(0.1, 0.6).to(free)
        fade = F.pad(fade[..., RIM:-RIM, RIM:-RIM], [RIM] * 4)

        def loss(change: Tensor) -> Tensor:
            next(steps)
            features = critic(grey + change)
            drift = sum(map(F.mse_loss, _shapes(features), shapes))
            return (
                yardstick(texture_of(features, tile.of(free)), aim) + HOLD / settings.pull * drift
            )

        kept = tile.fade_out(canvas, 4 * RIM)
        for change in descend(loss, fade, settings.polish):
            tile.of(canvas).copy_(start + kept * change.to(start))

    for tile, texture in zip(tiles, own, strict=True):
        work_on(tile, mixed([(texture, 1), (wanted, reach), (whole, -reach)]))
    next(steps, None)  # reports the end


def descend(loss: Callable[[Tensor], Tensor], freedom: Tensor, steps: int) -> Iterator[Tensor]:
    """L-BFGS from 0, at one pass a step. With no line search, it yields only points that gain."""
    x, least = torch.zeros_like(freedom, requires_grad=True), torch.inf
    lbfgs = torch.optim.LBFGS([x], 1, 1, history_size=8, tolerance_grad=0, tolerance_change=0)
    for _ in range(steps):
        with torch.enable_grad():
            value = x.numel() * loss(point := freedom * x)
            x.grad = torch.autograd.grad(value, x)[0].contiguous()
        if value < least:
            least = value.item()
            yield point.detach()
        lbfgs.step(value.detach)


def _shapes(features: Sequence[Tensor]) -> list[Tensor]:
    """The two coarsest levels, without their means and their contrast."""
    shapes = []
    for level in features[-2:]:
        x = level.float() - level.float().mean((2, 3), keepdim=True)
        energy = x.square().mean(1, keepdim=True)
        shapes.append(x * (energy + 0.1 * energy.mean() + 1e-6).rsqrt())
    return shapes
