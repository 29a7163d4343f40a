"""A user's LoRAs, merged into the weights: kohya's, LyCORIS's, peft's and diffusers' files."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vct.errors import explained
from vct.files import open_tensors
from vct.layer_names import original_names

# A tensor's name is its layer's, and then one of these endings, which says what it is.
ROLES = {
    "down": r"(lora_down|lora_A(\.\w+)?|(lora|lora_linear_layer)\.down)\.weight",
    "up": r"(lora_up|lora_B(\.\w+)?|(lora|lora_linear_layer)\.up)\.weight",
    "up_bias": r"lora_B(\.\w+)?\.bias",
    "mid": r"lora_mid\.weight",
    "magnitude": r"lora_magnitude_vector(\.\w+)*",
    "": r"alpha|dora_scale|diff|diff_b|hada_\w+|lokr_\w+",  # each is its own role
}
NETWORKS = {  # how a layer's name starts, with underscores for dots
    "text_encoder_2": r"(lora_te2|text_encoder_2)_",
    "text_encoder": r"(lora_te1?|text_encoder)_|(?=text_model_)",
    "unet": r"(lora_unet_|unet_|lycoris_)?",
}
RENAMED = (  # from diffusers' attention processors, and from wrappers that we lack
    (r"^base_model_model_|processor_", ""),
    (r"(?<=self_attn_)to_(q|k|v|out)$", r"\1_proj"),
    (r"to_out$", "to_out_0"),
)
Factors = dict[str, Tensor]  # of one layer, by role


def merge_loras(
    loras: Sequence[tuple[Path, float]],
    unet: nn.Module,
    clips: Mapping[str, nn.Module],
    dtype: torch.dtype,
) -> None:
    for path, share in loras:
        with explained(f"the LoRA {path} does not fit this model", Exception):
            layers, (changes, options) = _layers(unet, clips), _read(path)
            if not changes:
                raise ValueError("it names none of its layers")
            for name, factors in changes.items():
                part, plain = _place(name)
                if (part, plain) not in layers:
                    raise ValueError(f"the model has no layer {name}")
                dotted, layer = layers[part, plain]
                _merge(layer, factors, _scale(factors, dotted, options[part]), share, dtype)


def _layers(
    unet: nn.Module, clips: Mapping[str, nn.Module]
) -> dict[tuple[str, str], tuple[str, nn.Module]]:
    """By network and by each name with underscores: the layer's own name, and the layer."""
    layers = {}
    for part, network in {"unet": unet, **clips}.items():
        own = {n.removesuffix(".weight") for n, _ in network.named_parameters() if "weight" in n}
        names = [*zip(own, own, strict=True), *original_names(own).items()]
        for name, alias in names:
            layers[part, alias.replace(".", "_")] = name, network.get_submodule(name)
    return layers


def _read(path: Path) -> tuple[dict[str, Factors], dict[str, dict[str, Any]]]:
    """Each layer's factors; and each network's peft options, from the header or from beside it."""
    changes: dict[str, Factors] = defaultdict(dict)
    with open_tensors(path) as file:
        header, keys = file.metadata() or {}, file.keys()
        for key in keys:
            name, role = _split(key)
            changes[name][role] = file.get_tensor(key).float()
    _, *beside = lora_files(path)
    stated = json.loads(
        beside[0].read_bytes() if beside else header.get("lora_adapter_metadata", "{}")
    )
    options = {
        part: {name.removeprefix(f"{part}."): value for name, value in stated.items()}
        for part in NETWORKS
    }
    return changes, options


def lora_files(path: Path) -> list[Path]:
    """With peft's options, if they lie beside it."""
    beside = path.with_name("adapter_config.json")
    return [path, beside] if path.stem == "adapter_model" and beside.is_file() else [path]


