"""Bringing a result from the working size back to its content's, a strip at a time."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vct.imaging.tensors import blur, luma, ramp

STRIP_PIXELS = 2**21

ALIKE = (0.8, 0.95)  # correlations between which the content's fine detail fades in
FLAT = 0.004  # contrast below this says nothing about structure


def enlarge(
    result: Image.Image, seen: Image.Image, gain: Image.Image, content: Image.Image
) -> Image.Image:
    """Add, by `gain`, the light and dark that `content` has and its small copy `seen` lacks."""
    (width, height), seen = content.size, seen.convert("L")
    if width * height <= result.width * result.height:
        return result.resize(content.size, Image.Resampling.LANCZOS)
    large, rows = Image.new("RGB", content.size), max(STRIP_PIXELS // width, 1)
    for top in range(0, height, rows):
        bottom = min(top + rows, height)
        box = 0, top * result.height / height, result.width, bottom * result.height / height
        size = width, bottom - top
        base, low = (
            np.asarray(x.resize(size, Image.Resampling.LANCZOS, box)) for x in (result, seen)
        )
        detail = np.asarray(content.crop((0, top, width, bottom)).convert("L"), np.float32) - low
        detail *= np.asarray(gain.resize(size, Image.Resampling.BILINEAR, box))
        strip = base + detail.round().astype(np.int16)[..., None]
        large.paste(Image.fromarray(strip.clip(0, 255).astype(np.uint8)), (0, top))
    return large


def detail_gain(result: Tensor, content: Tensor) -> Tensor:
    """How strongly the content's finest scale survives in the result; 0 where it was repainted.

    Two scales have to agree, because an edge that was kept says nothing of the texture around it.
    """
    ours, theirs = luma(result), luma(content)
    gains = []
    for fine, broad in ((0.01, 0.8), (0.8, 2)):
        x, y = (blur(plane, fine) - blur(plane, broad) for plane in (ours, theirs))
        xy, xx, yy = blur(x * y, 2), blur(x * x, 2) + FLAT**2, blur(y * y, 2) + FLAT**2
        alike = ramp(xy / (xx * yy).sqrt(), *ALIKE)
        gains.append(alike * (xy / yy).clamp(0, 1.5))
    return torch.minimum(*gains)
