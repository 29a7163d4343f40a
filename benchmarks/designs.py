"""Trained models side by side: python -m benchmarks.designs PICTURES MODEL...

The denoiser works alone unless `--whole` is given, since patches and polishing hide its faults.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import vct
from benchmarks.held_out import held_out
from benchmarks.scoring import SCORES, scored, shown, translating
from benchmarks.timing import quietly, table
from vct.imaging.sheets import Cell, draw_sheet
from vct.imaging.writing import save_image
from vct.settings import LEARNING, TRANSLATION

ALONE = {"reference_attention": 0, "patches": 0, "polish": 0, "guidance": 2, "learn_steps": 20}


def rows(args: argparse.Namespace) -> Iterator[list[object]]:
    pairs = list(zip(*held_out(args.pictures, "tuning", 512), strict=True))[: args.count]
    sheet = [[Cell(painting)] for _, painting in pairs]
    defaults = vct.load("mini").settings().of(LEARNING, TRANSLATION)
    for folder in args.models:
        model = vct.load(folder)
        for changes in args.settings:
            options: dict[str, Any] = defaults | ({} if args.whole else ALONE) | changes
            images, scores = scored(translating(model, **options), pairs)
            for row, image in zip(sheet, images, strict=True):
                row.append(Cell(image, f"{folder} {changes or ''}"))
            yield [folder, changes or "", *shown(scores)]
    save_image(draw_sheet(sheet, 448), args.output)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path, help="the training program's folder of pictures")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--whole", action="store_true", help="with all of mini's defaults")
    parser.add_argument("--settings", nargs="+", type=json.loads, default=[{}], metavar="JSON")
    parser.add_argument("--count", type=int, default=4, help="pairs of the tuning half")
    parser.add_argument("--output", type=Path, default=Path("out/designs.png"))
    quietly()
    table(["model", "settings", *SCORES], rows(parser.parse_args(argv)))


if __name__ == "__main__":
    main()
