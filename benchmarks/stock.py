"""The baselines of speed: the machine's matrix products, and diffusers as it comes."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import diffusers
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.inputs import EXAMPLES
from benchmarks.peer import compile_pipeline
from benchmarks.timing import now, peak_gigabytes, seconds


class Baselines(NamedTuple):
    one_pass: float  # in seconds
    img2img: float
    gigabytes: float


def matrix_peak(device: str, dtype: torch.dtype) -> float:
    """FLOP/s: the best of a few large products."""
    rates = []
    for side in (640, 1280, 2560 if device == "cpu" else 10240):
        x, weight = (torch.randn(n, side, dtype=dtype, device=device) for n in (4096, side))
        planes = x.view(1, 64, 64, side).movedim(3, 1)  # a convolution may use another library
        products = partial(F.linear, x, weight), partial(F.conv2d, planes, weight[..., None, None])
        rates += [2 * 4096 * side**2 / seconds(product, 5) for product in products]
    return max(rates)


def _source(folder: Path, dtype: torch.dtype) -> dict[str, Any]:
    diffusers.utils.logging.disable_progress_bar()
    return {"variant": "fp16" if list(folder.glob("unet/*.fp16.*")) else None, "dtype": dtype}


def _inputs(config: Any, scale: int) -> tuple[Tensor, Tensor]:
    z = torch.randn(1, config["in_channels"], 512 // scale, 512 // scale)
    return z, torch.randn(1, 77, config["cross_attention_dim"])


def _pass_of(unet: Any, scale: int) -> Callable[[], object]:
    z, context = (x.to(unet.device, unet.dtype) for x in _inputs(unet.config, scale))
    return partial(torch.no_grad()(unet.forward), z, 500, context)


def one_pass(folder: Path, scale: int, device: str, dtype: torch.dtype) -> Callable[[], object]:
    unet = diffusers.UNet2DConditionModel.from_pretrained(folder / "unet", **_source(folder, dtype))
    return _pass_of(unet.to(device), scale)


def unit(*where: Any) -> float:
    """U: the seconds of one stock UNet pass at 512 px."""
    return seconds(one_pass(*where), 3)


def flops(folder: Path, scale: int) -> int:
    """Of one such pass."""
    config = diffusers.UNet2DConditionModel.load_config(folder / "unet")
    counter = FlopCounterMode(display=False)
    with torch.device("meta"), sdpa_kernel(SDPBackend.MATH), counter, torch.no_grad():
        z, context = _inputs(config, scale)
        diffusers.UNet2DConditionModel.from_config(config)(z, 500, context)
    return counter.get_total_flops()


def measure(
    folder: Path, scale: int, device: str, dtype: torch.dtype, by_peer: bool = False
) -> Baselines:
    """img2img takes 20 guided steps. They are all alike, so a CPU runs two and scales them up."""
    source, steps = _source(folder, dtype), 2 if device == "cpu" else 20
    pipeline = diffusers.StableDiffusionImg2ImgPipeline.from_pretrained(folder, **source).to(device)
    pipeline.set_progress_bar_config(disable=True)
    if by_peer:
        with torch.no_grad():
            compile_pipeline(pipeline)
    once = seconds(_pass_of(pipeline.unet, scale), 3)

    marks: list[float] = []

    def mark(*call: object) -> object:
        marks.append(now())
        return call[-1]

    options = {"strength": 1, "num_inference_steps": steps, "callback_on_step_end": mark}
    draw = partial(pipeline, "a painting", Image.open(EXAMPLES / "astronaut.jpg"), **options)
    if device != "cpu":  # where a first call loads kernels
        draw()
        marks.clear()
    total = seconds(draw)
    total += (20 - len(marks)) * (marks[-1] - marks[0]) / (len(marks) - 1)
    return Baselines(once, total, peak_gigabytes())
