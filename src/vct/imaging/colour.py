"""Into sRGB, from an ICC profile or from the code points of ITU-T H.273 (nclx, cICP)."""

import io
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms

from vct.errors import warn

D65 = 0.3127, 0.3290
REC_709, P3 = ((0.64, 0.33), (0.3, 0.6), (0.15, 0.06)), ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06))
PRIMARIES = {
    **dict.fromkeys((0, 1, 2), REC_709),  # 2 is "unspecified"
    5: ((0.64, 0.33), (0.29, 0.6), (0.15, 0.06)),
    **dict.fromkeys((6, 7), ((0.63, 0.34), (0.31, 0.595), (0.155, 0.07))),
    9: ((0.708, 0.292), (0.17, 0.797), (0.131, 0.046)),
    **dict.fromkeys((11, 12), P3),
}
AS_SRGB = 0, 1, 2, 6, 13, 14, 15  # viewers show stills with a video's curve as they do sRGB
PQ, HLG = HDR = 16, 18
PAPER_WHITE = 203  # cd/m², by ITU-R BT.2408
KNEE = 0.8  # of paper white: what is brighter is compressed, where it would else be cut off
HEADER_BYTES, STRIP_PIXELS = 2**16, 2**20


def _from_srgb(x: np.ndarray) -> np.ndarray:
    return np.where(x > 0.04045, ((x + 0.055) / 1.055) ** 2.4, x / 12.92)


def _from_pq(x: np.ndarray) -> np.ndarray:
    root = x ** (1 / 78.84375)
    light = ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
    return light * 10_000 / PAPER_WHITE


def _from_hlg(x: np.ndarray) -> np.ndarray:
    scene = np.where(x > 0.5, (np.exp((x - 0.55991073) / 0.17883277) + 0.28466892) / 12, x * x / 3)
    return scene**1.2 * 1000 / PAPER_WHITE


TO_LIGHT: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    **dict.fromkeys(AS_SRGB, _from_srgb),
    4: lambda x: x**2.2,
    5: lambda x: x**2.8,
    8: lambda x: x,
    PQ: _from_pq,
    HLG: _from_hlg,
}


def code_points(image: Image.Image) -> tuple[int, int] | None:
    """The primaries and the curve that its file states. Pillow reports neither for AVIF or PNG."""
    if stated := image.info.get("nclx_profile"):
        return stated["color_primaries"], stated["transfer_characteristics"]
    pattern = {"AVIF": rb"colrnclx\0(.)\0(.)", "PNG": rb"\0\0\0\x04cICP(.)(.)"}.get(
        image.format or ""
    )
    if not (pattern and (name := getattr(image, "filename", ""))):
        return None
    with Path(name).open("rb") as file:
        header = re.split(b"IDAT|mdat", file.read(HEADER_BYTES))[0]
    found = re.search(pattern, header, re.DOTALL)
    return (found[1][0], found[2][0]) if found else None


def in_srgb(
    image: Image.Image, profile: bytes | None, codes: tuple[int, int] | None, name: str
) -> Image.Image:
    """Raises ValueError."""
    if codes and (codes[1] in HDR or not profile):
        return _by_code_points(image.convert("RGB"), *codes)
    if profile:
        try:
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            mode = {"GRAY": "L", "CMYK": "CMYK"}.get(source.profile.xcolor_space, "RGB")
            if mode == "RGB" or image.mode.startswith(mode):  # else it outlived a conversion
                srgb = ImageCms.createProfile("sRGB")
                return ImageCms.buildTransform(source, srgb, mode, "RGB").apply(image.convert(mode))
        except (OSError, ImageCms.PyCMSError):
            warn(f"{name} has a damaged colour profile, and is taken to be sRGB")
    return image if image.mode == "RGB" else image.convert("RGB")


def _by_code_points(image: Image.Image, primaries: int, curve: int) -> Image.Image:
    if primaries not in PRIMARIES or curve not in TO_LIGHT:
        raise ValueError(
            f"its colour space (H.273: {primaries}, {curve}) is unknown; export as sRGB"
        )
    if PRIMARIES[primaries] == REC_709 and curve in AS_SRGB:
        return image
    matrix = np.linalg.solve(_to_xyz(REC_709), _to_xyz(PRIMARIES[primaries])).astype(np.float32)
    table = TO_LIGHT[curve](np.linspace(0, 1, 256)).astype(np.float32)
    levels = np.interp(np.linspace(0, 1, 2**14), _from_srgb(np.linspace(0, 1, 256)), range(256))
    levels, rows = levels.round().astype(np.uint8), max(STRIP_PIXELS // image.width, 1)
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        light = table[np.asarray(strip)] @ matrix.T
        if curve in HDR:
            peak = light.max(2, keepdims=True).clip(KNEE)
            light *= (KNEE + (1 - KNEE) * np.tanh((peak - KNEE) / (1 - KNEE))) / peak
        places = (light.clip(0, 1) * (len(levels) - 1) + 0.5).astype(np.uint16)
        image.paste(Image.fromarray(levels[places]), (0, top))
    return image


def _to_xyz(primaries: tuple[tuple[float, float], ...]) -> np.ndarray:
    *own, white = (np.array([x, y, 1 - x - y]) / y for x, y in (*primaries, D65))
    return np.stack(own, 1) * np.linalg.solve(np.stack(own, 1), white)
