"""A baseline: style transfer by optimising pixels (Gatys, Ecker and Bethge, CVPR 2016)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from training.vgg import Vgg
from vct.imaging.tensors import luma


class Gatys:
    """Gram matrices of VGG-16, by L-BFGS from the content."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.vgg = Vgg(dtype, stages=4)

    def __call__(
        self,
        content: Tensor,
        reference: Tensor,
        passes: int,
        hold: float,
        coarse: float = 0,
        grey: bool = False,
    ) -> Tensor:
        """`hold` weighs the content loss. `coarse` is the share of the time spent at half size."""
        ours, theirs = (luma(x) if grey else x for x in (content, reference))
        start = ours
        if coarse:
            small = F.avg_pool2d(ours, 2)
            cheap = round(4 * coarse * passes)
            change = self._fit(small, small, F.avg_pool2d(theirs, 2), cheap, hold) - small
            start = ours + F.interpolate(change, ours.shape[2:], mode="bicubic")
        return content + self._fit(start, ours, theirs, round((1 - coarse) * passes), hold) - ours

    def _fit(
        self, start: Tensor, content: Tensor, reference: Tensor, passes: int, hold: float
    ) -> Tensor:
        grams, kept = list(map(_gram, self.vgg(reference))), self.vgg(content)[-1].float()

        def loss(change: Tensor) -> Tensor:
            features = self.vgg(start + change)
            style = sum(_misfit(_gram(f), gram) for f, gram in zip(features, grams, strict=True))
            return hold * _misfit(features[-1].float(), kept) + style

        x, best, least = torch.zeros_like(start, requires_grad=True), start, torch.inf
        lbfgs = torch.optim.LBFGS([x], 1, 1, history_size=8, tolerance_grad=0, tolerance_change=0)
        for _ in range(passes):  # with no line search, so the best point counts and not the last
            with torch.enable_grad():
                value = x.numel() * loss(x)
                x.grad = torch.autograd.grad(value, x)[0].contiguous()
            if value < least:
                best, least = start + x.detach(), value.item()
            lbfgs.step(value.detach)
        return best


def _gram(features: Tensor) -> Tensor:
    rows = features.movedim(1, 3).flatten(0, 2)
    return (rows.T @ rows).float() / len(rows)


def _misfit(ours: Tensor, theirs: Tensor) -> Tensor:
    return (ours - theirs).square().mean() / theirs.square().mean()
