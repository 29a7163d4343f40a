"""From pixels to latents and back, in float32 on both sides."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vct.backbone.memory import return_freed_memory


class PatchCodec(nn.Module):
    """A linear stand-in for a VAE, for models too small to afford one.

    It projects square patches on a few components; decoding also reads a patch's neighbours.
    """

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.config, self.patch, channels = config, config["patch_size"], config["latent_channels"]
        self.analysis = nn.Conv2d(3, channels, self.patch, stride=self.patch)
        self.synthesis = nn.Conv2d(
            channels, 3 * self.patch**2, 3, padding=1, padding_mode="replicate"
        )

    def encode(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the standard deviation of the latents' posterior."""
        z = self.analysis(pixels).contiguous()
        return z, torch.zeros_like(z)

    def decode(self, z: Tensor) -> Tensor:
        return F.pixel_shuffle(self.synthesis(z), self.patch)


class VaeCodec(nn.Module):
    """One of diffusers' VAEs."""

    def __init__(self, vae: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.vae, self.dtype, self.factor = vae, dtype, vae.config.scaling_factor

    def encode(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        posterior = self.vae.encode(pixels.to(self.dtype)).latent_dist
        mean, std = (self.factor * x.float().contiguous() for x in (posterior.mean, posterior.std))
        return mean, std

    def decode(self, z: Tensor) -> Tensor:
        return_freed_memory()  # the decoder's few large blocks cannot use the UNet's many gaps
        return self.vae.decode((z / self.factor).to(self.dtype)).sample.float()
