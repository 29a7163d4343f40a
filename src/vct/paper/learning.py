"""Multi-concept inversion: learn token vectors, and perhaps an adapter, from the reference."""

import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from vct.backbone.adapter import attached, initial_adapter
from vct.backbone.model import Backbone
from vct.paper.schedule import clean, noised
from vct.progress import OnProgress, Stage
from vct.settings import Settings

State = dict[str, Any]  # all that learning needs to go on from a step

GOLDEN = (5**0.5 - 1) / 2


class Samples(NamedTuple):
    z: Tensor  # clean latents
    e: Tensor  # noise
    t: Tensor  # timesteps
    weight: Tensor  # how much each latent position counts


def initial_vectors(model: Backbone, words: str, n: int, seed: int) -> Tensor:
    """Spread the words' tokens over n vectors; without words, draw ones like the vocabulary's."""
    word = model.text.look_up(words)
    if len(word):
        return word[torch.arange(n) * len(word) // n]
    (std, mean), rng = model.text.statistics(), torch.Generator().manual_seed(seed)
    return mean + std * torch.randn(n, len(mean), generator=rng).to(std)


def losses(
    model: Backbone, samples: Samples, context: Tensor, rec_weight: float
) -> tuple[Tensor, Tensor]:
    """Each sample's L_ldm + L_rec, and the predicted noise p."""
    z, e, t, weight = samples
    a = model.alphas[t].view(-1, 1, 1, 1)
    z_t = noised(z, e, a)
    p = model.noise(z_t, t, context)
    loss = (p - e).square() + rec_weight * (clean(z_t, p, a) - z).abs()
    return (weight * loss).mean((1, 2, 3)), p


def step_gradients(
    model: Backbone, samples: Samples, weights: list[Tensor], rec_weight: float
) -> tuple[float, list[Tensor]]:
    """A step's mean loss, and its gradients. The first of `weights` is the token vectors."""
    pixels = samples.weight[0].numel() * model.scale**2
    per_pass = max(model.pass_pixels // pixels, 1)
    total, parts, context = 0.0, [], model.embed(weights[0])
    for part in zip(*(x.split(per_pass) for x in samples), strict=True):
        loss, p = losses(model, Samples(*part), context, rec_weight)
        model.require_finite("learning", loss)
        share = loss.sum() / len(samples.z)
        total += share.item()
        parts.append(model.gradients(share, p, [context, *weights[1:]]))
    slope, *of_adapter = (sum(rest, first) for first, *rest in zip(*parts, strict=True))
    return total, model.gradients((slope * context).sum(), context, weights[:1]) + of_adapter


@torch.enable_grad()
def learn(
    model: Backbone,
    initial: Tensor,
    batch: Callable[[int], Samples],
    settings: Settings,
    progress: OnProgress = None,
    resumed: State | None = None,
    keep: Callable[[State], object] | None = None,
) -> tuple[Tensor, dict[str, Tensor]]:
    """The learned vectors and adapter. The model is left as it was.

    Any state that `keep` was handed can be `resumed` from, and leads to the same end.
    """
    vectors = initial.clone()
    adapter = initial_adapter(model.unet, settings.adapter_rank, settings.seed)
    weights = [weight.requires_grad_() for weight in (vectors, *adapter.values())]
    groups = [{"params": weights[:1]}, {"params": weights[1:]}]
    betas = (0.8, 0.9) if settings.anneal else (0.9, 0.999)  # a short run must forget sooner
    optimiser = torch.optim.AdamW(groups, betas=betas, weight_decay=0.01, foreach=True)
    if resumed:
        optimiser.load_state_dict(resumed["optimiser"])
        for weight, saved in zip(weights, resumed["weights"], strict=True):
            weight.data.copy_(saved)

    rates, start = (settings.learn_rate, settings.adapter_rate), resumed["done"] if resumed else 0
    with attached(model.unet, adapter):
        for step in (stage := Stage("learning", settings.learn_steps, progress, start)):
            stage.loss, gradients = step_gradients(model, batch(step), weights, settings.rec_weight)
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.grad = gradient.contiguous()
            for group, rate in zip(optimiser.param_groups, rates, strict=True):
                group["lr"] = rate * (1 - step / settings.learn_steps if settings.anneal else 1)
            optimiser.step()
            if keep:
                keep({"done": step + 1, "weights": weights, "optimiser": optimiser.state_dict()})

    model.require_finite("learning", *weights)
    return vectors.detach(), {name: weight.detach() for name, weight in adapter.items()}


def sampler(
    model: Backbone, references: Sequence[tuple[Tensor, Tensor]], settings: Settings
) -> Callable[[int], Samples]:
    """Each step's batch, from the references (pixels and opacity) in turn.

    A step draws from its own seed, on the CPU: any device and any resumed run sees the same.
    """
    encoded = [Views(model, pixels, opacity, settings) for pixels, opacity in references]
    batch, timesteps = settings.learn_batch, len(model.alphas)
    offset = random.Random(settings.seed).random()

    def draw(step: int) -> Samples:
        rng = torch.Generator().manual_seed(
            random.Random(f"{settings.seed} {step}").getrandbits(63)
        )
        crops = encoded[step % len(encoded)].crops(batch, rng)
        mean, std = crops[:, :-1].chunk(2, dim=1)
        z = mean + std * torch.randn(mean.shape, generator=rng)
        e = torch.randn(mean.shape, generator=rng)
        u = torch.rand(batch, generator=rng)
        if settings.anneal:  # spread evenly within the step, and from step to step
            u = (torch.arange(batch) + (offset + step * GOLDEN) % 1) / batch
        t = (u * settings.learn_noise * timesteps).long().clamp(max=timesteps - 1)
        weight = crops[:, -1:] / crops[:, -1:].mean()
        return Samples(*(x.to(model.device) for x in (z, e, t, weight)))

    return draw


class Views:
    """A reference and its mirror image, encoded once: the posterior's two halves, and opacity."""

    def __init__(
        self, model: Backbone, pixels: Tensor, opacity: Tensor, settings: Settings
    ) -> None:
        views = [(pixels, opacity)]
        if settings.flip:
            views.append((pixels.flip(3), opacity.flip(3)))
        posteriors = torch.cat([torch.cat(model.encode(x), 1) for x, _ in views]).cpu()
        weights = F.avg_pool2d(torch.cat([visible for _, visible in views]), model.scale)
        self.stack = torch.cat([posteriors, weights], 1)
        side = max(settings.crop // model.scale, 8) if settings.crop else max(weights.shape[2:])
        self.shape = min(side, weights.size(2)), min(side, weights.size(3))
        self.odds = F.avg_pool2d(weights, self.shape, stride=1)[:, 0]  # by visible area

    def crops(self, count: int, rng: torch.Generator) -> Tensor:
        picks = torch.multinomial(self.odds.flatten(), count, replacement=True, generator=rng)
        places, (h, w) = zip(*torch.unravel_index(picks, self.odds.shape), strict=True), self.shape
        return torch.stack([self.stack[view, :, y : y + h, x : x + w] for view, y, x in places])
