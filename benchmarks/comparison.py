"""`mini` against other methods, on held-out pictures: python -m benchmarks.comparison PICTURES

Pictures and scores are kept in the output folder, so that the same command resumes, and several
processes can each take some `--methods`. Empty it after a change.
"""

import argparse
import json
import os
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from matplotlib.figure import Figure

from benchmarks.held_out import held_out
from benchmarks.rivals import RIVALS, Methods, Options
from benchmarks.scoring import SCORES, scored, shown
from benchmarks.timing import quietly, seconds, table
from vct.imaging.reading import read_picture
from vct.imaging.sheets import Cell, draw_sheet
from vct.imaging.writing import save_image

Pairs = list[tuple[int, int]]  # a photograph's index and a painting's


class Comparison:
    def __init__(self, args: argparse.Namespace, split: str) -> None:
        self.photos, self.paintings = held_out(args.pictures, split, args.size)
        self.methods = Methods(args.size, args.passes)
        self.folder, self.names = args.output / f"{split}-{args.size}", args.methods

    def file(self, name: str, changes: Options, pair: tuple[int, int]) -> Path:
        """The result, with its scores beside it."""
        options = RIVALS[name].chosen | changes
        folder = " ".join([name, *(f"{n}={v}" for n, v in options.items())])
        file = self.folder / folder / "{}-{}.png".format(*pair)
        if not file.with_suffix(".json").exists():
            pictures = self.photos[pair[0]], self.paintings[pair[1]]
            drawn = scored(partial(RIVALS[name].draw, self.methods, **options), [pictures])
            save_image(drawn.images[0], file)
            file.with_suffix(".json").write_text(json.dumps(drawn.scores[0].tolist()))
        return file

    def scores(self, name: str, points: list[Options], pairs: Pairs) -> np.ndarray:
        """[points, pairs, scores]. A pair's points run together, to share its inversion."""
        found = [
            [json.loads(self.file(name, p, pair).with_suffix(".json").read_text()) for p in points]
            for pair in pairs
        ]
        return np.array(found).swapaxes(0, 1)

    def trial_rows(self, pairs: Pairs) -> Iterator[list[object]]:
        for name in self.names:
            if trials := RIVALS[name].trials:
                for options, scores in zip(trials, self.scores(name, trials, pairs), strict=True):
                    yield [name, options, *shown(scores)]

    def time_rows(self) -> Iterator[list[object]]:
        """From nothing learned or inverted, once a first pair has warmed the method up."""
        for name in self.names:
            with TemporaryDirectory() as cache, patch.dict(os.environ, VCT_CACHE=cache):
                draw = partial(RIVALS[name].draw, self.methods, **RIVALS[name].chosen)
                draw(self.photos[4], self.paintings[1])
                yield [name, f"{seconds(partial(draw, self.photos[0], self.paintings[0])):.1f}"]

    def make(self, pairs: Pairs) -> None:
        """Everything, a photograph at a time, so that each is inverted once."""
        for name, (i, j) in product(self.names, pairs):
            self.scores(name, [{}, *RIVALS[name].dial * (i == j)], [(i, j)])

    def rows(self, pairs: Pairs) -> Iterator[list[object]]:
        found = {name: self.scores(name, [{}], pairs)[0] for name in self.names}
        for name, scores in found.items():
            ahead = (found[self.names[0]][:, 2] < scores[:, 2]).sum()
            yield [name, *shown(scores), f"{ahead} of {len(pairs)}"]

    def curve_rows(self, pairs: Pairs) -> Iterator[list[object]]:
        figure = Figure((7, 4.4), layout="constrained")
        axes = figure.subplots()
        for name in self.names:
            points = [{}, *RIVALS[name].dial]
            scores = self.scores(name, points, pairs)
            order = scores[..., 0].mean(1).argsort()
            style = "x" if len(points) == 1 else "o-"
            axes.plot(*scores.mean(1)[order, ::2].T, style, label=name)
            yield from ([name, points[k] or "", *shown(scores[k])] for k in order)
        axes.set(xlabel="structure distance", ylabel="texture distance", xlim=0, ylim=0)
        axes.set_title(f"mini, {len(pairs)} pairs: lower left is better")
        axes.legend()
        figure.savefig(self.folder / "curves.png", dpi=110)

    def draw(self, pairs: Pairs) -> None:
        rows = [
            [Cell(self.photos[i]), Cell(self.paintings[j])]
            + [Cell(read_picture(self.file(n, {}, (i, j))).rgb, n) for n in self.names]
            for i, j in pairs
        ]
        save_image(draw_sheet(rows, 320), self.folder / "sheet.png")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path, help="the training program's folder of pictures")
    parser.add_argument("--output", type=Path, default=Path("out/comparison"))
    parser.add_argument("--methods", nargs="+", choices=RIVALS, default=list(RIVALS))
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--count", type=int, default=8, help="photographs, and paintings")
    parser.add_argument("--passes", type=int, default=30, help="for each optimisation; see --time")
    parser.add_argument("--time", action="store_true", help="time each method on one pair")
    parser.add_argument("--tune", action="store_true", help="run the trials on the tuning half")
    parser.add_argument(
        "--curves", action="store_true", help="only the dials, on each picture once"
    )
    args = parser.parse_args(argv)
    quietly()
    comparison = Comparison(args, "tuning" if args.tune or args.time else "final")
    diagonal = [(k, k) for k in range(args.count)]
    if args.time:
        table(["method", "seconds"], comparison.time_rows())
    elif args.tune:
        table(["method", "trial", *SCORES], comparison.trial_rows(diagonal[::3]))
    elif args.curves:
        table(["method", "dial", *SCORES], comparison.curve_rows(diagonal))
    else:
        comparison.make(pairs := list(product(range(args.count), range(args.count))))
        table(["method", *SCORES, "the first has the closer texture"], comparison.rows(pairs))
        table(["method", "dial", *SCORES], comparison.curve_rows(diagonal))
        comparison.draw(diagonal)


if __name__ == "__main__":
    main()
