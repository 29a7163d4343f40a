"""A loaded model. Tensors cross this boundary in float32, whatever precision runs inside."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from vct.backbone.adapter import MergedAdapter
from vct.backbone.attention import AttentionCall, Layers, Rule
from vct.backbone.codecs import PatchCodec, VaeCodec
from vct.backbone.text import TextEncoder
from vct.backbone.unet import UNet
from vct.errors import NotFiniteError


@dataclass(frozen=True)
class Conditioning:
    """What a pass follows: one concept, or several by weight."""

    context: Tensor  # c_ref
    tokens: int  # n
    adapter: MergedAdapter | None = None


@dataclass
class Backbone:
    unet: UNet
    codec: VaeCodec | PatchCodec
    text: TextEncoder
    alphas: Tensor  # ᾱ_t, for every training timestep
    predicts_v: bool
    scale: int  # pixels to a latent position, along a side
    frugal: bool = False  # one latent a pass, and nothing kept to be used again

    def __post_init__(self) -> None:
        self.layers = Layers.of(self.unet)
        self.unet.recomputes = self.device.type == "mps"  # whose attention keeps its maps

    def economise(self) -> None:
        """Trade time for memory."""
        self.frugal = self.unet.recomputes = True

    @property
    def pass_pixels(self) -> int:
        """Samples to learn from share a pass up to here, which bounds its memory."""
        return 0 if self.frugal else 1024**2 if self.device.type == "cuda" else 512**2

    @cached_property
    def dtype(self) -> torch.dtype:
        return self.unet.conv_in.weight.dtype

    @property
    def device(self) -> torch.device:
        return self.alphas.device

    @property
    def channels(self) -> int:
        """Of a latent."""
        return self.unet.conv_in.in_channels

    @cached_property
    def empty(self) -> Tensor:
        """∅, the empty prompt's context."""
        return self.text.empty().float()

    def embed(self, vectors: Tensor) -> Tensor:
        """The context of a prompt made of these token vectors, [n, width], alone."""
        return self.text.embed(vectors[None]).float()

    def condition(
        self,
        vectors: Sequence[tuple[Tensor, float]],
        adapters: Sequence[tuple[dict[str, Tensor], float]] = (),
        prompt: str = "",
    ) -> Conditioning:
        """Concepts blend as contexts, since their tokens do not correspond one to one."""
        words = self.text.look_up(prompt)
        prompts = [(torch.cat([v.to(words), words]), share) for v, share in vectors] or [(words, 1)]
        tokens = max(len(v) for v, _ in prompts)
        if not tokens:
            return Conditioning(self.empty, 0)
        context = torch.stack([share * self.embed(v) for v, share in prompts]).sum(0)
        adapted = any(weights for weights, _ in adapters)
        return Conditioning(
            context, tokens, MergedAdapter(self.unet, adapters) if adapted else None
        )

    def encode(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the standard deviation of the latents' posterior."""
        return self.codec.encode(pixels.to(self.device))

    def decode(self, z: Tensor) -> Tensor:
        return self.codec.decode(z).contiguous()

    def noise(
        self,
        z: Tensor,
        t: Tensor,
        context: Tensor,
        rule: Rule | None = None,
        adapter: MergedAdapter | None = None,
    ) -> Tensor:
        """ε(z, t, c), for one timestep or one for each latent."""
        context = context.to(self.dtype).expand(max(len(z), len(context)), -1, -1)
        conditions = self.text.conditions(context, (z.size(2) * self.scale, z.size(3) * self.scale))
        with adapter.active() if adapter else nullcontext():
            out = self.unet(z.to(self.dtype), t.to(z.device), *conditions, rule=rule).float()
        if not self.predicts_v:
            return out
        a = self.alphas[t].view(-1, 1, 1, 1)
        return a.sqrt() * out + (1 - a).sqrt() * z

    def noise_pair(
        self, z: Tensor, t: Tensor, u: Tensor, c: Conditioning, rule: Rule | None = None
    ) -> tuple[Tensor, Tensor]:
        """The plain ε(z, t, u), and ε(z, t, c) under `rule`: in one batch where that can be."""
        if c.adapter or self.frugal:
            return self.noise(z, t, u), self.noise(z, t, c.context, rule, c.adapter)

        def both(call: AttentionCall) -> Tensor:
            first, second = call.sample(0).plain(), rule(call.sample(1)) if rule else None
            if second is None and len(call.x) == 1 and not call.is_cross:
                return first  # the two passes are one until a context or the rule parts them
            return torch.cat([first, call.sample(1).plain() if second is None else second])

        e_u, e_c = self.noise(z, t, torch.cat([u, c.context]), both).chunk(2)
        return e_u, e_c

    def watch(self, z: Tensor, t: Tensor, layers: frozenset[str], see: Rule) -> None:
        """Show `see` these layers' calls in ε(z, t, ∅), and stop at the last."""
        left = set(layers)

        def rule(call: AttentionCall) -> None:
            see(call)
            left.discard(call.name)
            if not left:
                raise _SeenEnough

        with suppress(_SeenEnough):
            self.noise(z, t, self.empty, rule)

    def gradients(self, loss: Tensor, output: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The gradients of a loss that depends on `inputs` through a network's `output`.

        They cross the network scaled by a power of two, since small ones vanish in float16.
        """
        (slope,) = torch.autograd.grad(loss, output)
        scale = 2 ** (-4 - slope.abs().max().clamp(min=1e-20).log2().ceil())
        return [g.float() / scale for g in torch.autograd.grad(output, inputs, scale * slope)]

    def require_finite(self, what: str, *tensors: Tensor) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors):
            remedy = "" if self.dtype == torch.float32 else "; try --dtype float32"
            raise NotFiniteError(f"{what} gave values that are not finite{remedy}")


class _SeenEnough(Exception):
    """Ends a pass early."""
