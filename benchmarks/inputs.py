"""The pictures that the benchmarks work on."""

from pathlib import Path

from PIL import Image, ImageOps

EXAMPLES = Path(__file__).parent.parent / "examples"


def photographs(folder: Path, shape: tuple[int, int], count: int) -> list[Path]:
    """Different crops of the examples, so that no work can be shared between them."""
    folder.mkdir(parents=True)
    names = ("coffee", "chelsea", "rocket", "astronaut")
    for k in range(count):
        with Image.open(EXAMPLES / f"{names[k % 4]}.jpg") as image:
            part = image.crop((k // 4 % 64, k // 256, *image.size))
        ImageOps.fit(part, shape).save(folder / f"{k:04}.png")
    return sorted(folder.iterdir())
