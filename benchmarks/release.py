"""Whole commands against another checkout's `mini`: python -m benchmarks.release CHECKOUT

The two take turns, since a machine's speed drifts. Each run has a new reference and an empty cache.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import vct
from benchmarks.inputs import EXAMPLES
from benchmarks.timing import now, quietly, seconds, table

PHOTO, PAINTING = EXAMPLES / "astronaut.jpg", EXAMPLES / "starry_night.jpg"


def command(checkout: Path, model: str) -> tuple[float, float]:
    """The seconds until the first progress bar, and until the end."""
    with tempfile.TemporaryDirectory() as scratch:
        words = [sys.executable, "-m", "vct", "translate", str(PHOTO), f"--reference={PAINTING}"]
        words += [f"--model={model}", f"--output={scratch}/a.png"]
        own = os.environ | {"VCT_CACHE": scratch, "PYTHONPATH": str(checkout / "src")}
        start, first = now(), 0.0
        with subprocess.Popen(words, stderr=subprocess.PIPE, env=own) as run:
            while run.stderr and (letter := run.stderr.read(1)):
                first = first or (now() if letter == b"|" else 0)
        assert not run.returncode
        return first - start, now() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()
    quietly()
    runs = {"its `mini`": (args.checkout, "mini")}
    runs |= {f"`{model}`": (EXAMPLES.parent, model) for model in ("mini", "lite")}
    times = np.median([[command(*run) for run in runs.values()] for _ in range(args.repeats)], 0)
    rows = (
        [name, *(f"{x:.1f}" for x in (*own, times[0, 1] / own[1]))]
        for name, own in zip(runs, times, strict=True)
    )
    table(["", "s to the first step", "s in all", "times as fast"], rows)

    draw = partial(vct.load("mini").translate, PHOTO, PAINTING)
    draw()
    changes = {"strength": 0.5, "seed": 1}
    rows = ([name, f"{seconds(partial(draw, **{name: x})):.1f}"] for name, x in changes.items())
    table(["with `mini` warm, another", "s"], rows)


if __name__ == "__main__":
    main()
