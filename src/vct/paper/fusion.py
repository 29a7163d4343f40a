"""Content-concept fusion: the main branch follows the concept, held to the content's layout."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from torch import Tensor

from vct.backbone.model import Backbone, Conditioning
from vct.paper.control import AttentionControl
from vct.paper.inversion import ContentBranch
from vct.paper.schedule import Schedule, clean, guided, move, noise_in
from vct.progress import OnProgress, Stage

Hook = Callable[[int, Tensor], Tensor | None]  # from step i's latent to another; None keeps it


@dataclass(frozen=True)
class Hooks:
    """Where work beyond the paper enters its loop. With none, the loop is the paper's."""

    start: Tensor | None = None  # z_0, in place of the content's noise
    on_estimate: list[Hook] = field(default_factory=list)  # each step's estimate of the result
    after_step: list[Hook] = field(default_factory=list)  # z_{i+1}


def fuse(
    model: Backbone,
    schedule: Schedule,
    content: ContentBranch,
    c_ref: Conditioning,
    control: AttentionControl,
    w: Sequence[float],
    hooks: Hooks,
    progress: OnProgress = None,
) -> Tensor:
    """The main branch's z_T, with the guidance w[i] in step i."""
    t, a, z_star, u = schedule.t, schedule.a, content.path, content.embeddings
    z = z_star[0] if hooks.start is None else hooks.start
    starts_as_content = u[0] is model.empty and z.equal(z_star[0])
    for i in Stage("translating", schedule.steps, progress):
        content_pass = content.passes.at(i, z_star[i], control.reads(i))
        rule = partial(control.attend, i, content=content_pass)
        if w[i] == 1 or (i == 0 and starts_as_content):  # e_src cancels, or is the content's pass
            e_src = content.passes.noise[i]
            e_ref = model.noise(z, t[i], c_ref.context, rule, c_ref.adapter)
        else:
            e_src, e_ref = model.noise_pair(z, t[i], u[i], c_ref, rule)
        e = guided(e_src, e_ref, w[i])
        for hook in hooks.on_estimate:
            if (estimate := hook(i, clean(z, e, a[i]))) is not None:
                e = noise_in(z, estimate, a[i])

        z = move(z, e, a[i], a[i + 1])
        for hook in hooks.after_step:
            if (moved := hook(i, z)) is not None:
                z = moved
    return z
