"""A small network that sees texture at five scales. It reads grey, so it serves every model."""

from itertools import pairwise

import torch
import xxhash
from torch import Tensor, nn

from vct.backbone.layers import Convolution
from vct.backbone.weights import TensorFile, Weights
from vct.files import BUNDLED

WEIGHTS = BUNDLED / "critic" / "model.safetensors"
PRINTS = WEIGHTS.with_name(
    "prints.safetensors"
)  # a linear probe that tells a print by its features
WIDTHS = (16, 48, 96, 128, 160)


class Critic(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.levels = nn.ModuleList([nn.Sequential(*_convolution(1, WIDTHS[0]))])
        for finer, width in pairwise(WIDTHS):
            halve = nn.AvgPool2d(2, ceil_mode=True)
            self.levels.append(
                nn.Sequential(halve, *_convolution(finer, width), *_convolution(width, width))
            )

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, grey: Tensor) -> list[Tensor]:
        """The features at full size, half size and so on."""
        x, features = grey.to(next(self.parameters()), memory_format=torch.channels_last), []
        for level in self.levels:
            features.append(x := level(x))
        return features


def load_critic(device: torch.device, dtype: torch.dtype) -> Critic:
    with torch.device("meta"):
        critic = Critic()
    precision = torch.float32 if dtype == torch.float16 else dtype  # its moments would overflow
    Weights(TensorFile(WEIGHTS), device, precision).fill(critic)
    return critic


def critic_digest() -> str:
    return xxhash.xxh3_128_hexdigest(WEIGHTS.read_bytes() + PRINTS.read_bytes())


def _convolution(inputs: int, outputs: int) -> tuple[nn.Module, nn.Module]:
    return Convolution(inputs, outputs), nn.ReLU(inplace=True)
