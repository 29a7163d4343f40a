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
    flops: float  # of one UNet pass
    one_pass: float  # in seconds
    img2img: float | None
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


def _inputs(unet: Any, scale: int) -> tuple[Tensor, int, Tensor]:
    z = torch.randn(1, unet.config.in_channels, 512 // scale, 512 // scale)
    z = z.to(unet.device, unet.dtype)
    return z, 500, torch.randn(1, 77, unet.config.cross_attention_dim).to(z)


def one_pass(folder: Path, scale: int, device: str, dtype: torch.dtype) -> Callable[[], object]:
    unet = diffusers.UNet2DConditionModel.from_pretrained(folder / "unet", **_source(folder, dtype))
    return partial(torch.no_grad()(unet.to(device).forward), *_inputs(unet, scale))


def unit(*where: Any) -> float:
    """U: the seconds of one stock UNet pass at 512 px."""
    return seconds(one_pass(*where), 3)


@torch.no_grad()
def measure(
    folder: Path, scale: int, device: str, dtype: torch.dtype, by_peer: bool = False
) -> Baselines:
    """img2img takes 20 guided steps. They are all alike, so a CPU runs two and scales them up."""
    source, steps = _source(folder, dtype), 2 if device == "cpu" else 20
    pipeline = None
    if scale == 8:  # a stock pipeline needs a real VAE
        pipeline = diffusers.StableDiffusionImg2ImgPipeline.from_pretrained(folder, **source).to(
            device
        )
        pipeline.set_progress_bar_config(disable=True)
    unet = (
        pipeline.unet
        if pipeline
        else diffusers.UNet2DConditionModel.from_pretrained(folder / "unet", **source).to(device)
    )

    z, t, context = _inputs(unet, scale)
    if by_peer:
        compile_pipeline(pipeline)
    once = seconds(lambda: unet(z, t, context), 3)
    with (
        torch.device("meta"),
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):
        type(unet).from_config(unet.config)(torch.empty(z.shape), 500, torch.empty(context.shape))
    if pipeline is None:
        return Baselines(counter.get_total_flops(), once, None, peak_gigabytes())

    marks: list[float] = []

    def mark(*call: object) -> object:
        marks.append(now())
        return call[-1]

    options = {"strength": 1, "num_inference_steps": steps, "callback_on_step_end": mark}
    draw = partial(pipeline, "a painting", Image.open(EXAMPLES / "astronaut.jpg"), **options)
    if unet.device.type != "cpu":  # where a first call loads kernels
        draw()
        marks.clear()
    total = seconds(draw)
    total += (20 - len(marks)) * (marks[-1] - marks[0]) / (len(marks) - 1)
    return Baselines(counter.get_total_flops(), once, total, peak_gigabytes())
