"""Time and memory at 512 px, beside stock diffusers: python -m benchmarks.speed

Each job has a process of its own, so that its start and its peak memory are its own.
"""

import argparse
import os
import platform
import tempfile
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple
from unittest.mock import patch

import torch

import vct
from benchmarks import stock
from benchmarks.inputs import EXAMPLES
from benchmarks.timing import in_new_process, now, peak_gigabytes, quietly, seconds, table
from vct.backbone.devices import choose_device, fastest_dtype
from vct.backbone.memory import keeping_freed_memory

PHOTO, OTHER, PAINTING = (EXAMPLES / f"{n}.jpg" for n in ("astronaut", "coffee", "starry_night"))
AVX2_ONLY = {  # as most laptops are
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}


class Timing(NamedTuple):
    name: str
    stages: dict[str, float]
    gigabytes: float | None = None


class Where(NamedTuple):
    """What the stock runs are given."""

    folder: Path
    scale: int
    device: str
    dtype: torch.dtype


class Bench:
    """Times calls by stage. A loop that was cut short is scaled up to its default length."""

    def __init__(self, args: argparse.Namespace, preset: str) -> None:
        self.translator = vct.load(args.model, device=args.device, dtype=args.dtype)
        self.full = self.translator.settings(preset=preset)
        self.options: dict[str, Any] = {"preset": preset, "steps": args.steps or self.full.steps}
        if args.steps:  # only steps that are all alike can be scaled up
            self.options["guidance_until"] = 1
        self.learn_steps = args.learn_steps or self.full.learn_steps
        self.first_step = 0.0
        self.model = self.translator.runtime(self.full).model

    def time(self, name: str, call: Callable[..., object], *inputs: Any, **options: Any) -> Timing:
        stages: dict[str, float] = {}
        marks: list[float] = []
        measured = 0.0

        def note(report: vct.Progress) -> None:
            nonlocal measured
            marks[report.done :] = [now()]
            self.first_step = self.first_step or marks[0]
            if report.done == report.total:
                full = {"learning": self.full.learn_steps, "polishing": report.total}
                left_out = full.get(report.stage, self.full.steps) - report.total
                paces = torch.tensor(marks, dtype=torch.float64).diff()
                pace = paces[1:] if len(paces) > 1 else paces  # the first step builds kernels
                measured += marks[-1] - marks[0]
                stages[report.stage] = marks[-1] - marks[0] + left_out * pace.mean().item()

        start = now()
        call(*inputs, progress=note, **self.options, **options)
        return Timing(name, stages | {"the rest": now() - start - measured}, peak_gigabytes())

    def warm(self, call: Callable[..., object], *inputs: Any, **options: Any) -> None:
        """A GPU's first run builds kernels."""
        if self.translator.device.type != "cpu":
            self.time("", call, *inputs, **options)


def learning(args: argparse.Namespace, concept: Path, _: float) -> list[Timing]:
    bench = Bench(args, args.preset)
    bench.warm(bench.translator.learn, OTHER, learn_steps=1)
    timing = bench.time("learn", bench.translator.learn, PAINTING, learn_steps=bench.learn_steps)
    bench.translator.learn(PAINTING, **bench.options, learn_steps=bench.learn_steps).save(concept)
    return [timing]


def translating(args: argparse.Namespace, concept: Path, launched: float) -> list[Timing]:
    bench = Bench(args, args.preset)
    translate = bench.translator.translate
    bench.warm(translate, OTHER, concept=concept)
    return [
        bench.time("translate with a concept", translate, PHOTO, concept=concept),
        bench.time("another strength", translate, PHOTO, concept=concept, strength=0.5),
        Timing("start to first step", {"": bench.first_step - launched}),
    ]


def instant(args: argparse.Namespace, *_: object) -> list[Timing]:
    bench = Bench(args, "instant")
    translate = bench.translator.translate
    bench.warm(translate, PAINTING, OTHER)
    return [
        bench.time("instant", translate, PHOTO, PAINTING),
        bench.time("instant, a further picture", translate, OTHER, PAINTING),
    ]


def by_peer(args: argparse.Namespace, *_: object) -> list[Timing]:
    spec = vct.load(args.model, device="cpu").spec
    peer = stock.measure(spec.folder, spec.scale, "cpu", torch.float32, by_peer=True)
    return [
        Timing("OpenVINO's UNet pass", {"": peer.one_pass}),
        Timing("OpenVINO's img2img", {"": peer.img2img}),
    ]


