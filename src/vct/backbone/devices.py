"""Where a model runs, and in what precision."""

import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from vct.backbone.switches import shared
from vct.errors import VctError, cause, warn

OTHER_BUILDS = "pytorch.org/get-started has other builds"


def choose_device(name: str = "auto") -> torch.device:
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    wanted = {"auto": present[0], "cuda": "cuda:0"}.get(name, name)
    fault = _cuda_fault(wanted, present) if name == "auto" or name.startswith("cuda") else None
    if fault and name == "auto":
        warn(f"{fault}; using the CPU")
        return torch.device("cpu")
    if fault or wanted not in present:
        raise VctError(fault or f"there is no device {name!r} here, only {', '.join(present)}")
    return torch.device(wanted)


def _cuda_fault(wanted: str, present: list[str]) -> str | None:
    """Why an NVIDIA card that is here cannot be used."""
    if present == ["cpu"] and not torch.version.cuda and shutil.which("nvidia-smi"):
        return f"there is an NVIDIA card here, but this PyTorch is for CPUs only ({OTHER_BUILDS})"
    if wanted.startswith("cuda") and wanted in present:
        try:
            torch.ones(1, device=wanted).add(1).item()
        except RuntimeError as error:
            return f"this PyTorch cannot run on {wanted}: {cause(error)} ({OTHER_BUILDS})"
    return None


@contextmanager
def own_modes() -> Iterator[None]:
    """No gradients unless asked for, and our own precision, whatever modes the caller is in."""
    with ExitStack() as modes:
        modes.enter_context(torch.inference_mode(False))
        modes.enter_context(torch.no_grad())
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            modes.enter_context(torch.autocast(kind, enabled=False))
        yield


@shared
@contextmanager
def exact_cuda() -> Iterator[None]:
    """Inside it, CUDA repeats its results and float32 is float32.

    By default backward passes add in any order, and convolutions keep 10 bits.
    """
    theirs = _switch("error", False, "ieee", "ieee")
    try:
        yield
    finally:
        _switch(*theirs)


def _switch(
    determinism: int | str, search: bool, convolutions: str, products: str
) -> tuple[Any, ...]:
    """Returns the values from before."""
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    mode = torch.get_deterministic_debug_mode()
    before = mode, cudnn.benchmark, cudnn.conv.fp32_precision, matmul.fp32_precision
    torch.set_deterministic_debug_mode(determinism)
    cudnn.benchmark, cudnn.conv.fp32_precision, matmul.fp32_precision = (
        search,
        convolutions,
        products,
    )
    return before


def is_out_of_memory(error: Exception) -> bool:
    """Each allocator has its own words."""
    words = "out of memory|can't allocate memory|not enough memory|bad_alloc"
    is_typed = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return is_typed or bool(re.search(words, str(error)))


def fastest_dtype(device: torch.device) -> str:
    if device.type != "cpu":
        return "float16"
    # Without these instructions bfloat16 is emulated, and slower than float32.
    flags = torch.cpu.get_capabilities()
    native = flags.get("avx512_bf16") or flags.get("amx_bf16")
    return "bfloat16" if native and torch.ops.mkldnn._is_mkldnn_bf16_supported() else "float32"
