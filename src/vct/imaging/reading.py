"""Any ordinary picture, read as a viewer shows it: upright, in sRGB, with its alpha apart."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from pathlib import Path

import numpy as np
import pillow_heif
import xxhash
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from vct.errors import VctError, explained, unread_format, warn
from vct.files import PathLike
from vct.imaging import tiffs
from vct.imaging.colour import code_points, in_srgb

pillow_heif.register_heif_opener()

FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "GIF", "BMP")  # JPEG's reader opens MPO
SUFFIXES = {s: name for s, name in Image.registered_extensions().items() if name in FORMATS}
SUFFIXES[".mpo"] = "JPEG"
RAW = ".dng .cr2 .cr3 .nef .nrw .arw .orf .raf .rw2 .pef .srw"
UNREAD = dict.fromkeys(RAW.split(), tiffs.RAW_FILE) | {
    ".psd": "a Photoshop document",
    ".jxl": "JPEG XL",
    ".exr": "OpenEXR",
}
MOST_PIXELS = 500_000_000
TOO_LARGE = f"it has more than the limit of {MOST_PIXELS // 10**6} megapixels"
_LIMIT_LOCK = threading.RLock()


@dataclass(frozen=True)
class Picture:
    rgb: Image.Image
    alpha: Image.Image | None = None
    dpi: tuple[float, float] | None = None  # across and down, if its file says

    def __hash__(self) -> int:
        return hash(self.digest)

    def image(self) -> Image.Image:
        """A copy with its alpha joined on, and any `info["dpi"]`."""
        image = self.rgb.copy()
        image.info = {"dpi": self.dpi} if self.dpi else {}
        if self.alpha is not None:
            image.putalpha(self.alpha)
        return image

    @cached_property
    def digest(self) -> str:
        """Names the pixels, whatever file they came in."""
        state = xxhash.xxh3_128(repr(self.rgb.size).encode())
        for plane in filter(None, (self.rgb, self.alpha)):
            state.update(plane.tobytes())
        return state.hexdigest()


PictureSource = PathLike | Image.Image | np.ndarray | Picture


def name_of(source: PictureSource) -> str:
    return "in memory" if isinstance(source, Picture | Image.Image | np.ndarray) else str(source)


@contextmanager
def open_picture(path: PathLike) -> Iterator[Image.Image]:
    """Read a file's header, and none of its pixels yet."""
    with explained(f"cannot read {path}", Exception), _our_limit():  # Pillow raises many kinds
        try:
            image = Image.open(Path(path), formats=FORMATS)
        except UnidentifiedImageError:
            if kind := UNREAD.get(Path(path).suffix.lower()):
                raise unread_format(kind) from None
            raise ValueError(f"it is damaged, or not a {', '.join(FORMATS)} picture") from None
        except Image.DecompressionBombError:
            raise ValueError(TOO_LARGE) from None
        with image:
            if image.width * image.height > MOST_PIXELS:
                raise ValueError(TOO_LARGE)
            yield image


@contextmanager
def _our_limit() -> Iterator[None]:
    """Pillow's own limit is below a phone's 200 megapixels. It is global, so it is put back."""
    with _LIMIT_LOCK:
        theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MOST_PIXELS
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = theirs


def read_picture(source: PictureSource) -> Picture:
    if isinstance(source, Picture):
        return source
    if isinstance(source, np.ndarray):
        source = _from_array(source)
    if isinstance(source, Image.Image):
        return _as_shown(source, "the picture")
    if not isinstance(source, str | os.PathLike):
        raise VctError(
            f"a picture is a path, a PIL image or a NumPy array, not {type(source).__name__}"
        )
    with explained(f"cannot read {source}", Exception):  # the decoders raise many kinds
        if Path(source).suffix.lower() in RAW.split():  # of which Pillow would read a thumbnail
            raise unread_format(tiffs.RAW_FILE)
        if deep := tiffs.read_deep_tiff(Path(source), MOST_PIXELS):
            return _as_shown(deep, str(source))
    with open_picture(source) as image:
        return _as_shown(image, str(source))


