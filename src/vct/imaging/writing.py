"""Saving a picture in the format that its name asks for, with texts in its metadata."""

import io
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image, PngImagePlugin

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
    kind = format_of(path, image.size)
    if image.mode == "RGBA" and kind in WITHOUT_ALPHA:
        message = f"{path} is laid on white, since {kind} cannot hold the picture's alpha"
        warn(message)
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    options = _metadata(kind, texts or {})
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


def _metadata(kind: str, texts: dict[str, str]) -> dict[str, Any]:
    texts = {name: text.encode(errors="replace").decode() for name, text in texts.items()}
    if kind == "PNG":
        chunks = PngImagePlugin.PngInfo()
        for name, text in texts.items():
            chunks.add_text(name, text)
        return {"pnginfo": chunks}
    if kind == "GIF":
        return {"comment": texts.get("vct", "")}
    exif = Image.Exif()
    if "vct" in texts:
        exif[ExifTags.Base.ImageDescription] = texts["vct"]
    if "parameters" in texts:
        comment = b"UNICODE\0" + texts["parameters"].encode("utf-16-be")
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.UserComment: comment}
    return {"exif": exif.tobytes()}