@torch.no_grad()
def passes_in_turn(args: argparse.Namespace, where: Where) -> tuple[float, float]:
    """The median seconds of our pass and of a stock one, which any drift then meets alike."""
    model, theirs = Bench(args, args.preset).model, stock.one_pass(*where)
    z = torch.randn(1, model.channels, 512 // model.scale, 512 // model.scale).to(model.device)

    def ours() -> None:
        with keeping_freed_memory():
            model.noise(z, torch.tensor(500), model.empty)

    _, *rounds = ([seconds(ours), seconds(theirs)] for _ in range(6))
    return median(x for x, _ in rounds), median(x for _, x in rounds)


def report(args: argparse.Namespace, scratch: Path) -> None:
    translator = vct.load(args.model, device=args.device, dtype=args.dtype)
    spec, dtype = translator.spec, translator.settings(preset=args.preset).dtype
    where = Where(spec.folder, spec.scale, str(translator.device), getattr(torch, dtype))
    print(f"\n{spec.name} on {where.device} in {dtype}, {torch.get_num_threads()} threads")
    peak = in_new_process(stock.matrix_peak, where.device, where.dtype)
    flops = stock.flops(spec.folder, spec.scale)
    ours, theirs = in_new_process(passes_in_turn, args, where)
    shares = (f"{flops / time / peak:.0%}" for time in (theirs, ours))
    print(f"matrix products peak at {peak / 1e9:.0f} GFLOP/s; a pass has {flops / 1e9:.0f} GFLOP")
    print("a stock pass reaches {} of that peak, and ours {}".format(*shares))
    if args.steps or args.learn_steps:
        print(
            f"scaled from {args.steps or 'all'} steps and {args.learn_steps or 'all'} of learning"
        )
    rows = chain([row(Timing("our UNet pass", {"": ours}), theirs)], job_rows(args, where, scratch))
    table(["job", "s", "U", "1 U, s", "peak GB", "stages, s"], rows)


def job_rows(args: argparse.Namespace, where: Where, scratch: Path) -> Iterator[list[str]]:
    """A shared machine drifts, so a job's U is the mean of those before and after it."""
    jobs: list[Callable[..., list[Timing]]] = [learning, translating]
    jobs += [] if args.no_instant else [instant]
    if where.scale == 8:  # a stock pipeline needs a real VAE
        before, img2img, gigabytes = in_new_process(stock.measure, *where)
        yield row(Timing("stock img2img", {"": img2img}, gigabytes), before)
        if (where.device, where.dtype) == ("cpu", torch.float32) and find_spec("openvino"):
            jobs.append(by_peer)
    else:
        before = in_new_process(stock.unit, *where)
    for job in jobs:
        timings = in_new_process(job, args, scratch / "concept.safetensors", now())
        after = in_new_process(stock.unit, *where)
        yield from (row(timing, (before + after) / 2) for timing in timings)
        before = after


def row(timing: Timing, unit: float) -> list[str]:
    total = sum(timing.stages.values())
    parts = ", ".join(f"{name} {time:.3g}" for name, time in timing.stages.items() if name)
    memory = f"{timing.gigabytes:.2f}" if timing.gigabytes else ""
    return [timing.name, f"{total:.3g}", f"{total / unit:.3g}", f"{unit:.3g}", memory, parts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="default: a full-size random one")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--dtype", help="default: on a CPU, float32 and any native bfloat16")
    parser.add_argument("--preset", default="fast", choices=("fast", "paper"))
    parser.add_argument("--steps", type=int, help="run this many, and scale up")
    parser.add_argument("--learn-steps", type=int, help="run this many, and scale up")
    parser.add_argument("--no-instant", action="store_true", help="leave that preset out")
    args = parser.parse_args()
    quietly()
    args.model, device = args.model or in_new_process(full_size), choose_device(args.device)
    dtypes = [args.dtype or fastest_dtype(device)]
    if device.type == "cpu" and not args.dtype:
        if dtypes == ["float32"]:
            print("this CPU has no native bfloat16, so that precision is not measured")
        dtypes = list(dict.fromkeys(["float32", *dtypes]))
    for args.dtype in dtypes:
        is_limited = args.dtype == "float32" and platform.machine() in ("x86_64", "AMD64")
        with (
            tempfile.TemporaryDirectory() as scratch,
            patch.dict(os.environ, AVX2_ONLY if is_limited else {}, VCT_CACHE=scratch),
        ):
            report(args, Path(scratch))


def full_size() -> Path:
    from benchmarks.full_size import random_model  # the jobs' processes do without its imports

    return random_model(Path("out/random-sd15"))


if __name__ == "__main__":
    main()
