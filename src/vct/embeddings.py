"""Concepts in other programs' formats: textual-inversion embeddings, and kohya's LoRAs."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import safetensors.torch
import torch
from torch import Tensor

from vct.layer_names import original_names

if TYPE_CHECKING:
    from vct.concept import Concept

TWINS = ("clip_l", "clip_g")  # SDXL's two encoders


def to_tensors(vectors: Tensor, widths: Sequence[int], name: str) -> dict[str, Tensor]:
    """The key, which diffusers takes as the token, is `<name>`; SDXL's keys are fixed."""
    if len(widths) < 2:
        return {f"<{name}>": vectors.contiguous()}
    return {key: x.clone() for key, x in zip(TWINS, vectors.split(list(widths), 1), strict=True)}


def from_tensors(tensors: Any) -> tuple[Tensor, tuple[int, ...]]:
    """The vectors, [tokens, width], and each encoder's part of that width. Raises ValueError."""
    if isinstance(tensors, Mapping) and "string_to_param" in tensors:  # A1111
        tensors = tensors["string_to_param"]
        tensors = tensors._parameters if isinstance(tensors, torch.nn.Module) else tensors
    if not isinstance(tensors, Mapping):
        raise ValueError("it holds no embedding")
    parts = [tensors[key] for key in TWINS] if set(tensors) == set(TWINS) else [*tensors.values()]
    if len(parts) == 1 and isinstance(parts[0], Mapping):  # A1111, for SDXL
        return from_tensors(parts[0])
    if len(parts) != 1 and set(tensors) != set(TWINS):
        raise ValueError(f"it holds {len(parts)} tensors, where an embedding has one")
    if not all(isinstance(part, Tensor) for part in parts):
        raise ValueError("it holds no embedding")
    parts = [torch.atleast_2d(part.detach()).float() for part in parts]
    for part in parts:
        if part.ndim != 2 or not part.numel() or len(part) != len(parts[0]):
            raise ValueError(f"its tensor has the shape {list(part.shape)}, not [tokens, width]")
    return torch.cat(parts, 1), tuple(part.size(1) for part in parts)


def exported(concept: "Concept", name: str) -> dict[str, bytes]:
    """The contents of each file, by its name: an embedding, and a LoRA if there is an adapter."""
    files = {name: to_tensors(concept.vectors, concept.widths, name)}
    lora, layers = {}, {key.rsplit(".", 2)[0] for key in concept.adapter}
    renamed = original_names(layers) if len(concept.widths) > 1 else {}  # as SDXL's trainers do
    for key, weight in concept.adapter.items():  # peft's names become kohya's
        layer, half, _ = key.rsplit(".", 2)
        stem = "lora_unet_" + renamed.get(layer, layer).replace(".", "_")
        lora[f"{stem}.lora_{'down' if half == 'lora_A' else 'up'}.weight"] = weight
        if half == "lora_A":
            lora[f"{stem}.alpha"] = torch.tensor(float(len(weight)))  # the rank: a scale of 1
    if lora:
        files[f"{name}-lora"] = lora
    return {
        f"{stem}.safetensors": safetensors.torch.save(tensors, {"format": "pt"})
        for stem, tensors in files.items()
    }