def _split(key: str) -> tuple[str, str]:
    plain = re.sub(r"_lora\.(?=down|up)", ".lora.", key)
    for role, ending in ROLES.items():
        if found := re.fullmatch(rf"(.+?)\.({ending})", plain):
            return re.sub(r"[._]lora(_linear_layer)?$", "", found[1]), role or found[2]
    raise ValueError(f"its tensor {key} is of no kind that vct knows")


def _place(name: str) -> tuple[str, str]:
    name = name.replace(".", "_")
    for pattern, replacement in RENAMED:
        name = re.sub(pattern, replacement, name)
    part, start = next((p, m) for p, start in NETWORKS.items() if (m := re.match(start, name)))
    return part, name[start.end() :].removeprefix("text_model_")


def _scale(factors: Factors, name: str, options: Mapping[str, Any]) -> float:
    """alpha over the rank."""
    ranked = [factors[x] for x in ("down", "hada_w1_b", "lokr_w2_b", "lokr_w1_b") if x in factors]
    if not ranked:
        return 1
    rank = len(ranked[0])
    own = [
        alpha
        for pattern, alpha in (options.get("alpha_pattern") or {}).items()
        for full in (name, f"text_model.{name}")
        if re.fullmatch(rf"(.*\.)?({pattern})", full)
    ]
    alpha = factors.get("alpha", own[0] if own else options.get("lora_alpha", rank))
    return float(alpha) / (rank**0.5 if options.get("use_rslora") else rank)


def _merge(layer: Any, factors: Factors, scale: float, share: float, dtype: torch.dtype) -> None:
    weight, change = layer.weight.float().cpu(), _change(factors)
    if change is not None:
        if len(change) != len(weight) or change.numel() != weight.numel():
            raise ValueError("its layers have other shapes")
        changed = weight + scale * change.reshape(weight.shape)
        lengths = factors.get("magnitude", factors.get("dora_scale"))
        if lengths is not None:  # DoRA sets each row's, or in LyCORIS perhaps each column's
            axis = 1 if "dora_scale" in factors and len(lengths) < len(weight) else 0
            others = [k for k in range(weight.ndim) if k != axis]
            own = torch.linalg.vector_norm(changed, dim=others, keepdim=True)
            changed *= lengths.reshape(own.shape) / own
        _set(layer.weight, weight.lerp(changed, share), dtype)
    for role, factor in (("diff_b", 1), ("up_bias", scale)):
        if role in factors:
            _set(layer.bias, layer.bias.cpu() + share * factor * factors[role], dtype)


def _set(parameter: Tensor, values: Tensor, dtype: torch.dtype) -> None:
    if not values.isfinite().all():
        raise ValueError("it has values that are not finite")
    parameter.data = torch.empty_like(parameter, dtype=dtype).copy_(values)


def _change(f: Factors) -> Tensor | None:
    """To a weight, before scaling, and with its numbers in order but perhaps in another shape."""

    def lycoris(stem: str, core: str) -> Tensor:
        if stem in f:
            return f[stem]
        up = f[f"{stem}_a"].T if core in f else f[f"{stem}_a"]
        return _product(up, f.get(core), f[f"{stem}_b"])

    if "up" in f:
        return _product(f["up"], f.get("mid"), f["down"])
    if "hada_w1_a" in f:
        return lycoris("hada_w1", "hada_t1") * lycoris("hada_w2", "hada_t2")
    if any(role.startswith("lokr") for role in f):
        return torch.kron(
            lycoris("lokr_w1", ""), lycoris("lokr_w2", "lokr_t2").flatten(1).contiguous()
        )
    if unpaired := f.keys() - {"diff", "diff_b"}:
        raise ValueError(f"a layer has its {min(unpaired)} and lacks the rest")
    return f.get("diff")


def _product(up: Tensor, core: Tensor | None, down: Tensor) -> Tensor:
    """With a `core`, which holds a convolution's taps, it is Tucker's."""
    if core is None:
        return up.flatten(1) @ down.flatten(1)
    return torch.einsum("or,rshw,si->oihw", up.flatten(1), core, down.flatten(1))