def _from_array(array: np.ndarray) -> Image.Image:
    """As scikit-image has pictures: rows, columns, then grey, grey and alpha, RGB or RGBA."""
    if not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)) or not array.size:
        raise VctError(f"a picture's array is [height, width, 1 to 4], not {list(array.shape)}")
    if array.shape[0] * array.shape[1] > MOST_PIXELS:
        raise VctError(f"cannot read the array: {TOO_LARGE}")
    white = {"uint8": 255, "uint16": 65535, "bool": 1}.get(array.dtype.name)
    if not white and not (array.dtype.kind == "f" and -1e-3 < array.min() <= array.max() < 1.001):
        raise VctError(
            "a picture's array holds uint8, uint16, bool, or floats from 0 to 1; "
            f"this one's {array.dtype} values do not fit that"
        )
    if white != 255:
        array = (array.astype(np.float32) * (255 / (white or 1))).round().astype(np.uint8)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _as_shown(image: Image.Image, name: str) -> Picture:
    with explained(f"cannot read {name}", Exception):  # Pillow's decoders raise many kinds
        if 0 in image.size:
            raise VctError(f"cannot read {name}: it has no pixels")
        if getattr(image, "is_animated", False) and image.format != "MPO":
            warn(f"{name} has several frames; only one is used")
        if image.width * image.height > MOST_PIXELS:
            raise ValueError(TOO_LARGE)
        profile, codes, dpi = image.info.get("icc_profile"), code_points(image), _dpi(image)
        image = _in_8_bits(ImageOps.exif_transpose(image))
        alpha = None
        if image.has_transparency_data:
            image = image.convert("LA" if image.mode in ("L", "LA", "La") else "RGBA")
            alpha = image.getchannel("A")
        rgb = in_srgb(image, profile, codes, name)
    rgb.info.clear()
    return replace(Picture(rgb) if alpha is None else cut_out(rgb, alpha), dpi=dpi)


def _dpi(image: Image.Image) -> tuple[float, float] | None:
    """Pillow makes up 72 for a JPEG without one, and 1 for a TIFF; so those are read from EXIF."""
    tags, stated = image.getexif(), image.info.get("dpi")
    is_unsure = image.format in ("TIFF", "JPEG", "MPO") and not image.info.get("jfif_unit")
    if not stated or is_unsure:
        per_inch = {2: 1, 3: 2.54}.get(tags.get(Tag.ResolutionUnit, 2), 0)
        stated = [tags.get(Tag.XResolution, 0), tags.get(Tag.YResolution, 0)]
        stated = [per_inch * x if isinstance(x, Real) else 0 for x in stated]
    across, down = (float(x) for x in stated)
    if not (1 < across < 65_536 and 1 < down < 65_536):
        return None
    return (down, across) if tags.get(Tag.Orientation) in (5, 6, 7, 8) else (across, down)


def cut_out(rgb: Image.Image, alpha: Image.Image) -> Picture:
    """The picture with this alpha. Colours that it hides wholly are gone from here on."""
    return Picture(
        Image.composite(rgb, Image.new("RGB", rgb.size), alpha.point([0] + [255] * 255)), alpha
    )


def _in_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greys to white."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    values = np.asarray(image)
    levels = np.nan_to_num(values * np.float32(255 / tiffs.white_of(values, 8 * values.itemsize)))
    grey = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def pictures_in(sources: Iterable[Path]) -> list[Path]:
    """Files as given, and each folder's visible pictures, each once."""
    found = (path for source in sources for path in listing(source))
    return list({path.absolute(): path for path in found}.values())


def listing(source: Path, deep: bool = False, avoid: Path | None = None) -> list[Path]:
    """With `deep`, also the pictures in visible subfolders, other than `avoid` and links."""
    with explained(f"cannot read {source}", OSError):
        source.stat()
        found = _walk(source, deep, avoid) if source.is_dir() else [source]
    if not found:
        raise VctError(f"there are no pictures in {source}")
    return found


def _walk(folder: Path, deep: bool, avoid: Path | None) -> list[Path]:
    found, unread = [], []
    for path in sorted(p for p in folder.iterdir() if not p.name.startswith(".")):
        if not path.is_dir():
            found += [path] * (path.suffix.lower() in SUFFIXES)
            unread += [path] * (path.suffix.lower() in UNREAD)
        elif deep and not path.is_symlink() and not (avoid and path.resolve() == avoid.resolve()):
            found += _walk(path, deep, avoid)
    if unread:
        others = f" and {len(unread) - 1} more" * (len(unread) > 1)
        kind = UNREAD[unread[0].suffix.lower()]
        warn(f"leaving out {unread[0]} ({kind}){others}; export them as JPEG, PNG or TIFF")
    return found
