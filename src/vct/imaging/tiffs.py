"""The TIFFs that Pillow misreads or refuses: those of floats, or of more than 8 bits."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag

from vct.errors import unread_format

SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
RAW_FILE = "a camera's raw file"
WHITE_IS_ZERO, GREY, RGB = 0, 1, 2
KEPT_TAGS = Tag.Orientation, Tag.ResolutionUnit, Tag.XResolution, Tag.YResolution


def read_deep_tiff(path: Path, most_pixels: int) -> Image.Image | None:
    """In 8-bit sRGB; or None if the file is for Pillow. Raises the libraries' errors."""
    with path.open("rb") as file:
        if file.read(4) not in SIGNATURES:
            return None
    import tifffile  # slow to import

    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        if page.is_dng or (page.is_reduced and page.subifds):
            raise unread_format(RAW_FILE)
        is_deep = np.max(page.bitspersample) > 8 or page.sampleformat != 1
        is_known = page.photometric in (WHITE_IS_ZERO, GREY, RGB) and page.imagedepth == 1
        if not (is_deep and is_known) or page.imagewidth * page.imagelength > most_pixels:
            return None
        levels = _levels(page)
        image = Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
        for tag in (page.tags[code] for code in KEPT_TAGS if code in page.tags):
            is_ratio = isinstance(tag.value, tuple)
            image.getexif()[tag.code] = (
                tag.value[0] / max(tag.value[1], 1) if is_ratio else int(tag.value)
            )
        return image


def _levels(page: Any) -> np.ndarray:
    """[height, width, channels]: grey or sRGB, and any alpha."""
    values = page.asarray()
    values = np.moveaxis(values, 0, 2) if page.axes == "SYX" else np.atleast_3d(values)
    count, extra = 3 if page.photometric == RGB else 1, (*page.extrasamples, 0)[0]
    white = white_of(values[..., :count], np.max(page.bitspersample))
    shares = np.nan_to_num(values[..., : count + bool(extra)].astype(np.float32) / white).clip(0, 1)
    colours, alpha = np.split(shares, [count], 2)
    if extra == 1:  # premultiplied
        colours = (colours / alpha.clip(1e-6)).clip(0, 1)
    if page.photometric == WHITE_IS_ZERO:
        colours = 1 - colours
    if page.iccprofile:  # before any rounding, which would band a linear picture's shadows
        import imagecodecs

        spaces: dict[str, Any] = {
            "colorspace": "rgb" if count == 3 else "gray",
            "outcolorspace": "rgb",
        }
        srgb, own = imagecodecs.cms_profile("srgb"), np.ascontiguousarray(colours)
        colours = imagecodecs.cms_transform(own, page.iccprofile, srgb, planar=False, **spaces)
    return (255 * np.concatenate([colours, alpha], 2).clip(0, 1)).round().astype(np.uint8)


def white_of(values: np.ndarray, bits: int) -> float:
    """Floats and 32-bit integers do not say which value is white, so their values have to."""
    if values.dtype.kind != "f":
        full = 2 ** (int(bits) - (values.dtype.kind == "i")) - 1
        if values.min() < 0:
            raise ValueError("it has negative values; export it with 8 or 16 unsigned bits")
        return next(x for x in (255, 65535, full) if values.max() <= x) if bits > 16 else full
    low, high = np.nanpercentile(values, [1, 99])
    for least, white in ((0, 1), (16, 255), (4096, 65535)):
        if low > -0.05 * white and least <= high <= 1.2 * white:
            return white
    raise ValueError(
        f"its floats run from {low:.3g} to {high:.3g}, which leaves white unclear; "
        "export it with 8 or 16 bits"
    )
