"""VGG-16's features, as style transfer uses them: with average pooling."""

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from vct.backbone.features import for_imagenet

NETWORK = "timm/vgg16.tv_in1k"
STAGES = ((0,), (2, 5), (7, 10), (12, 14, 17), (19, 21, 24))  # the layers up to relu1_1…relu5_1
WIDTHS = (64, 128, 256, 512, 512)


class Vgg:
    def __init__(self, dtype: torch.dtype, stages: int = len(STAGES)) -> None:
        weights = load_file(hf_hub_download(NETWORK, "model.safetensors"))
        self.weights = {n: w.to(dtype) for n, w in weights.items() if n.startswith("features")}
        self.dtype, self.stages = dtype, STAGES[:stages]

    def __call__(self, pixels: Tensor) -> list[Tensor]:
        x = for_imagenet(pixels).to(self.dtype, memory_format=torch.channels_last)
        features = []
        for stage in self.stages:
            for k in stage:
                x = F.avg_pool2d(x, 2) if k == stage[-1] != 0 else x
                weight, bias = (self.weights[f"features.{k}.{part}"] for part in ("weight", "bias"))
                x = F.conv2d(x, weight, bias, padding=1).relu_()
            features.append(x)
        return features
