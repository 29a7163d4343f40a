"""Loading a model's parts, straight into their precision."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import diffusers
import safetensors.torch
import torch
import transformers

from vct.backbone.adapter import fuse_loras
from vct.backbone.devices import BUILDING
from vct.backbone.kernels import streamline
from vct.backbone.model import Backbone, PatchCodec
from vct.backbone.spec import ModelSpec
from vct.backbone.text import TextEncoder, TwinEncoder
from vct.errors import explained
from vct.files import open_tensors


def load_backbone(spec: ModelSpec, device: torch.device, dtype: torch.dtype) -> Backbone:
    if spec.class_name("vae") == "PatchCodec":
        codec = load_network(spec, "vae", PatchCodec, torch.float32)
    else:  # many VAEs overflow in float16, on white backgrounds for one
        precision = torch.float32 if dtype == torch.float16 else dtype
        codec = load_network(spec, "vae", diffusers.AutoencoderKL, precision)
        with BUILDING:
            streamline(codec.decoder)
    unet = load_network(spec, "unet", diffusers.UNet2DConditionModel, dtype)
    clips = {
        part: load_network(spec, part, getattr(transformers, str(spec.class_name(part))), dtype)
        for part in spec.encoders
    }
    with BUILDING:
        fuse_loras(spec.loras, unet, clips)
    first, *second = (
        TextEncoder(load_tokenizer(spec, part), clip.to(device)) for part, clip in clips.items()
    )
    with loading(spec.folder / "scheduler"):
        schedule = diffusers.DDIMScheduler.from_config(spec.schedule)
    return Backbone(
        unet=unet.to(device, memory_format=_order(dtype)),
        codec=codec.to(device, memory_format=_order(dtype)),
        text=TwinEncoder(first, second[0], spec.empty_is_zero) if second else first,
        alphas=schedule.alphas_cumprod.clamp(min=2**-24).to(device),  # some schedules end at 0
        predicts_v=schedule.config.prediction_type == "v_prediction",
        scale=spec.scale,
    )


def _order(dtype: torch.dtype) -> torch.memory_format:
    """Channels-last convolves faster, but its group norm is less exact than float32 should be."""
    return torch.contiguous_format if dtype == torch.float32 else torch.channels_last


def load_tokenizer(spec: ModelSpec, encoder: str = "text_encoder") -> transformers.CLIPTokenizer:
    folder = spec.folder / encoder.replace("text_encoder", "tokenizer")
    with loading(folder):
        tokenizer = transformers.CLIPTokenizer.from_pretrained(folder)
        if len(tokenizer) < 256:  # without its files, the library makes up an empty one
            raise ValueError("it has no vocabulary")
        return tokenizer


def load_network(spec: ModelSpec, part: str, kind: Any, dtype: torch.dtype) -> Any:
    weights = spec.weights(part)
    with BUILDING, loading(weights):
        if spec.checkpoint or (part == "unet" and weights.suffix == ".safetensors"):
            read = _from_checkpoint if spec.checkpoint else _tensor_by_tensor
            network = read(spec, part, kind, dtype)
            missing = [name for name, weight in network.named_parameters() if weight.is_meta]
        else:
            network, report = kind.from_pretrained(
                weights.parent,
                variant="fp16" if ".fp16." in weights.name else None,
                use_safetensors=weights.suffix == ".safetensors",
                dtype=dtype,
                output_loading_info=True,
            )
            missing = report["missing_keys"]
        if missing:  # the libraries would fill these with random numbers
            raise ValueError(f"it lacks the tensor {min(missing)}")
        return network.eval().requires_grad_(False)


def _tensor_by_tensor(spec: ModelSpec, part: str, kind: Any, dtype: Any) -> Any:
    """The library's loader holds the whole file beside the whole network."""
    with torch.device("meta"):
        network = kind.from_config(spec.config(f"{part}/config.json"))
    with open_tensors(path := spec.weights(part)) as file:
        names, tensors = file.keys(), {}
    for first in range(0, len(names), 16):
        with open_tensors(path) as file:  # closing it gives back the pages that were read
            for name in names[first : first + 16]:
                tensor = file.get_tensor(name)
                order = _order(dtype) if tensor.ndim == 4 else torch.contiguous_format
                tensors[name] = tensor.to(dtype, memory_format=order, copy=True)
    network.load_state_dict(tensors, strict=False, assign=True)
    return network


def _from_checkpoint(spec: ModelSpec, part: str, kind: Any, dtype: Any) -> Any:
    from diffusers.loaders.single_file_utils import create_diffusers_clip_model_from_ldm

    tensors = safetensors.torch.load_file(spec.weights(part))
    source = {"config": str(spec.folder), "subfolder": part, "local_files_only": True}
    if part in spec.encoders:
        return create_diffusers_clip_model_from_ldm(kind, tensors, torch_dtype=dtype, **source)
    return kind.from_single_file(tensors, dtype=dtype, **source)


def loading(path: Path) -> AbstractContextManager[None]:
    return explained(f"cannot load {path}", Exception)  # the libraries raise many kinds
