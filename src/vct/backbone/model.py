"""A loaded model. Tensors cross this boundary in float32, whatever precision runs inside."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property

import torch
from diffusers import AutoencoderKL, UNet2DConditionModel
from diffusers.configuration_utils import ConfigMixin, register_to_config
from diffusers.models.modeling_utils import ModelMixin
from torch import Tensor, nn
from torch.nn import functional as F

from vct.backbone.adapter import MergedAdapter
from vct.backbone.attention import AttentionCall, Layers, Rule, control_attention, use_own_kernels
from vct.backbone.devices import return_freed_memory
from vct.backbone.text import TextEncoder
from vct.errors import NotFiniteError


class PatchCodec(ModelMixin, ConfigMixin):
    """A linear stand-in for a VAE, for models too small to afford one.

    It projects square patches on a few components; decoding also reads a patch's neighbours.
    """

    @register_to_config
    def __init__(self, patch_size: int = 4, latent_channels: int = 24) -> None:
        super().__init__()
        self.patch = patch_size
        self.analysis = nn.Conv2d(3, latent_channels, patch_size, stride=patch_size)
        self.synthesis = nn.Conv2d(
            latent_channels, 3 * patch_size**2, 3, padding=1, padding_mode="replicate"
        )

    def encode(self, pixels: Tensor) -> Tensor:
        return self.analysis(pixels)

    def decode(self, z: Tensor) -> Tensor:
        return F.pixel_shuffle(self.synthesis(z), self.patch)


@dataclass(frozen=True)
class Conditioning:
    """What a pass follows: one concept, or several by weight."""

    context: Tensor  # c_ref
    tokens: int  # n
    adapter: MergedAdapter | None = None


@dataclass
class Backbone:
    unet: UNet2DConditionModel
    codec: AutoencoderKL | PatchCodec
    text: TextEncoder
    alphas: Tensor  # ᾱ_t, for every training timestep
    predicts_v: bool
    scale: int  # pixels to a latent position, along a side
    frugal: bool = False  # one latent a pass, and nothing kept to be used again

    def __post_init__(self) -> None:
        self.layers = Layers.of(self.unet)
        use_own_kernels(self.layers)

    def economise(self) -> None:
        """Trade time for memory."""
        self.frugal = True
        self.unet.enable_gradient_checkpointing()

    @cached_property
    def dtype(self) -> torch.dtype:
        return self.unet.dtype

    @property
    def device(self) -> torch.device:
        return self.alphas.device

    @property
    def channels(self) -> int:
        """Of a latent."""
        return self.unet.config.in_channels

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
        encoded = self.codec.encode(pixels.to(self.device, self.codec.dtype))
        if isinstance(encoded, Tensor):
            return encoded, torch.zeros_like(encoded)
        posterior, factor = encoded.latent_dist, self.codec.config.scaling_factor
        return factor * posterior.mean.float(), factor * posterior.std.float()

    def decode(self, z: Tensor) -> Tensor:
        if isinstance(self.codec, PatchCodec):
            return self.codec.decode(z)
        return_freed_memory()  # the decoder's few large blocks cannot use the UNet's many gaps
        z = z / self.codec.config.scaling_factor
        vae: AutoencoderKL = self.codec
        return vae.decode(z.to(vae.dtype)).sample.float()

    def noise(
        self,
        z: Tensor,
        t: Tensor,
        context: Tensor,
        rule: Rule | None = None,
        adapter: MergedAdapter | None = None,
    ) -> Tensor:
        """ε(z, t, c), for one timestep or one for each latent."""
        context = context.to(self.dtype).expand(len(z), -1, -1)
        conditions = self.text.conditions(context, (z.size(2) * self.scale, z.size(3) * self.scale))
        with (
            control_attention(self.layers, rule) if rule else nullcontext(),
            adapter.active() if adapter else nullcontext(),
        ):
            out = self.unet(z.to(self.dtype), t, **conditions).sample.float()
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
        # The two passes are alike until a context reaches them. SDXL's pooled text does at once.
        alike = self.unet.config.addition_embed_type is None

        def both(call: AttentionCall) -> Tensor:
            nonlocal alike
            first, second = call.sample(0).plain(), rule(call.sample(1)) if rule else None
            if second is None:
                second = first if alike and not call.is_cross else call.sample(1).plain()
            alike = False
            return torch.cat([first, second])

        e_u, e_c = self.noise(torch.cat([z, z]), t, torch.cat([u, c.context]), both).chunk(2)
        return e_u, e_c

    def gradients(self, loss: Tensor, noise: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The gradients of a loss that depends on `inputs` through the prediction `noise`.

        They cross the UNet scaled by a power of two, since small ones vanish in float16.
        """
        (slope,) = torch.autograd.grad(loss, noise)
        scale = 2 ** (-4 - slope.abs().max().clamp(min=1e-20).log2().ceil())
        return [g.float() / scale for g in torch.autograd.grad(noise, inputs, scale * slope)]

    def require_finite(self, what: str, *tensors: Tensor) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors):
            remedy = "" if self.dtype == torch.float32 else "; try --dtype float32"
            raise NotFiniteError(f"{what} gave values that are not finite{remedy}")
