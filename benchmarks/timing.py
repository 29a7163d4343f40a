"""Clocks and memory gauges that the benchmarks share."""

import os
import resource
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, TypeVar

import torch

T = TypeVar("T")


def now() -> float:
    """The time, once the accelerator has caught up."""
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.time()


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median time; with repeats, after one run to warm up."""
    times = []
    for _ in range(repeats + (repeats > 1)):
        start = now()
        work()
        times.append(now() - start)
    return sorted(times[-repeats:])[repeats // 2]


def peak_gigabytes() -> float:
    """The most that this process has held: on the GPU if it used one, else resident."""
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_reserved() / 1e9
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def in_new_process(work: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, a row as soon as it is ready."""
    print("\n| " + " | ".join(heading) + " |\n" + "|---" * len(heading) + "|", flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def quietly() -> None:
    """Keep the libraries' notices out of the tables, in child processes too."""
    os.environ |= {"TRANSFORMERS_VERBOSITY": "error", "DIFFUSERS_VERBOSITY": "error"}
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    os.environ["PYTHONWARNINGS"] = "ignore:steps has no effect,ignore:guidance_until has no effect"
    if transformers := sys.modules.get("transformers"):  # which has read those already
        transformers.logging.disable_progress_bar()
