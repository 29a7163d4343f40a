"""Pivotal tuning inversion: the content as a starting noise and an embedding for each step."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from vct.backbone.attention import AttentionCall
from vct.backbone.model import Backbone
from vct.paper.control import AttentionControl
from vct.paper.schedule import Schedule, guided, move
from vct.progress import OnProgress, Stage

MOST_KEPT_BYTES = 2**29


class ContentPasses:
    """The content branch's passes ε(z*_i, t_i, ∅), kept while memory allows so none runs twice.

    Of a layer it keeps the input, from which queries and keys follow, and never a map.
    """

    def __init__(self, model: Backbone, schedule: Schedule) -> None:
        self.model, self.schedule = model, schedule
        self.noise: dict[int, Tensor] = {}
        self.attention: dict[int, dict[str, AttentionCall]] = {}

    def at(self, i: int, z: Tensor, layers: frozenset[str]) -> dict[str, AttentionCall]:
        """These layers' calls in the pass on z, which is z*_i. Its result is then `noise[i]`."""
        kept = self.attention.get(i, {})
        if i in self.noise and layers <= kept.keys():
            return {name: kept[name] for name in layers}
        calls = self.attention[i] = {}

        def record(call: AttentionCall) -> None:
            if call.name in layers:
                calls[call.name] = call

        self.noise[i] = self.model.noise(z, self.schedule.t[i], self.model.empty, record)
        held = sum(call.x.nbytes for step in self.attention.values() for call in step.values())
        if self.model.frugal or held > MOST_KEPT_BYTES:
            del self.attention[i]
        return calls


@dataclass(frozen=True)
class ContentBranch:
    pivots: list[Tensor]  # P_0, the starting noise, to P_T, the content's latent
    path: list[Tensor]  # z*_i, which follows the pivots as closely as tuning allows
    embeddings: list[Tensor]  # u_i
    passes: ContentPasses


def ddim_invert(
    z: Tensor, schedule: Schedule, noise: Callable[[int, Tensor], Tensor], stage: Stage
) -> list[Tensor]:
    """The pivots P_0…P_T, found backwards from P_T = z. `noise(i, P_{i+1})` leads to P_i."""
    pivots, a = [z], schedule.a
    for done in stage:
        i = schedule.steps - 1 - done
        pivots.append(move(pivots[-1], noise(i, pivots[-1]), a[i + 1], a[i]))
    return pivots[::-1]


def find_pivots(
    model: Backbone, z: Tensor, schedule: Schedule, progress: OnProgress = None
) -> list[Tensor]:
    def noise(i: int, pivot: Tensor) -> Tensor:
        return model.noise(pivot, schedule.t[i], model.empty)

    return ddim_invert(z, schedule, noise, Stage("inverting", schedule.steps, progress))


def tune(
    model: Backbone,
    pivots: list[Tensor],
    schedule: Schedule,
    w: float,
    iterations: int,
    control: AttentionControl,
    progress: OnProgress = None,
) -> ContentBranch:
    """Find for each step the embedding u_i that takes guided sampling to the next pivot."""
    t, a, passes = schedule.t, schedule.a, ContentPasses(model, schedule)
    path, embeddings, u = [pivots[0]], [], model.empty
    for i in (stage := Stage("tuning", schedule.steps, progress)):
        z, u = path[-1], u.detach().clone().requires_grad_()
        passes.at(i, z, control.reads(i))
        e_empty = passes.noise[i]
        adam = torch.optim.Adam([u], lr=0.01 * (1 - i / max(100, schedule.steps)))
        for _ in range(iterations):
            with torch.enable_grad():
                e = model.noise(z, t[i], u)
                z_next = move(z, guided(e, e_empty, w), a[i], a[i + 1])
                loss = (z_next - pivots[i + 1]).square().mean()
                (u.grad,) = model.gradients(loss, e, [u])
            adam.step()
            if loss < 1e-5 + 2e-5 * i:
                break
        embeddings.append(u.detach())
        e = model.noise(z, t[i], embeddings[-1])
        path.append(move(z, guided(e, e_empty, w), a[i], a[i + 1]))
        stage.loss = (path[-1] - pivots[i + 1]).square().mean().item()
    return ContentBranch(pivots, path, embeddings, passes)
