"""Layers with PyTorch's output, by routines that are chosen for what the device does well."""

from functools import cache
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vct.backbone import winograd

FEWEST_CHANNELS = 64  # with fewer, Winograd's method costs more than it saves
FEWEST_PRODUCTS = 2**23  # for each tap, likewise
FEW_POSITIONS = 64  # up to here, transforming the filters is most of its time
WIDENED_AT_ONCE = 2**22  # numbers
FEW_ROWS = 256  # up to here, packing a weight is much of a product's time
WIDE = 768  # channels
QUICK_TO_TRANSPOSE = 2**16  # numbers
ROWS_AT_ONCE = 2**12  # what a CPU's cache holds


class Convolution(nn.Conv2d):
    """Padded to keep its size. A weight that Winograd's method reads may stay in half precision."""

    bias: Tensor

    def __init__(self, inputs: int, outputs: int, side: int = 3, stride: int = 1) -> None:
        super().__init__(inputs, outputs, side, stride, side // 2)
        self.suits_winograd = (side, stride) == (3, 1) and min(inputs, outputs) >= FEWEST_CHANNELS

    @property
    def widens(self) -> bool:
        return self.suits_winograd

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.requires_grad or not suits_products(x.device, x.dtype):
            return super().forward(x)
        if self.kernel_size == (1, 1):
            return linear(x.movedim(1, 3), self.weight.flatten(1), self.bias).movedim(3, 1)
        if not self.suits_winograd or x.numel() * self.out_channels < FEWEST_PRODUCTS:
            return F.conv2d(x, self.weight.float(), self.bias, self.stride, self.padding)
        if x[:, 0].numel() > FEW_POSITIONS:
            return winograd.convolve(x, self.weight, self.bias)
        return _convolve_unfolded(x, self.weight, self.bias)


def _convolve_unfolded(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """As a linear layer on each position's 3×3 neighbours, with a part of the weight at a time."""
    rows, count = F.unfold(x, 3, padding=1).mT, WIDENED_AT_ONCE // len(weight)
    parts = zip(rows.split(count, 2), weight.flatten(1).split(count, 1), strict=True)
    y = sum((linear(inputs, part, None) for inputs, part in parts), bias)
    return y.unflatten(1, x.shape[2:]).movedim(3, 1)


@cache
def suits_products(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether convolutions are quickest there as matrix products."""
    return device.type == "cpu" and dtype == torch.float32 and torch.backends.mkldnn.is_available()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """For few rows it multiplies the transposes, which spares MKL its copy of the weight.

    The result then lies transposed in memory.
    """
    if not suits_products(x.device, x.dtype):
        return F.linear(x, weight, bias)
    if weight.dtype != x.dtype:
        return _Widened.apply(x, weight, bias)
    if x.shape[:-1].numel() > min(FEW_ROWS, len(weight)):
        return F.linear(x, weight, bias)
    columns = x.flatten(0, -2).T
    y = weight @ columns if bias is None else torch.addmm(bias[:, None], weight, columns)
    return y.T.unflatten(0, x.shape[:-1])


class _Widened(torch.autograd.Function):
    """Autograd would keep every widened weight for the backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(weight)
        return linear(x, weight.float(), bias).detach()

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor, None, None]:
        return linear(slopes[0], ctx.saved_tensors[0].float().T, None), None, None


class Linear(nn.Linear):
    """Wide layers see few rows, so their weights may stay in half precision at little cost."""

    @property
    def widens(self) -> bool:
        return min(self.in_features, self.out_features) >= WIDE

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class GroupNorm(nn.GroupNorm):
    """With channels last, PyTorch's kernel on a CPU loses up to three of float32's digits."""

    def forward(self, x: Tensor) -> Tensor:
        if not suits_products(x.device, x.dtype):
            return super().forward(x)
        if x.numel() <= QUICK_TO_TRANSPOSE:
            return super().forward(x.contiguous())
        rows = x.movedim(1, -1).flatten(1, -2)
        centred = rows - self._by_group(rows.mean(1))
        squares = [part.square().sum(1) for part in centred.split(ROWS_AT_ONCE, 1)]
        variance = self._by_group(torch.stack(squares).sum(0) / rows.size(1))
        scale = self.weight * (variance + self.eps).rsqrt()
        y = torch.addcmul(
            self.bias, centred, scale, out=None if torch.is_grad_enabled() else centred
        )
        return y.unflatten(1, x.shape[2:]).movedim(-1, 1)

    def _by_group(self, means: Tensor) -> Tensor:
        """From each channel's mean to its group's, as [batch, 1, channels]."""
        groups = means.view(len(means), 1, self.num_groups, -1)
        return groups.mean(3, keepdim=True).expand_as(groups).flatten(2)


class Doubling(nn.Module):
    """Doubling and then convolving, as one transposed convolution with 4 products for every 9."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, x: Tensor) -> Tensor:
        """Taps that would fall on copies of one position are summed beforehand."""
        taps = F.avg_pool2d(self.conv.weight.float(), 2, stride=1, padding=1, divisor_override=1)
        kernel = taps.flip(2, 3).transpose(0, 1).to(x)
        return F.conv_transpose2d(x, kernel, self.conv.bias, stride=2, padding=1)


def streamline(vae: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """Put our layers into one of diffusers' VAEs, before it has weights."""
    for name, layer in list(vae.named_modules()):
        if isinstance(layer, nn.SiLU):
            layer.inplace = True  # each follows a norm, whose output nothing else reads
        if isinstance(layer, nn.Conv2d) and layer.stride == (1, 1):
            ours = Convolution(layer.in_channels, layer.out_channels, layer.kernel_size[0])
            vae.set_submodule(name, ours)
        if isinstance(layer, nn.GroupNorm):
            vae.set_submodule(name, GroupNorm(layer.num_groups, layer.num_channels, layer.eps))
    for name, layer in list(vae.named_modules()):
        if name.endswith("upsamplers.0") and not suits_products(device, dtype):
            vae.set_submodule(name, Doubling(cast(nn.Conv2d, layer.conv)))
