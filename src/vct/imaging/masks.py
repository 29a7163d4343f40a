"""Masks, for a content or for references: white chooses, and black or transparent leaves out."""

from collections.abc import Sequence
from typing import Any

from PIL import Image, ImageChops

from vct.errors import VctError
from vct.imaging.reading import Picture, PictureSource, name_of, read_picture

NOISE = 12  # lossy formats leave black and white this far off
LEVELS = [min(max(round((x - NOISE) * 255 / (255 - 2 * NOISE)), 0), 255) for x in range(256)]

Pictures = PictureSource | Sequence[PictureSource]
MOST = 32  # references, concepts or LoRAs in one call


def read_mask(source: PictureSource, picture: Picture) -> Image.Image:
    """The mask in grey, at the picture's size. It may have any size with the same shape."""
    drawn, (width, height) = read_picture(source), picture.rgb.size
    mask = drawn.rgb.convert("L")
    if drawn.alpha is not None:
        mask = ImageChops.multiply(mask, drawn.alpha)
    skew = abs(mask.width * height - mask.height * width)
    if skew > max(0.01 * mask.width * height, width, height):
        raise VctError(
            f"the mask {name_of(source)} is {mask.width}x{mask.height}, "
            f"which is not the shape of its picture, {width}x{height}"
        )
    mask = mask.point(LEVELS).resize((width, height), Image.Resampling.BOX)
    if mask.getbbox() is None:
        raise VctError(f"the mask {name_of(source)} has no white area")
    return mask


def read_references(reference: Pictures | None, mask: Pictures | None = None) -> list[Picture]:
    sources, masks = listed(reference, "references"), listed(mask, "reference masks")
    if masks and len(masks) != len(sources):
        raise VctError(f"give one mask for each reference: not {len(masks)} for {len(sources)}")
    pictures = [read_picture(source) for source in sources]
    return list(map(_cut_out, pictures, masks)) if masks else pictures


def _cut_out(picture: Picture, source: PictureSource) -> Picture:
    """The picture, transparent where the mask is black."""
    mask = read_mask(source, picture)
    if picture.alpha is not None:
        mask = ImageChops.multiply(mask, picture.alpha)
    return Picture(picture.rgb, mask)


def listed(given: Any, what: str) -> list[Any]:
    """None, one or several, as a list."""
    items = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if len(items) > MOST:
        raise VctError(f"there are {len(items)} {what}; the limit is {MOST}")
    return items
