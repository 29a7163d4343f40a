"""How results hold up in print: python -m benchmarks.printing PICTURES

Flaws are measured on held-out pictures. Enlarging is timed apart, and its crops are drawn at 100%.
"""

import argparse
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image

import vct
from benchmarks import flaws
from benchmarks.held_out import held_out
from benchmarks.scoring import translating
from benchmarks.timing import in_new_process, now, peak_gigabytes, quietly, table
from training.data import picture_files
from vct.imaging.sheets import Cell, draw_sheet
from vct.imaging.writing import save_image

Rows = Iterator[list[object]]


def flaw_rows(pictures: Path, side: int, count: int) -> Rows:
    mini = vct.load("mini")
    draw, (photos, paintings) = translating(mini, size=side), held_out(pictures, "final", side)
    pairs = list(zip(photos[1:], [paintings[k] for k in (0, 1, 7, 4, 5)], strict=False))[:count]
    results = [draw(*pair) for pair in pairs]

    def row(name: str, values: list[float]) -> list[object]:
        return [name, f"{np.mean(values):.2f}", f"{min(values):.2f} to {max(values):.2f}"]

    both = list(zip(results, pairs, strict=True))
    yield row("stain", [flaws.stain(result, pair[1]) for result, pair in both])
    greys = [(photo, painting.convert("L").convert("RGB")) for photo, painting in pairs]
    yield row("stain, from a grey reference", [flaws.stain(draw(*p), p[1]) for p in greys])
    yield row("rim", list(map(flaws.rim, results)))
    for measure in (flaws.bands, flaws.halo):
        yield row(measure.__name__, [measure(draw, painting, side) for _, painting in pairs])
    prints = [
        Image.open(pictures / f"paintings/{n}.jpg") for n in ("kirifuri_waterfall", "great_wave")
    ]
    yield row("mottle", [flaws.mottle(draw, reference, side) for reference in prints])
    yield row(
        "duotone", [flaws.duotone_error(draw, *p) for p in list(pairwise(photos))[: count + 1]]
    )
    near = [flaws.coarse_gap(draw(flaws.resaved(p[0]), p[1]), result, 96) for result, p in both]
    yield row("the same seed, on a resaved picture", near)
    other = translating(mini, size=side, seed=1)
    yield row("another seed", [flaws.coarse_gap(other(*p), result, 96) for result, p in both])


def enlarged(photo: Path, painting: Path, megapixels: float) -> tuple[list[str], list[Image.Image]]:
    content, reference = (Image.open(file).convert("RGB") for file in (photo, painting))
    marks: dict[str, list[float]] = {}
    scale = (1e6 * megapixels / (content.width * content.height)) ** 0.5
    content = content.resize((round(scale * content.width), round(scale * content.height)))

    def mark(report: vct.Progress) -> None:
        marks.setdefault(report.stage, []).append(now())

    result = vct.load("mini").translate(content, reference, progress=mark).image
    time, peak = np.ptp(marks["enlarging"]) / megapixels, peak_gigabytes()
    energy = flaws.finest_octave(result) / flaws.finest_octave(reference)
    crops = [
        x.crop((x.width // 3, x.height // 3, x.width // 3 + 380, x.height // 3 + 380))
        for x in (reference, result)
    ]
    return [f"{energy:.2f}", f"{time:.2f}", f"{peak:.2f}"], crops


def enlarging_rows(pictures: Path, output: Path) -> Rows:
    photos, paintings = (picture_files(pictures, "final", kind) for kind in ("photos", "paintings"))
    cells: list[Cell] = []
    for photo, painting, megapixels in zip(photos, paintings, (6, 48, 6, 12), strict=False):
        figures, crops = in_new_process(enlarged, photo, painting, megapixels)
        cells += map(Cell, crops, (painting.stem, f"{megapixels} megapixels"))
        yield [painting.stem, megapixels, *figures]
    save_image(draw_sheet([cells[k : k + 4] for k in range(0, len(cells), 4)], 380), output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path, help="the training program's folder of pictures")
    parser.add_argument(
        "--jobs", nargs="+", choices=("flaws", "enlarging"), default=("flaws", "enlarging")
    )
    parser.add_argument("--size", type=int, default=320, help="for the flaws")
    parser.add_argument("--count", type=int, default=3, choices=range(1, 6), help="of their pairs")
    parser.add_argument("--output", type=Path, default=Path("out/printing.png"))
    args = parser.parse_args()
    quietly()
    if "flaws" in args.jobs:
        table(["measure", "mean", "range"], flaw_rows(args.pictures, args.size, args.count))
    if "enlarging" in args.jobs:
        heading = ["reference", "megapixels", "finest octave", "s a megapixel", "peak GB"]
        table(heading, enlarging_rows(args.pictures, args.output))


if __name__ == "__main__":
    main()
