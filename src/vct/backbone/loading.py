"""Loading a model's parts, and joining them into a backbone."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers

from vct.backbone.adapter import fuse_loras
from vct.backbone.kernels import streamline
from vct.backbone.model import Backbone, PatchCodec
from vct.backbone.spec import ModelSpec
from vct.backbone.text import TextEncoder, TwinEncoder
from vct.backbone.weights import Weights, from_single_file, memory_format
from vct.errors import explained


def load_backbone(spec: ModelSpec, device: torch.device, dtype: torch.dtype) -> Backbone:
    if spec.class_name("vae") == "PatchCodec":
        codec = load_network(spec, "vae", PatchCodec, torch.float32)
    else:  # many VAEs overflow in float16, on white backgrounds for one
        precision = torch.float32 if dtype == torch.float16 else dtype
        codec = load_network(spec, "vae", diffusers.AutoencoderKL, precision)
        streamline(codec.decoder)
    unet = load_network(spec, "unet", diffusers.UNet2DConditionModel, dtype)
    clips = {
        part: load_network(spec, part, getattr(transformers, str(spec.class_name(part))), dtype)
        for part in spec.encoders
    }
    fuse_loras(spec.loras, unet, clips)
    first, *second = (
        TextEncoder(spec.tokenizer(part.replace("text_encoder", "tokenizer")), clip.to(device))
        for part, clip in clips.items()
    )
    with loading(spec.folder / "scheduler"):
        schedule = diffusers.DDIMScheduler.from_config(spec.schedule)
    return Backbone(
        unet=unet.to(device, memory_format=memory_format(dtype)),
        codec=codec.to(device, memory_format=memory_format(dtype)),
        text=TwinEncoder(first, second[0], spec.empty_is_zero) if second else first,
        alphas=schedule.alphas_cumprod.clamp(min=2**-24).to(device),  # some schedules end at 0
        predicts_v=schedule.config.prediction_type == "v_prediction",
        scale=spec.scale,
    )


def load_network(spec: ModelSpec, part: str, kind: Any, dtype: torch.dtype) -> Any:
    with loading(spec.weights(part)):
        network = empty_network(spec, part, kind)
        weights_of(spec, part, network, dtype).fill(network)
        return network


def empty_network(spec: ModelSpec, part: str, kind: Any) -> Any:
    config = spec.config(f"{part}/config.json")
    with torch.device("meta"):
        if issubclass(kind, diffusers.ConfigMixin):
            return kind.from_config(config)
        return kind(kind.config_class.from_dict(config))


def weights_of(spec: ModelSpec, part: str, network: Any, dtype: torch.dtype) -> Weights:
    if spec.checkpoint:
        return Weights(from_single_file(spec.checkpoint, part, network), dtype)
    return Weights(spec.tensors(part), dtype)


def loading(path: Path) -> AbstractContextManager[None]:
    return explained(f"cannot load {path}", Exception)  # the libraries raise many kinds
