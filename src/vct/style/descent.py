"""L-BFGS for a few costly steps: no line search, and no pass wasted at either end."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

LAST_STRIDE = 0.03  # nothing checks the last step, so a longer one is left out
HISTORY = 20


def descend(
    loss: Callable[[Tensor], Tensor],
    like: Tensor,
    steps: int,
    first: float,
    stride: float = torch.inf,
) -> Iterator[Tensor]:
    """From 0, at one pass a step. It yields points that gain, and a last step from the best.

    A step's root mean square is `first` until some curvature is known, and never above `stride`.
    """
    x, least = torch.zeros_like(like), torch.inf
    history: list[tuple[Tensor, Tensor]] = []  # each step, and how the slope changed over it
    step = before = x.flatten()
    for _ in range(steps):
        with torch.enable_grad():
            value = x.numel() * loss(point := x.detach().requires_grad_())
            slope = torch.autograd.grad(value, point)[0].flatten()
        if has_gained := value < least:
            least = value.item()
            yield x
        if step @ (slope - before) > 1e-10:
            history = [*history[1 - HISTORY :], (step, slope - before)]
        step, before = -_by_inverse_hessian(slope, history), slope
        length = step.square().mean().sqrt().item()
        if not 0 < length < torch.inf:
            return
        step *= min(length if history else first, stride) / length
        x = x + step.view_as(x)
    if steps and has_gained and length <= LAST_STRIDE:
        yield x


def _by_inverse_hessian(slope: Tensor, history: list[tuple[Tensor, Tensor]]) -> Tensor:
    """Nocedal's two loops."""
    q, alphas = slope.clone(), []
    for s, y in reversed(history):
        alphas.append((s @ q) / (s @ y))
        q.addcmul_(y, alphas[-1], value=-1)
    if history:
        s, y = history[-1]
        q *= (s @ y) / (y @ y)
    for s, y in history:
        q.addcmul_(s, alphas.pop() - (y @ q) / (s @ y))
    return q
