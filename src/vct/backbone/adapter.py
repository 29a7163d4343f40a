"""Low-rank adapters: a concept's own, which comes and goes, and a user's LoRAs, which stay."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import diffusers
import safetensors.torch
import torch
from torch import Tensor, nn

from vct.backbone.devices import BUILDING
from vct.errors import explained

NAME = "concept"
MISFITS = AttributeError, KeyError, ValueError
# Convolutions carry brushwork. Queries and keys are left alone, since the content's replace them.
TARGETS = r".*\.(conv1|conv2|conv|to_v|to_out\.0)|conv_in|conv_out"


@contextmanager
def fresh_adapter(unet: nn.Module, rank: int, seed: int) -> Iterator[dict[str, nn.Parameter]]:
    """Install an adapter that changes nothing yet, and yield its weights. Rank 0 is none."""
    if not rank:
        yield {}
        return
    from peft import LoraConfig, LoraModel  # slow to import, and often not needed

    config = LoraConfig(r=rank, lora_alpha=rank, target_modules=TARGETS)
    with BUILDING, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        tuner = LoraModel(unet, config, NAME)
    try:
        yield {n.replace(f".{NAME}.", "."): p for n, p in unet.named_parameters() if "lora_" in n}
    finally:
        tuner.unload()


class MergedAdapter:
    """Adapters by weight, added to copies of the UNet's weights so that a pass costs no more."""

    def __init__(
        self, unet: nn.Module, adapters: Sequence[tuple[dict[str, Tensor], float]]
    ) -> None:
        self.merged: dict[nn.Parameter, Tensor] = {}
        with explained("the concept's adapter does not fit this model", *MISFITS):
            for adapter, share in adapters:
                for name in sorted({key.rsplit(".", 2)[0] for key in adapter}):
                    weight = unet.get_parameter(f"{name}.weight")
                    up, down = (adapter[f"{name}.lora_{x}.weight"].flatten(1).float() for x in "BA")
                    if (len(up), *down.shape) != (len(weight), up.size(1), weight[0].numel()):
                        raise ValueError(f"{name} has another shape")
                    delta = (up.to(weight.device) @ down.to(weight.device)).view_as(weight)
                    so_far = self.merged.get(weight, weight.data)
                    self.merged[weight] = (so_far + share * delta).to(weight)

    @contextmanager
    def active(self) -> Iterator[None]:
        originals = {weight: weight.data for weight in self.merged}
        try:
            for weight, changed in self.merged.items():
                weight.data = changed
            yield
        finally:
            for weight, original in originals.items():
                weight.data = original


def fuse_loras(loras: Sequence[tuple[Path, float]], unet: Any, clips: dict[str, Any]) -> None:
    """The stock pipelines know the many ways in which such files name their layers."""
    if not loras:
        return
    parts = {"unet": unet, **clips, "vae": None, "tokenizer": None, "scheduler": None}
    if len(clips) > 1:
        pipeline = diffusers.StableDiffusionXLPipeline(**parts, tokenizer_2=None)
    else:
        absent = {"safety_checker": None, "feature_extractor": None}
        pipeline = diffusers.StableDiffusionPipeline(
            **parts, **absent, requires_safety_checker=False
        )
    for path, share in loras:
        with explained(f"the LoRA {path} does not fit this model", Exception):
            pipeline.load_lora_weights(safetensors.torch.load_file(path))
            if not pipeline.get_list_adapters():
                raise ValueError("it names none of its layers")
            pipeline.fuse_lora(lora_scale=share, safe_fusing=True)
            pipeline.unload_lora_weights()
    for network in (unet, *clips.values()):
        network.requires_grad_(False)
