"""Muon for a network's inner matrices and kernels, AdamW for the rest."""

from typing import Any

import torch
from torch import Tensor, nn

from vct.backbone.devices import fastest_dtype

MOMENTUM, DECAY = 0.95, 0.03


class Muon(torch.optim.Optimizer):
    """Jordan et al.'s, in steps as long as AdamW's. PyTorch's insists on bfloat16, however slow."""

    def __init__(self, kernels: list[nn.Parameter]) -> None:
        super().__init__(kernels, {"lr": 0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for kernel in group["params"]:
            mean = self.state[kernel].setdefault("mean", torch.zeros_like(kernel))
            slope = kernel.grad.lerp(mean.lerp_(kernel.grad, 1 - MOMENTUM), MOMENTUM).flatten(1)
            rate = 0.2 * max(slope.shape) ** 0.5 * group["lr"]
            kernel *= 1 - DECAY * group["lr"]
            kernel -= rate * _orthogonal(slope).view(kernel.shape).to(kernel)


def _orthogonal(matrix: Tensor) -> Tensor:
    """Roughly, by five of Newton and Schulz's steps."""
    if matrix.size(0) > matrix.size(1):
        return _orthogonal(matrix.T).T.contiguous()
    x = matrix / (matrix.norm() + 1e-7)
    x = x if fastest_dtype(x.device) == "float32" else x.bfloat16()
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x


class Optimiser:
    def __init__(self, model: nn.Module, kernels: list[nn.Parameter]) -> None:
        inner = set(kernels)
        rest = [p for p in model.parameters() if p.requires_grad and p not in inner]
        self.parts = [
            Muon(kernels),
            torch.optim.AdamW(rest, betas=(0.9, 0.99), weight_decay=0, fused=True),
        ]

    def step(self, rate: float, step: int, steps: int) -> None:
        """Warm up, hold, and fall over the last 40%: until then, a resumed run may add steps."""
        for part in self.parts:
            part.param_groups[0]["lr"] = rate * min(
                step / 60, 1, (steps + 1 - step) / (0.4 * steps)
            )
            part.step()
