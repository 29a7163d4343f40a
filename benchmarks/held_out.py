"""The pictures that `mini` was not trained on."""

from pathlib import Path

from PIL import Image

from training.data import picture_files
from vct.imaging.reading import read_picture
from vct.imaging.tensors import resized, working_size


def held_out(folder: Path, split: str, side: int) -> tuple[list[Image.Image], list[Image.Image]]:
    """The photographs and the paintings of the "tuning" or "final" half, at the working size."""

    def read(kind: str) -> list[Image.Image]:
        pictures = map(read_picture, picture_files(folder, split, kind))
        return [resized(p, working_size(p.rgb.size, side, 4)).rgb for p in pictures]

    return read("photos"), read("paintings")
