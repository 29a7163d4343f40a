"""Saving a picture in the format that its name asks for, with texts in its metadata."""

import io
import struct
from functools import cache
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from vct.errors import VctError, explained, warn
from vct.files import write_atomically
from vct.imaging.reading import SUFFIXES

WITHOUT_ALPHA = ("JPEG", "BMP", "GIF")
LONGEST_SIDES = {"JPEG": 65_500, "WEBP": 16_383, "GIF": 65_535}


def format_of(path: Path, size: tuple[int, int] = (1, 1)) -> str:
    """The format that the name asks for, if it can hold a picture of this size."""
    if path.suffix.lower() not in SUFFIXES:
        raise VctError(f"cannot write {path}: end its name in .png, .jpg, .webp or the like")
    kind = SUFFIXES[path.suffix.lower()]
    if max(size) > LONGEST_SIDES.get(kind, max(size)):
        raise VctError(f"cannot write {path}: {kind} holds at most {LONGEST_SIDES[kind]} px a side")
    return kind


def save_image(
    image: Image.Image, path: Path, texts: dict[str, str] | None = None, overwrite: bool = True
) -> None:
    write_atomically(path, encoded(image, path, texts), overwrite)


def encoded(image: Image.Image, path: Path, texts: dict[str, str] | None = None) -> bytes:
    kind, dpi = format_of(path, image.size), image.info.get("dpi")
    if image.mode == "RGBA" and kind in WITHOUT_ALPHA:
        message = f"{path} is laid on white, since {kind} cannot hold the picture's alpha"
        warn(message)
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    options = _metadata(kind, texts or {}, dpi) | ({"dpi": dpi} if dpi else {})
    if image.mode != "L":
        options["icc_profile"] = _srgb()
    if kind in ("JPEG", "WEBP", "AVIF", "HEIF"):
        options["quality"] = 95
    elif kind == "PNG":
        options["compress_level"] = 1  # brushwork hardly compresses, and trying takes long
    data = io.BytesIO()
    with explained(f"cannot write {path}", Exception):  # Pillow's encoders raise many kinds
        image.save(data, kind, **options)
    return data.getvalue()


def for_notebook(image: Image.Image) -> bytes:
    """A PNG no larger than a screen, since the notebook's file keeps it."""
    small = image.copy()
    small.thumbnail((2048, 2048))
    return encoded(small, Path("shown.png"))


@cache
def _srgb() -> bytes:
    """With a fixed date in its header, so that equal pictures are equal files."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile[:24] + struct.pack(">6H", 2000, 1, 1, 0, 0, 0) + profile[36:]


def _metadata(kind: str, texts: dict[str, str], dpi: tuple[float, float] | None) -> dict[str, Any]:
    texts = {name: text.encode(errors="replace").decode() for name, text in texts.items()}
    if kind == "PNG":
        chunks = PngImagePlugin.PngInfo()
        for name, text in texts.items():
            chunks.add_text(name, text)
        return {"pnginfo": chunks}
    if kind == "GIF":
        return {"comment": texts.get("vct", "")}
    exif = Image.Exif()
    if dpi:  # WebP, AVIF and HEIF have no other place for it
        exif[ExifTags.Base.XResolution], exif[ExifTags.Base.YResolution] = dpi
        exif[ExifTags.Base.ResolutionUnit] = 2  # inches
    if "vct" in texts:
        exif[ExifTags.Base.ImageDescription] = texts["vct"]
    if "parameters" in texts:
        comment = b"UNICODE\0" + texts["parameters"].encode("utf-16-be")
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.UserComment: comment}
    # Pillow types the comment as BYTE. The standard, and A1111's reader, want UNDEFINED.
    entry = struct.pack(">H", ExifTags.Base.UserComment)
    return {"exif": exif.tobytes().replace(entry + b"\0\x01", entry + b"\0\x07", 1)}
