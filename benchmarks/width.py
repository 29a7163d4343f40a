"""Each command by API and by CLI, at several sizes and counts: python -m benchmarks.width

The API's model is loaded already. The CLI's time is the whole command's, start included.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import vct
from benchmarks.inputs import EXAMPLES, photographs
from benchmarks.timing import quietly, seconds, table

PAINTING = EXAMPLES / "starry_night.jpg"
SHAPES = {"256": (256, 256), "512": (512, 512), "768": (768, 768), "wide": (768, 340)}
STRENGTHS = (0.4, 0.7)


class Case:
    """One shape of picture. Each interface has its own files and its own cache."""

    def __init__(
        self, args: argparse.Namespace, folder: Path, shape: tuple[int, int], number: int
    ) -> None:
        self.model, self.folder = args.model, folder
        self.files = photographs(folder / "in", shape, number)
        self.options: dict[str, Any] = {"size": round((shape[0] * shape[1]) ** 0.5)}
        self.options |= {n: v for n in ("steps", "learn_steps") if (v := getattr(args, n))}
        self.concept = folder / "concept.safetensors"

    def cli(self, command: str, *arguments: object) -> None:
        flags = [
            f"--{n.replace('_', '-')}={v}"
            for n, v in self.options.items()
            if (command, n) != ("learn", "steps")
        ]
        flags = [] if command == "evaluate" else [*flags, f"--model={self.model}"]
        line = [sys.executable, "-m", "vct", command, *map(str, arguments), *flags]
        own = os.environ | {"VCT_CACHE": str(self.folder / "cache")}
        subprocess.run(line, check=True, capture_output=True, env=own)

    def jobs(
        self, translator: vct.Translator, scorer: vct.Scorer
    ) -> dict[str, tuple[Callable[[], object], list[object]]]:
        """Each command through the API, and its arguments on the command line."""
        folder, concept, options = self.folder, self.concept, self.options
        vary = "strength=" + ",".join(map(str, STRENGTHS))

        def translate() -> None:
            for file in self.files:
                translator.translate(file, concept=concept, **options).save(
                    folder / "api" / file.name
                )

        def sweep() -> None:
            cells = self.files, [vct.Concept.load(concept)]
            vct.Sweep(translator, *cells, {"strength": STRENGTHS}, **options).draw().save(
                folder / "api.png"
            )

        def evaluate() -> None:
            for file in self.files:
                scorer(folder / "api" / file.name, file, PAINTING)

        return {
            "learn": (
                lambda: translator.learn(PAINTING, **options).save(concept),
                [PAINTING, "-o", folder / "cli.safetensors"],
            ),
            "translate": (translate, [*self.files, "--concept", concept, "-o", folder / "cli"]),
            "sweep": (
                sweep,
                [*self.files, "--concept", concept, "--vary", vary, "-o", folder / "cli.png"],
            ),
            "evaluate": (
                evaluate,
                [folder / "api", "--content", *self.files, "--reference", PAINTING],
            ),
        }


def rows(args: argparse.Namespace) -> Iterator[list[object]]:
    scorer = vct.Scorer()
    for case_name in args.cases:
        name, _, number = case_name.partition("x")
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["VCT_CACHE"] = scratch
            case, times = Case(args, Path(scratch), SHAPES[name], int(number or 1)), []
            translator = vct.load(args.model)
            runtime = translator.runtime(translator.settings())
            _ = runtime.model
            for command, (api, arguments) in case.jobs(translator, scorer).items():
                runtime.inversions.clear()
                times.append(
                    f"{seconds(api):.1f} / {seconds(partial(case.cli, command, *arguments)):.1f}"
                )
            yield ["×".join(map(str, SHAPES[name])), len(case.files), *times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", default=[*SHAPES, "256x20"], help="SHAPE or SHAPExPICTURES"
    )
    parser.add_argument("--model", default="mini")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--learn-steps", type=int)
    quietly()
    table(
        ["size", "pictures", "learn, s by API / CLI", "translate", "sweep", "evaluate"],
        rows(parser.parse_args()),
    )


if __name__ == "__main__":
    main()
