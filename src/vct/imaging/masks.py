"""Masks, for a content or for references: white chooses, and black or transparent leaves out."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageChops

from vct.errors import VctError
from vct.imaging.reading import Picture, PictureSource, cut_out, name_of, pictures_in, read_picture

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
    return list(map(_masked, pictures, masks)) if masks else pictures


def _masked(picture: Picture, source: PictureSource) -> Picture:
    """The picture, transparent where the mask is black."""
    mask = read_mask(source, picture)
    if picture.alpha is not None:
        mask = ImageChops.multiply(mask, picture.alpha)
    return cut_out(picture.rgb, mask)


def listed(given: Any, what: str) -> list[Any]:
    """None, one or several, as a list."""
    items = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if len(items) > MOST:
        raise VctError(f"there are {len(items)} {what}; the limit is {MOST}")
    return items


def pair_files(references: Sequence[Path], masks: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The references' files, and each one's mask. Files pair by place, and folders by name."""
    if not masks:
        return pictures_in(references), []
    groups = [(references, masks)]
    if len(masks) == len(references):
        groups = [([one], [mask]) for one, mask in zip(references, masks, strict=True)]
    elif not any(map(os.path.isdir, (*references, *masks))):
        raise VctError(f"give one mask for each reference: not {len(masks)} for {len(references)}")
    pairs = {}
    for ours, theirs in groups:
        pictures, candidates = pictures_in(ours), pictures_in(theirs)
        is_chosen = len(candidates) == 1 and len(theirs) == len(pictures) and theirs[0].is_file()
        for picture in pictures:
            mask = candidates[0] if is_chosen else _named_after(picture, candidates)
            pairs[picture.absolute(), mask.absolute()] = picture, mask
    return [picture for picture, _ in pairs.values()], [mask for _, mask in pairs.values()]


def _named_after(picture: Path, masks: Sequence[Path]) -> Path:
    name = f"({re.escape(picture.stem)}|{re.escape(picture.name)})"
    pattern = f"{name}([-_. ]?mask)?|mask[-_. ]?{name}"
    found = [m for m in masks if re.fullmatch(pattern, m.stem, re.I) and not m.samefile(picture)]
    if len(found) != 1:
        raise VctError(
            f"folders of references and masks pair by name, and {picture} has {len(found)} masks "
            f"named like {picture.stem}.png or {picture.stem}-mask.png"
        )
    return found[0]
