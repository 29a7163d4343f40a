"""The DDIM schedule and step. z is a latent, e its noise, and a and b are values of ᾱ."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Schedule:
    t: Tensor  # the timesteps t_0…t_{T−1}, noisiest first
    a: Tensor  # a_0…a_T: their ᾱ, and then the clean end's

    @classmethod
    def of(cls, alphas: Tensor, steps: int, depth: float = 1) -> "Schedule":
        """Even steps over the share `depth` of the training schedule, from its clean end."""
        stride = max(int(depth * len(alphas)) // steps, 1)
        t = 1 + stride * torch.arange(steps - 1, -1, -1, device=alphas.device)
        return cls(t, torch.cat([alphas[t], alphas[:1]]))

    @property
    def steps(self) -> int:
        """T"""
        return len(self.t)


def steps_in(share: float, steps: int) -> int:
    return math.floor(share * steps + 1e-9)  # 0.58 · 50 is 28.999…


def noised(z: Tensor, e: Tensor, a: Tensor) -> Tensor:
    return a.sqrt() * z + (1 - a).sqrt() * e


def clean(z: Tensor, e: Tensor, a: Tensor) -> Tensor:
    return (z - (1 - a).sqrt() * e) / a.sqrt()


def noise_in(z: Tensor, x: Tensor, a: Tensor) -> Tensor:
    """The noise that z holds if x is its clean latent."""
    return (z - a.sqrt() * x) / (1 - a).sqrt()


def move(z: Tensor, e: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """One step from noise level a to b, in either direction."""
    return noised(clean(z, e, a), e, b)


def guided(base: Tensor, toward: Tensor, w: float) -> Tensor:
    """base + w·(toward − base). With w = 1, nothing of base is left, not even in rounding."""
    return base.lerp(toward, w)
