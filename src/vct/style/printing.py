"""Enlarging in the reference's own paint, so that a result is sharp at any size.

Each step enlarges by 2 at most, and steepens the edges that it would blur. The last, and every
second one before it, also borrows two octaves from the reference: one alone would be mere grain.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vct.imaging.filters import bilateral_filter, blur_along, line_directions
from vct.imaging.tensors import luma, to_image, to_levels
from vct.progress import OnProgress, Stage
from vct.style.borrowing import STRIDE, Source, Stock, Surface

STEEPNESS = 3.5  # the factor on an edge's slope, in a step that doubles
COMBING, FLAT_COMBING = 3, 6  # pixels along which the first step's picture is smoothed
STRIP_PIXELS = 2**18


def enlarge_in_paint(
    image: Image.Image,
    size: tuple[int, int],
    sources: Sequence[Source],
    progress: OnProgress = None,
) -> Image.Image:
    start, rng = image.size, torch.Generator().manual_seed(0)
    zoom = math.sqrt(size[0] * size[1] / (start[0] * start[1]))
    steps = max(math.ceil(math.log2(zoom) - 0.1), 1)
    for done in Stage("enlarging", steps, progress):
        share, stock = (done + 1) / steps, None
        width, height = (round(a * (b / a) ** share) for a, b in zip(start, size, strict=True))
        if steps > 1 and not done:
            is_flat = all(source.surface is Surface.FLAT for source in sources)
            image = _combed(image.resize((width, height), Image.Resampling.BICUBIC), is_flat)
        elif (steps - done) % 2:
            stock = Stock(sources, zoom**share, zoom ** min(2 / steps, 1), width * height, rng)
        image = _step(image, (width, height), STEEPNESS ** (math.log2(zoom) / steps), stock)
    return image


def _combed(image: Image.Image, is_flat: bool) -> Image.Image:
    """Specks a pixel wide would grow into blots, so they are drawn out along the strokes."""
    combed, margin = Image.new("RGB", image.size), 32
    for top in range(0, image.height, rows := max(4 * STRIP_PIXELS // image.width, margin)):
        first, last = max(top - margin, 0), min(top + rows + margin, image.height)
        x = to_levels(image.crop((0, first, image.width, last))) / 127.5 - 1
        if is_flat:  # its grain is to come from the paper, at full size
            x = bilateral_filter(x, x, 7, 0.08)
        x = blur_along(x, line_directions(luma(x), 3), FLAT_COMBING if is_flat else COMBING)
        combed.paste(to_image(x[:, :, top - first :]), (0, top))
    return combed


def _step(
    image: Image.Image, size: tuple[int, int], steepness: float, stock: Stock | None
) -> Image.Image:
    """A strip at a time, so that memory stays small."""
    (width, height), large = size, Image.new("RGB", size)
    if stock:
        chosen, gains = stock.choose(image, size)
    count = max(STRIP_PIXELS // (width * STRIDE), 2)
    for row in range(0, -(-height // STRIDE), count):
        top, bottom = row * STRIDE, min((row + count) * STRIDE, height)
        strip = _steepened(image, size, range(top, bottom), steepness)
        if stock:
            these = slice(row, row + count + 1)
            strip += stock.detail(chosen[these], gains[these])[: bottom - top, :width]
        levels = strip[0].add_(0.5).clamp_(0, 255).byte().permute(1, 2, 0)
        large.paste(Image.fromarray(levels.numpy()), (0, top))
    return large


def _steepened(image: Image.Image, size: tuple[int, int], rows: range, steepness: float) -> Tensor:
    """These rows of the enlargement. Values move towards their neighbourhood's least or most."""
    top, bottom = (y * image.height / size[1] for y in (rows.start, rows.stop))
    first, last = max(int(top) - 4, 0), min(int(bottom) + 5, image.height)
    part, box = (
        image.crop((0, first, image.width, last)),
        (0, top - first, image.width, bottom - first),
    )
    x = to_levels(part.resize((size[0], len(rows)), Image.Resampling.BICUBIC, box))
    low, high = (
        to_levels(_extreme(part, pick).resize((size[0], len(rows)), Image.Resampling.BILINEAR, box))
        for pick in (np.minimum, np.maximum)
    )
    half = (high - low) / 2
    t = ((x - low - half) / (half + 1)).clamp_(-1, 1)
    return x.addcmul_(half, t * steepness / (1 + (steepness - 1) * t.abs()) - t)


def _extreme(image: Image.Image, pick: np.ufunc) -> Image.Image:
    """Over 3 by 3 pixels. Pillow's own rank filters sort, which is far slower."""
    x = np.array(image)
    for view in (x, x.swapaxes(0, 1)):
        view[1:] = pairs = pick(view[1:], view[:-1])
        view[:-1] = pick(view[:-1], pairs)
    return Image.fromarray(x)
