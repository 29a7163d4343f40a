"""The safety checker that some models come with."""

from contextlib import nullcontext
from functools import partial

import torch
from diffusers.pipelines.stable_diffusion.safety_checker import StableDiffusionSafetyChecker
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import CLIPConfig, CLIPImageProcessorPil

from vct.backbone.loading import loading, weights_of
from vct.backbone.spec import ModelSpec
from vct.backbone.weights import Weights

PART = "safety_checker"


class SafetyChecker:
    """It is large and runs once a picture, so a CPU leaves most of it on disk."""

    def __init__(self, spec: ModelSpec, device: torch.device, dtype: torch.dtype) -> None:
        self.spec, self.device, self.dtype = spec, device, dtype
        with loading(spec.weights(PART)):
            config = spec.config("feature_extractor/preprocessor_config.json")
            self.prepare = CLIPImageProcessorPil.from_dict(config)
            with torch.device("meta"):
                sizes = CLIPConfig.from_dict(spec.config(f"{PART}/config.json"))
                self.network = StableDiffusionSafetyChecker(sizes)
            weights = weights_of(spec, PART, self.network, device, dtype)
            for name, layer in list(self.network.named_modules()):
                if device.type == "cpu" and isinstance(layer, nn.Linear):
                    self.network.set_submodule(name, StreamedLinear(weights, name, layer))
            weights.fill(self.network)

    def flags(self, image: Image.Image) -> bool:
        pixels = self.prepare(image, return_tensors="pt").pixel_values.to(self.device, self.dtype)
        with loading(self.spec.weights(PART)) if pixels.is_cpu else nullcontext():
            _blacked_out, (flagged,) = self.network(clip_input=pixels, images=pixels.clone())
        return flagged


class StreamedLinear(nn.Module):
    """A linear layer that reads its matrix for each use."""

    def __init__(self, weights: Weights, name: str, layer: nn.Linear) -> None:
        super().__init__()
        self.read = partial(weights.read, f"{name}.weight", layer.weight.shape)
        self.bias = layer.bias

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.read(), self.bias)
