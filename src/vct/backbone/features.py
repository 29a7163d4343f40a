"""DINOv2-small, whose tokens say which part of what each place in a picture is."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from vct.backbone.weights import TensorFile
from vct.errors import explained
from vct.files import BUNDLED

PROBES = BUNDLED / "lite" / "probes.safetensors"  # linear maps that read its tokens
PATCH, WIDTH, HEADS, LAYERS = 14, 384, 6, 12
MIDDLE = 9  # the layer whose tokens still know fine parts, such as an eye's corner
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def for_imagenet(pixels: Tensor) -> Tensor:
    """From [−1, 1] to the scale that networks trained on ImageNet expect."""
    mean, std = (pixels.new_tensor(x).view(3, 1, 1) for x in (IMAGENET_MEAN, IMAGENET_STD))
    return ((pixels + 1) / 2 - mean) / std


@dataclass(frozen=True)
class Tokens:
    """For each patch, [height, width, …], on the CPU. Tokens have length 1."""

    middle: Tensor
    last: Tensor
    salience: Tensor  # how much the class token attends to it


class Dino:
    """Written on the file's own names, since the library's class takes seconds to import."""

    def __init__(self, file: Path, device: torch.device) -> None:
        with explained(f"cannot load {file}", OSError, ValueError):
            self.weights = {
                name: x.to(device, torch.float32) for name, x in TensorFile(file).items()
            }
            shape = getattr(self.weights.get("embeddings.cls_token"), "shape", None)
            if (
                shape != (1, 1, WIDTH)
                or "encoder.layer.11.layer_scale1.lambda1" not in self.weights
            ):
                raise ValueError("it is not DINOv2-small")
        self.device = device

    def __call__(self, pixels: Tensor) -> Tokens:
        """One picture in [−1, 1], whose sides are multiples of `PATCH`."""
        x, grid = (
            self._embed(pixels.to(self.device)),
            (pixels.size(2) // PATCH, pixels.size(3) // PATCH),
        )
        for k in range(LAYERS):
            x, salience = self._layer(x, f"encoder.layer.{k}")
            if k + 1 == MIDDLE:
                middle = x
        both = (F.normalize(y[0, 1:], dim=1) for y in (middle, self._norm(x, "layernorm")))
        return Tokens(*(y.unflatten(0, grid).cpu() for y in (*both, salience)))

    def after(self, pixels: Tensor, layers: int) -> Tensor:
        """[patches, width]: the patches' tokens as these first layers leave them."""
        x = self._embed(pixels.to(self.device))
        for k in range(layers):
            x, _ = self._layer(x, f"encoder.layer.{k}")
        return x[0, 1:]

    def _embed(self, pixels: Tensor) -> Tensor:
        projection = self._pair("embeddings.patch_embeddings.projection")
        x = F.conv2d(for_imagenet(pixels), *projection, stride=PATCH)
        places = self.weights["embeddings.position_embeddings"]
        side = round((places.size(1) - 1) ** 0.5)
        x += F.interpolate(places[:, 1:].mT.unflatten(2, (side, side)), x.shape[2:], mode="bicubic")
        return torch.cat([self.weights["embeddings.cls_token"] + places[:, :1], x.flatten(2).mT], 1)

    def _layer(self, x: Tensor, name: str) -> tuple[Tensor, Tensor]:
        y = self._norm(x, f"{name}.norm1")
        q, k, v = (
            self._linear(y, f"{name}.attention.attention.{part}")
            .unflatten(2, (HEADS, -1))
            .transpose(1, 2)
            for part in ("query", "key", "value")
        )
        y = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        y = self._linear(y, f"{name}.attention.output.dense")
        x = x + self.weights[f"{name}.layer_scale1.lambda1"] * y
        y = F.gelu(self._linear(self._norm(x, f"{name}.norm2"), f"{name}.mlp.fc1"))
        x = x + self.weights[f"{name}.layer_scale2.lambda1"] * self._linear(y, f"{name}.mlp.fc2")
        return x, (q[0, :, :1] @ k[0, :, 1:].mT / q.size(3) ** 0.5).softmax(2).mean((0, 1))

    def _linear(self, x: Tensor, name: str) -> Tensor:
        return F.linear(x, *self._pair(name))

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return F.layer_norm(x, [WIDTH], *self._pair(name), eps=1e-6)

    def _pair(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
