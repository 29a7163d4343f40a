"""Each kind of job by API and by CLI, small, large and long: python -m benchmarks.jobs

The API's networks are loaded already. The CLI's time is the whole command's, start included.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageOps

import vct
from benchmarks.inputs import EXAMPLES
from benchmarks.timing import quietly, seconds, table

JOBS = {  # the model, the content, the reference, the preset, and a point as shares of the sides
    "style": ("mini", "coffee", "starry_night", "fast", None),
    "style, matching nothing": ("lite", "coffee", "starry_night", "fast", None),
    "another species": ("lite", "chelsea", "red_panda", "fast", None),
    "a portrait": ("lite", "hopper", "tanguy", "fast", None),
    "`photo`": ("lite", "rocket", "coffee", "photo", None),
    "`photo`, on a selection": ("lite", "rocket", "coffee", "photo", (0.7, 0.2)),
}
SIZES = (640, 480), (6000, 4000), (3001, 437)


def timed(job: str, size: tuple[int, int], folder: Path) -> str:
    model, content, name, preset, point = JOBS[job]
    photo, reference = Image.open(EXAMPLES / f"{content}.jpg").copy(), EXAMPLES / f"{name}.jpg"
    photo = ImageOps.fit(photo, size, centering=(0.5, 0.35))
    photo.save(file := folder / "content.jpg")
    select = point and (round(point[0] * photo.width), round(point[1] * photo.height))

    translator = vct.load(model)
    translator.translate(EXAMPLES / "astronaut.jpg", EXAMPLES / "starry_night.jpg", size=64)
    api = seconds(
        lambda: translator.translate(file, reference, preset=preset, select=select).save(
            folder / "api.jpg"
        )
    )
    command = [sys.executable, "-m", "vct", "translate", str(file), f"--reference={reference}"]
    command += [f"--model={model}", f"--preset={preset}", f"--output={folder / 'cli.jpg'}"]
    command += ["--select={},{}".format(*select)] if select else []
    own = os.environ | {"VCT_CACHE": str(folder / "cli")}
    cli = seconds(lambda: subprocess.run(command, check=True, capture_output=True, env=own))
    return f"{api:.1f} / {cli:.1f}"


def rows() -> Iterator[list[object]]:
    for job, (model, *_) in JOBS.items():
        times = []
        for size in SIZES:
            with tempfile.TemporaryDirectory() as scratch:
                os.environ["VCT_CACHE"] = scratch
                times.append(timed(job, size, Path(scratch)))
        yield [job, f"`{model}`", *times]


if __name__ == "__main__":
    quietly()
    table(["job", "model", *(f"{w} × {h}, s by API / CLI" for w, h in SIZES)], rows())
