"""The paper's other applications, on real pairs: python -m benchmarks.applications PAIRS PICTURES

Each job prints a table, with a row for each variant, and draws a sheet to look at.
"""

import argparse
import json
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.ndimage import distance_transform_edt

import vct
from benchmarks import judges
from benchmarks.inputs import EXAMPLES
from benchmarks.scoring import scored, translating
from benchmarks.timing import quietly, table
from vct.imaging.reading import read_picture
from vct.imaging.sheets import Cell, draw_sheet
from vct.imaging.tensors import resized, working_size
from vct.imaging.writing import save_image

Pair = tuple[Image.Image, Image.Image]
Rows = Iterator[list[object]]
SITTERS = "ollie_avatar-4.webp", "ollie_avatar-5.webp"  # held out, like these portraits
PORTRAITS = "van_gogh_self_portrait.jpg", "adele_bloch_bauer.jpg"
load = cache(vct.load)


def read(file: Path) -> Image.Image:
    picture = read_picture(file)
    return resized(picture, working_size(picture.rgb.size, 512, 4)).rgb


class Study:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        names = sorted({file.name[:2] for file in (args.pairs / "scenes").iterdir()})
        self.scenes = [args.pairs / "scenes" / name for name in names[not args.tuning :: 2]]

    def drawn(self, job: str, pairs: list[Pair], **fixed: Any) -> Iterator[tuple[str, Any]]:
        """Each variant's name, and its pictures with their scores."""
        sheet = [[Cell(content), Cell(reference)] for content, reference in pairs]
        for variant in self.args.variants:
            options = fixed | variant
            found = scored(translating(load(options.pop("model", "lite")), **options), pairs)
            for row, image in zip(sheet, found.images, strict=True):
                row.append(Cell(image, json.dumps(variant)))
            save_image(draw_sheet(sheet, 384), self.args.output / f"{job}.jpg")
            yield json.dumps(variant), found

    def species(self) -> Rows:
        """With --crossed, each content takes the next references, and not its own."""
        folder, shifts = self.args.pairs / "animals", range(1, self.args.crossed + 1) or [0]
        numbers = [(k + 1, (k + shift) % 8 + 1) for shift in shifts for k in range(8)]
        pairs = [
            (read(folder / f"{i}-content.jpg"), read(folder / f"{j}-reference.jpg"))
            for i, j in numbers
        ]
        yield ["variant", "named as the reference", "layout distance", "texture"]
        apart = np.mean([judges.layout_distance(*pair) for pair in pairs])
        yield ["the reference itself", "", f"{apart:.3f}", ""]
        for name, (images, scores) in self.drawn("species", pairs):
            both = list(zip(images, pairs, strict=True))
            right = sum(judges.named(pair[1])[0] in judges.named(image) for image, pair in both)
            layout = np.mean([judges.layout_distance(image, pair[0]) for image, pair in both])
            yield [name, f"{right} of {len(pairs)}", f"{layout:.3f}", f"{scores[:, 2].mean():.3f}"]

    def portraits(self) -> Rows:
        sitters = [read(self.args.pictures / "photos" / name) for name in SITTERS]
        paintings = [read(self.args.pictures / "paintings" / name) for name in PORTRAITS]
        pairs = list(product(sitters, [*paintings, read(EXAMPLES / "tanguy.jpg")]))
        yield ["variant", "most that a face lightens, L*", "layout distance", "texture"]
        for name, (images, scores) in self.drawn("portraits", pairs):
            both = [(image, content) for image, (content, _) in zip(images, pairs, strict=True)]
            lighter = max(judges.face_lightening(*pair) for pair in both)
            layout = np.mean([judges.layout_distance(*pair) for pair in both])
            yield [name, f"{lighter:+.1f}", f"{layout:.3f}", f"{scores[:, 2].mean():.3f}"]

    def photo(self) -> Rows:
        def opened(role: str) -> list[Image.Image]:
            return [read_picture(f"{scene}-{role}.jpg").rgb for scene in self.scenes]

        def row(name: str, images: list[Image.Image]) -> list[object]:
            figures = []
            for scene, image, (content, reference) in zip(self.scenes, images, pairs, strict=True):
                regions = [
                    judges.regions_of(Path(f"{scene}-{r}-regions.png"))
                    for r in ("content", "reference")
                ]
                distance = judges.regional_distance([image, reference], regions)
                figures.append((distance, judges.edges_kept(image, content)))
            return [name, *(f"{mean:.2f}" for mean in np.mean(figures, 0))]

        pairs = list(zip(opened("content"), opened("reference"), strict=True))
        yield [f"{len(pairs)} scenes", "regional colour distance", "edges kept"]
        yield row("published, with masks", opened("published"))
        for name, found in self.drawn("photo", pairs, preset="photo"):
            yield row(name, found.images)

    def selecting(self) -> Rows:
        """One point for each marked region of 3% or more: the one furthest inside it."""
        overlaps = []
        for scene, role in product(self.scenes, ("content", "reference")):
            regions = judges.regions_of(Path(f"{scene}-{role}-regions.png"))
            picture = read_picture(f"{scene}-{role}.jpg").rgb.resize(regions.shape[::-1])
            for area in (regions == k for k in range(8)):
                if 0.03 < area.mean() < 0.97:
                    depth = distance_transform_edt(np.pad(area, 1))[1:-1, 1:-1]
                    y, x = divmod(int(depth.argmax()), area.shape[1])
                    chosen = np.asarray(load("lite").select(picture, (x, y))) > 127
                    overlaps.append((area & chosen).sum() / (area | chosen).sum())
        yield ["regions", "mean overlap (IoU)", "median"]
        yield [len(overlaps), f"{np.mean(overlaps):.2f}", f"{np.median(overlaps):.2f}"]


def main() -> None:
    jobs = ["species", "portraits", "photo", "selecting"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path, help="with the folders animals and scenes")
    parser.add_argument("pictures", type=Path, help="the training program's folder of pictures")
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs)
    parser.add_argument(
        "--variants", nargs="+", type=json.loads, default=[{}, {"model": "mini"}], metavar="JSON"
    )
    parser.add_argument("--crossed", type=int, default=0, choices=range(8), help="for species")
    parser.add_argument("--tuning", action="store_true", help="the scenes that were tuned on")
    parser.add_argument("--output", type=Path, default=Path("out/applications"))
    args = parser.parse_args()
    quietly()
    for job in args.jobs:
        rows = getattr(Study(args), job)()
        table(next(rows), rows)


if __name__ == "__main__":
    main()
