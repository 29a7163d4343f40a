"""Loading a model's parts, and joining them into a backbone."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from vct.backbone.clip import Clip
from vct.backbone.codecs import PatchCodec, VaeCodec
from vct.backbone.layers import streamline
from vct.backbone.loras import merge_loras
from vct.backbone.model import Backbone
from vct.backbone.spec import ModelSpec
from vct.backbone.text import TextEncoder, TwinEncoder
from vct.backbone.unet import UNet
from vct.backbone.weights import Weights, from_single_file
from vct.errors import explained

Network = TypeVar("Network", bound=nn.Module)


def load_backbone(spec: ModelSpec, device: torch.device, dtype: torch.dtype) -> Backbone:
    def load(part: str, build: Callable[[Any], Network], precision: torch.dtype) -> Network:
        with loading(spec.weights(part)):
            with torch.device("meta"):
                network = build(spec.config(f"{part}/config.json"))
            weights_of(spec, part, network, device, precision).fill(network)
            return network

    codec: PatchCodec | VaeCodec
    if spec.class_name("vae") == "PatchCodec":
        codec = load("vae", PatchCodec, torch.float32)
    else:  # many VAEs overflow in float16, on white backgrounds for one
        from diffusers import AutoencoderKL  # slow to import

        def build(config: Any) -> nn.Module:
            streamline(vae := AutoencoderKL.from_config(config), device, precision)
            return vae

        precision = torch.float32 if dtype == torch.float16 else dtype
        codec = VaeCodec(load("vae", build, precision), precision)
    unet = load("unet", UNet, dtype)
    clips = {
        part: load(part, partial(Clip, projects=part == "text_encoder_2"), dtype)
        for part in spec.encoders
    }
    merge_loras(spec.loras, unet, clips, dtype)
    first, *second = (
        TextEncoder(spec.speller(part.replace("text_encoder", "tokenizer")), clip)
        for part, clip in clips.items()
    )
    with loading(spec.folder / "scheduler"):
        alphas = alphas_of(spec.schedule)
    return Backbone(
        unet=unet,
        codec=codec,
        text=TwinEncoder(first, second[0], spec.empty_is_zero) if second else first,
        alphas=alphas.clamp(min=2**-24).to(device),  # some schedules end at 0
        predicts_v=spec.schedule.get("prediction_type") == "v_prediction",
        scale=spec.scale,
    )


def alphas_of(schedule: Mapping[str, Any]) -> Tensor:
    """ᾱ_t, from the configuration of one of diffusers' schedulers."""
    count, kind = schedule.get("num_train_timesteps", 1000), schedule.get("beta_schedule", "linear")
    start, end = schedule.get("beta_start", 1e-4), schedule.get("beta_end", 0.02)
    if schedule.get("trained_betas") is not None:
        betas = torch.tensor(schedule["trained_betas"], dtype=torch.float32)
    elif kind == "linear":
        betas = torch.linspace(start, end, count)
    elif kind == "scaled_linear":
        betas = torch.linspace(start**0.5, end**0.5, count) ** 2
    elif kind == "squaredcos_cap_v2":
        times = torch.linspace(0, 1, count + 1, dtype=torch.float64)
        kept = ((times + 0.008) / 1.008 * math.pi / 2).cos() ** 2
        betas = (1 - kept[1:] / kept[:-1]).clamp(max=0.999).float()
    else:
        raise ValueError(f"its beta_schedule is {kind}")
    alphas = (1 - betas).cumprod(0)
    if schedule.get("rescale_betas_zero_snr"):  # Lin et al., WACV 2024
        roots = alphas.sqrt()
        return ((roots - roots[-1]) * roots[0] / (roots[0] - roots[-1])) ** 2
    return alphas


def weights_of(
    spec: ModelSpec, part: str, network: Any, device: torch.device, dtype: torch.dtype
) -> Weights:
    if spec.checkpoint:
        return Weights(from_single_file(spec.checkpoint, part, network), device, dtype)
    return Weights(spec.tensors(part), device, dtype)


def loading(path: Path) -> AbstractContextManager[None]:
    return explained(f"cannot load {path}", Exception)  # the libraries raise many kinds
