"""Reference attention: the decoder attends to the reference's keys and values, as in StyleID."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from vct.backbone.attention import AttentionCall, Layers
from vct.backbone.kernels import attend
from vct.backbone.model import Backbone
from vct.imaging.tensors import mostly_visible
from vct.paper.inversion import ddim_invert
from vct.paper.schedule import Schedule, steps_in
from vct.progress import OnProgress, Stage
from vct.settings import Settings

Memory = dict[str, AttentionCall]  # by layer; its input is half the size of its keys and values


@dataclass(frozen=True)
class Reference:
    latent: Tensor
    opacity: Tensor
    memories: list[Memory]  # for each step, of the visible positions only
    noise: Tensor | None  # its starting noise, if it was inverted


def read_reference(
    model: Backbone,
    pixels: Tensor,
    opacity: Tensor,
    schedule: Schedule,
    invert: bool,
    progress: OnProgress = None,
) -> Reference:
    """Invert the reference and remember each step, or look once at the clean picture."""
    latent, opacity = model.encode(pixels)[0], opacity.to(model.device)
    memories: list[Memory] = []

    def remember(call: AttentionCall) -> None:
        if call.name in model.layers.fine_decoder:
            seen = visible(opacity, grid(latent, call.positions)[0])
            memories[-1][call.name] = replace(call, x=call.x[:, seen])

    def look(z: Tensor, timestep: Tensor) -> Tensor:
        memories.append({})
        return model.noise(z, timestep, model.empty, remember)

    if not invert:
        memories.append({})
        model.watch(latent, torch.zeros_like(schedule.t[0]), model.layers.fine_decoder, remember)
        return Reference(latent, opacity, memories * schedule.steps, None)
    stage = Stage("reference", schedule.steps, progress)
    pivots = ddim_invert(latent, schedule, lambda i, z: look(z, schedule.t[i]), stage)
    return Reference(latent, opacity, memories[::-1], pivots[0])


class ReferenceAttention:
    """The `ControlRule` that puts the decoder's queries to the references, each by its share."""

    def __init__(
        self, references: Sequence[tuple[Reference, float]], layers: Layers, settings: Settings
    ) -> None:
        self.references, self.layers, self.settings = references, layers.fine_decoder, settings
        self.until = steps_in(settings.reference_attention, settings.steps)
        self.queries: dict[str, Tensor] = {}  # the latest, by layer

    def reads(self, i: int) -> frozenset[str]:
        return self.layers if i < self.until and self.settings.content_queries else frozenset()

    def attend(
        self, i: int, own: AttentionCall, content: Mapping[str, AttentionCall]
    ) -> Tensor | None:
        if i >= self.until or own.name not in self.layers:
            return None
        q = own.q()
        if self.settings.content_queries:
            q = q.lerp(content[own.name].q(), self.settings.content_queries)
        self.queries[own.name], q = q, self.settings.sharpen * q
        theirs = ((r.memories[i][own.name], share) for r, share in self.references)
        first, *rest = (share * attend(q, seen.k(), seen.v()) for seen, share in theirs)
        return sum(rest, first)


def starting_noise(
    z: Tensor, a: Tensor, references: Sequence[tuple[Reference, float]], settings: Settings
) -> Tensor:
    """The content's own, nudged toward the references' statistics and mixed with grain."""
    scale = settings.strength_scale
    theirs = [(r.noise, share) for r, share in references if r.noise is not None]
    z = z + min(scale, 1) * sum(share * (with_statistics(z, of=n) - z) for n, share in theirs)
    grain = torch.randn(z.shape, generator=torch.Generator().manual_seed(settings.seed)).to(z)
    return z + settings.grain * scale * (1 - a).sqrt() * grain


def grid(latent: Tensor, positions: int) -> tuple[tuple[int, int], int]:
    """The shape of the UNet level that has this many positions, and its stride in the latent."""
    (h, w), stride = latent.shape[2:], 1
    while h * w > positions:
        h, w, stride = (h + 1) // 2, (w + 1) // 2, 2 * stride
    return (h, w), stride


def visible(opacity: Tensor, shape: tuple[int, int]) -> Tensor:
    """The indices of the grid's positions that are not mostly transparent."""
    share = F.adaptive_avg_pool2d(opacity.cpu(), shape).flatten()
    return mostly_visible(share).nonzero()[:, 0].to(opacity.device)


def with_statistics(z: Tensor, of: Tensor) -> Tensor:
    """Give each channel the mean and the deviation that it has in `of` (AdaIN)."""
    (std, mean), (to_std, to_mean) = (torch.std_mean(x, (2, 3), keepdim=True) for x in (z, of))
    return (z - mean) / std.clamp(min=1e-4) * to_std + to_mean
