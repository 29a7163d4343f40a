"""A diffusers pipeline that a program already holds, as a model.

Its weights are copied, so neither side ever sees what the other does to them.
"""

import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import xxhash
from torch import Tensor

from vct.backbone.spec import INDEX, SCHEDULE, ModelSpec
from vct.backbone.text import Speller
from vct.errors import VctError


@dataclass(frozen=True)
class Snapshot(ModelSpec):
    configs: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)  # by file name
    states: dict[str, dict[str, Tensor]] = field(default_factory=dict, repr=False)  # by part
    spellers: dict[str, Speller] = field(default_factory=dict, repr=False)

    def has(self, file: str) -> bool:
        return file in self.configs

    def config(self, file: str) -> dict[str, Any]:
        return copy.deepcopy(self.configs[file])

    def weights(self, part: str) -> Path:
        return self.folder / part  # for messages only

    def tensors(self, part: str) -> Mapping[str, Tensor]:
        return self.states[part]

    def speller(self, part: str) -> Speller:
        return self.spellers[part]

    def digest_weights(self, state: xxhash.xxh3_128) -> None:
        for part in ("unet", "vae", *self.encoders):
            for name, tensor in sorted(self.states[part].items()):
                state.update(name.encode() + tensor.flatten().view(torch.uint8).numpy().tobytes())


def take_snapshot(
    pipeline: Any, loras: tuple[tuple[Path, float], ...], safety_checker: bool
) -> Snapshot:
    if not hasattr(pipeline, "components"):
        kind = type(pipeline).__name__
        raise VctError(f"a model is a name, a path or a diffusers pipeline, not {kind}")
    parts = {
        name: getattr(p, "_orig_mod", p) for name, p in pipeline.components.items()
    }  # compiled
    parts = {name: part for name, part in parts.items() if part is not None}
    index = {name: [None, type(part).__name__] for name, part in parts.items()}
    configs = {INDEX: _plain(pipeline.config) | index | {"_class_name": type(pipeline).__name__}}
    for name, part in parts.items():
        if name == "scheduler":
            configs[SCHEDULE] = _plain(part.config)
        elif name == "feature_extractor":
            configs[f"{name}/preprocessor_config.json"] = part.to_dict()
        elif hasattr(part, "config"):
            configs[f"{name}/config.json"] = _plain(part.config)
    name = Path(pipeline.name_or_path or "pipeline").name
    spec = Snapshot(name, Path(name), loras=loras, checks_safety=safety_checker, configs=configs)
    spec.check_kind()
    spec.states.update({part: _weights(parts[part], part) for part in spec.networks})
    spec.spellers.update({n: Speller.of(p) for n, p in parts.items() if "tokenizer" in n})
    return spec


def _plain(config: Any) -> dict[str, Any]:
    """As its file would have it, without the library's notes on where it came from."""
    values = config if isinstance(config, Mapping) else config.to_dict()
    kept = {name: value for name, value in values.items() if not name.startswith("_")}
    return json.loads(json.dumps(kept, default=lambda array: array.tolist()))


def _weights(network: torch.nn.Module, part: str) -> dict[str, Tensor]:
    """On the CPU, with any LoRAs that are active in it merged."""
    if any(weight.is_meta for weight in network.parameters()):
        raise VctError(f"the pipeline's {part} is offloaded; load it before enabling offloading")
    state = network.state_dict()
    for name, layer in network.named_modules():
        if hasattr(layer, "base_layer") and not layer.disable_adapters:
            merged = copy.deepcopy(layer)
            merged.merge()
            state |= {
                f"{name}.base_layer.{n}": x for n, x in merged.base_layer.state_dict().items()
            }
    return {
        name.replace(".base_layer.", "."): tensor.to(
            "cpu", memory_format=torch.contiguous_format, copy=True
        )
        for name, tensor in state.items()
        if ".lora_" not in name
    }
