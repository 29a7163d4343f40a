"""The safety checker that some models come with."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property, lru_cache
from itertools import count

import torch
from diffusers.pipelines.stable_diffusion.safety_checker import StableDiffusionSafetyChecker
from PIL import Image
from torch import nn
from transformers import CLIPImageProcessorPil

from vct.backbone.devices import BUILDING
from vct.backbone.loading import load_network, loading
from vct.backbone.spec import ModelSpec

LAYERS_A_MAP = 50


class SafetyChecker:
    def __init__(self, spec: ModelSpec, device: torch.device, dtype: torch.dtype) -> None:
        self.spec, self.device, self.dtype = spec, device, dtype
        with loading(folder := spec.folder / "feature_extractor"):
            self.prepare = CLIPImageProcessorPil.from_pretrained(folder)

    def flags(self, image: Image.Image) -> bool:
        pixels = self.prepare(image, return_tensors="pt").pixel_values.to(self.device, self.dtype)
        with self._streamed() if pixels.is_cpu else nullcontext(self._resident) as network:
            _blacked_out, (flagged,) = network(clip_input=pixels, images=pixels.clone())
        return flagged

    @cached_property
    def _resident(self) -> nn.Module:
        return self._load(self.dtype).to(self.device)

    @contextmanager
    def _streamed(self) -> Iterator[nn.Module]:
        """For one pass: each linear layer is read from the mapped file, used and dropped."""
        halved = ".fp16." in self.spec.weights("safety_checker").name
        stored = torch.float16 if halved else torch.float32  # which loads without a copy
        network = self._load(stored)
        names, turns = {layer: name for name, layer in network.named_modules()}, count()
        mapped = lru_cache(1)(lambda _: self._load(stored))  # a new one frees the pages read

        def read(layer: nn.Module, _inputs: object) -> None:
            source = mapped(next(turns) // LAYERS_A_MAP).get_submodule(names[layer])
            with BUILDING:
                layer.load_state_dict(source.to(self.dtype).state_dict(), assign=True)
            source.to("meta")

        def drop(layer: nn.Module, _inputs: object, _output: object) -> None:
            layer.to("meta")

        for layer in network.modules():
            if isinstance(layer, nn.Linear):
                layer.register_forward_pre_hook(read)
                layer.register_forward_hook(drop)
            else:
                for weight in layer.parameters(recurse=False):
                    weight.data = weight.data.to(self.dtype)
        yield network
        mapped.cache_clear()
        network.to("meta")  # its hooks hold it until the next garbage collection

    def _load(self, dtype: torch.dtype) -> nn.Module:
        return load_network(self.spec, "safety_checker", StableDiffusionSafetyChecker, dtype)
