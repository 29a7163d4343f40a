"""The first two stages of ResNet-50, by which texture is scored."""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from vct.backbone.weights import TensorFile
from vct.errors import explained

STRIDES = (1, 1, 1), (2, 1, 1, 1)  # of each stage's blocks
USED = "resnet.embedder.", "resnet.encoder.stages.0.", "resnet.encoder.stages.1."


class ResNet:
    """Written on the file's own names, since the library's class takes seconds to import."""

    def __init__(self, file: Path, device: torch.device) -> None:
        with explained(f"cannot load {file}", OSError, ValueError):
            stored = TensorFile(file)
            self.weights = {n: stored[n].to(device) for n in stored if n.startswith(USED)}
        self.device = device

    def __call__(self, pixels: Tensor) -> list[Tensor]:
        """Each stage's output."""
        x = self._convolve(pixels.to(self.device), "resnet.embedder.embedder", 2).relu()
        x, outputs = F.max_pool2d(x, 3, 2, 1), []
        for stage, strides in enumerate(STRIDES):
            for k, stride in enumerate(strides):
                name = f"resnet.encoder.stages.{stage}.layers.{k}"
                y = self._convolve(x, f"{name}.layer.0").relu()
                y = self._convolve(y, f"{name}.layer.1", stride).relu()
                shortcut = self._convolve(x, f"{name}.shortcut", stride) if k == 0 else x
                x = (self._convolve(y, f"{name}.layer.2") + shortcut).relu()
            outputs.append(x)
        return outputs

    def _convolve(self, x: Tensor, name: str, stride: int = 1) -> Tensor:
        """And normalise."""
        weight = self.weights[f"{name}.convolution.weight"]
        parts = "running_mean", "running_var", "weight", "bias"
        mean, variance, scale, shift = (self.weights[f"{name}.normalization.{n}"] for n in parts)
        x = F.conv2d(x, weight, None, stride, weight.size(2) // 2)
        return F.batch_norm(x, mean, variance, scale, shift)
