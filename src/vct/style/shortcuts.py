"""Fewer passes than the paper takes: direct inversion, and guidance on part of the steps."""

import torch
from torch import Tensor

from vct.backbone.model import Backbone
from vct.paper.control import AttentionControl
from vct.paper.inversion import ContentBranch, ContentPasses, ddim_invert
from vct.paper.schedule import Schedule, move, steps_in
from vct.progress import OnProgress, Stage
from vct.settings import Settings


def invert_directly(
    model: Backbone,
    z: Tensor,
    schedule: Schedule,
    reuse: float,
    control: AttentionControl,
    progress: OnProgress = None,
) -> ContentBranch:
    """The content branch is the pivots themselves, and u_i stays ∅. Fuse it with `add_residual`.

    The share `reuse` of the steps inverts with the branch's own pass, which lags a timestep
    behind. The lag matters most at the clean end, so the steps there have a pass of their own.
    """
    passes, reusing = ContentPasses(model, schedule), steps_in(reuse, schedule.steps)

    def noise(i: int, pivot: Tensor) -> Tensor:
        if reuse and i == schedule.steps - 1:
            return torch.zeros_like(pivot)  # the first move is tiny
        if i >= reusing:
            return model.noise(pivot, schedule.t[i], model.empty)
        passes.at(i + 1, pivot, control.reads(i + 1))
        return passes.noise[i + 1]

    pivots = ddim_invert(z, schedule, noise, Stage("inverting", schedule.steps, progress))
    return ContentBranch(pivots, pivots, [model.empty] * schedule.steps, passes)


def add_residual(content: ContentBranch, schedule: Schedule, i: int, z: Tensor) -> Tensor:
    """Make up in z_{i+1} what the content's own step i misses."""
    z_star, a = content.path, schedule.a
    return z + z_star[i + 1] - move(z_star[i], content.passes.noise[i], a[i], a[i + 1])


def guidance_by_step(settings: Settings) -> list[float]:
    w, steps = settings.guidance_scale, settings.steps
    first, end = steps_in(settings.guidance_from, steps), steps_in(settings.guidance_until, steps)
    return [w if first <= i < end else min(w, 1) for i in range(steps)]
