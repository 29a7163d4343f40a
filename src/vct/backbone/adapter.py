"""A low-rank adapter on the UNet, which is gone again when its `with` block ends."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import Tensor, nn

from vct.backbone.building import BUILDING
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


def switch(
    unet: nn.Module, adapters: Sequence[tuple[dict[str, Tensor], float]]
) -> Callable[[], AbstractContextManager[None]]:
    """A `with` block in which the UNet has these adapters, by weight, at no cost to a pass."""
    merged: dict[nn.Parameter, Tensor] = {}
    with explained("the concept's adapter does not fit this model", *MISFITS):
        for adapter, share in adapters:
            for name in sorted({key.rsplit(".", 2)[0] for key in adapter}):
                weight = unet.get_parameter(f"{name}.weight")
                up, down = (adapter[f"{name}.lora_{x}.weight"].flatten(1).float() for x in "BA")
                if (len(up), *down.shape) != (len(weight), up.size(1), weight[0].numel()):
                    raise ValueError(f"{name} has another shape")
                delta = (up.to(weight.device) @ down.to(weight.device)).view_as(weight)
                merged[weight] = (merged.get(weight, weight.data) + share * delta).to(weight)
    swaps = [(weight, weight.data, changed) for weight, changed in merged.items()]

    @contextmanager
    def adapted() -> Iterator[None]:
        try:
            for weight, _, changed in swaps:
                weight.data = changed
            yield
        finally:
            for weight, plain, _ in swaps:
                weight.data = plain

    return adapted
