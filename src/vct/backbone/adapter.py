"""A concept's low-rank adapter, which comes and goes."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vct.errors import explained

MISFITS = AttributeError, KeyError, ValueError
# Convolutions carry brushwork. Queries and keys are left alone, since the content's replace them.
TARGETS = r".*\.(conv1|conv2|conv|to_v|to_out\.0)|conv_in|conv_out"


def initial_adapter(unet: nn.Module, rank: int, seed: int) -> dict[str, Tensor]:
    """An adapter that changes nothing yet, under peft's names and drawn as it does. 0 is none."""
    adapter, rng = {}, torch.Generator().manual_seed(seed)
    for name, layer in unet.named_modules():
        if rank and re.fullmatch(TARGETS, name):
            weight = layer.get_parameter("weight")
            down = (2 * torch.rand(rank, *weight.shape[1:], generator=rng) - 1) / weight[
                0
            ].numel() ** 0.5
            up = torch.zeros(len(weight), rank, *[1] * (weight.ndim - 2))
            adapter[f"{name}.lora_A.weight"] = down.to(weight.device)
            adapter[f"{name}.lora_B.weight"] = up.to(weight.device)
    return adapter


@contextmanager
def attached(unet: nn.Module, adapter: dict[str, Tensor]) -> Iterator[None]:
    """Run the adapter beside its layers, so that gradients reach it."""

    def add(name: str, layer: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        down, up = (adapter[f"{name}.lora_{half}.weight"].to(output) for half in "AB")
        if isinstance(layer, nn.Linear):
            return output + F.linear(F.linear(inputs[0], down), up)
        return output + F.conv2d(F.conv2d(inputs[0], down, None, layer.stride, layer.padding), up)

    with ExitStack() as hooks:
        for name in _layers(adapter):
            hooks.enter_context(unet.get_submodule(name).register_forward_hook(partial(add, name)))
        yield


def _layers(adapter: dict[str, Tensor]) -> list[str]:
    return sorted({key.rsplit(".", 2)[0] for key in adapter})


class MergedAdapter:
    """Adapters by weight, added to copies of the UNet's weights so that a pass costs no more."""

    def __init__(
        self, unet: nn.Module, adapters: Sequence[tuple[dict[str, Tensor], float]]
    ) -> None:
        self.merged: dict[nn.Parameter, Tensor] = {}
        dtype = next(unet.parameters()).dtype  # some weights are kept narrower than they run
        with explained("the concept's adapter does not fit this model", *MISFITS):
            for adapter, share in adapters:
                for name in _layers(adapter):
                    weight = unet.get_parameter(f"{name}.weight")
                    up, down = (adapter[f"{name}.lora_{x}.weight"].flatten(1).float() for x in "BA")
                    if (len(up), *down.shape) != (len(weight), up.size(1), weight[0].numel()):
                        raise ValueError(f"{name} has another shape")
                    delta = (up.to(weight.device) @ down.to(weight.device)).view_as(weight)
                    so_far = self.merged.get(weight, weight.data)
                    self.merged[weight] = (so_far + share * delta).to(dtype)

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
