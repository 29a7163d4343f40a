"""Masks, for a content or for references: white chooses, and black or transparent leaves out."""

import os
import re
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageChops

from vct.errors import VctError, explained
from vct.imaging.reading import Picture, PictureSource, cut_out, name_of, pictures_in, read_picture

NOISE = 12  # lossy formats leave black and white this far off
LEVELS = [min(max(round((x - NOISE) * 255 / (255 - 2 * NOISE)), 0), 255) for x in range(256)]

Pictures = PictureSource | Sequence[PictureSource]
Points = Sequence[float] | Sequence[Sequence[float]]
MOST = 32  # references, concepts, LoRAs or points in one call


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
    return mask.point(LEVELS).resize((width, height), Image.Resampling.BOX)


def chosen_area(
    picture: Picture, mask: PictureSource | None, selected: Image.Image | None, invert: bool
) -> Image.Image | None:
    """What the mask and the selection choose between them, or with `invert` all the rest."""
    masks = list(filter(None, [None if mask is None else read_mask(mask, picture), selected]))
    if not masks:
        if invert:
            raise VctError("there is no mask or selection to invert")
        return None
    area = reduce(ImageChops.lighter, masks)
    area = ImageChops.invert(area) if invert else area
    if area.getbbox() is None:
        what = "the selection" if mask is None else f"the mask {name_of(mask)}"
        raise VctError(f"{what} has no white area{', once inverted' * invert}")
    return area


def checked_points(points: Points, picture: Picture) -> list[tuple[int, int]]:
    """One (x, y) or several, each a pixel of the picture."""
    (width, height), wanted = picture.rgb.size, "a point is (x, y), in pixels from the top left"
    with explained(wanted, TypeError, ValueError):
        pairs = np.array(points, float)
    if pairs.size and (pairs.ndim not in (1, 2) or pairs.shape[-1] != 2):
        raise VctError(wanted)
    for x, y in listed(pairs.reshape(-1, 2).tolist(), "points"):
        if not (0 <= x < width and 0 <= y < height):
            raise VctError(f"the point {x:g},{y:g} is outside the picture, of {width}x{height}")
    return [(int(x), int(y)) for x, y in pairs.reshape(-1, 2)]


def read_references(
    reference: Pictures | None,
    mask: Pictures | None = None,
    selected: Callable[[Picture], Image.Image] | None = None,
    invert: bool = False,
) -> list[Picture]:
    """Each is transparent outside its chosen area."""
    sources, masks = listed(reference, "references"), listed(mask, "reference masks")
    if masks and len(masks) != len(sources):
        raise VctError(f"give one mask for each reference: not {len(masks)} for {len(sources)}")
    if (selected and len(sources) != 1) or (invert and not sources):
        raise VctError(
            f"points on a reference need one reference, not {len(sources)}"
            if selected
            else "there is no reference mask to invert"
        )
    pictures = []
    for source, own in zip_longest(sources, masks):
        picture = read_picture(source)
        if area := chosen_area(picture, own, selected and selected(picture), invert):
            alpha = area if picture.alpha is None else ImageChops.multiply(area, picture.alpha)
            picture = cut_out(picture.rgb, alpha)
        pictures.append(picture)
    return pictures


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
