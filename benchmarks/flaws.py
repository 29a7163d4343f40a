"""The flaws that show in print, each as a measure on a picture that brings it out."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from scipy.ndimage import distance_transform_edt, gaussian_filter, gaussian_filter1d
from scipy.spatial import KDTree
from skimage.color import rgb2lab

Draw = Callable[..., Image.Image]  # from a content and a reference


def lab(image: Image.Image) -> np.ndarray:
    return rgb2lab(np.asarray(image))


def coarse_gap(one: Image.Image, other: Image.Image, across: int = 24) -> float:
    """The mean CIELAB distance between copies that are this many pixels wide."""
    size = across, round(across * one.height / one.width)
    a, b = (lab(x.resize(size, Image.Resampling.BOX)) for x in (one, other))
    return float(np.linalg.norm(a - b, axis=2).mean())


def finest_octave(image: Image.Image) -> float:
    """The root mean square of what halving the picture loses, in grey levels."""
    grey = image.convert("L")
    half = grey.resize((grey.width // 2, grey.height // 2), Image.Resampling.LANCZOS)
    back = half.resize(grey.size, Image.Resampling.LANCZOS)
    return float((np.asarray(grey, np.float32) - np.asarray(back)).std())


def stain(result: Image.Image, reference: Image.Image) -> float:
    """How far in CIELAB's hue plane the worst hundredth is from the reference's nearest colour."""
    ours, theirs = (lab(x).reshape(-1, 3)[::5] for x in (result, reference))
    nearest = theirs[KDTree(theirs).query(ours)[1]]
    return float(np.quantile(np.linalg.norm((ours - nearest)[:, 1:], axis=1), 0.99))


def rim(result: Image.Image) -> float:
    """The most by which a ring in the outer 5 px differs from those further in, as a factor."""
    grey = np.asarray(result.convert("L"), float)
    detail = grey - gaussian_filter(grey, 1)
    depth = distance_transform_edt(np.pad(np.ones_like(grey), 1))[1:-1, 1:-1]
    inner = detail[(depth > 8) & (depth <= 24)].std()
    return float(np.exp(max(abs(np.log(detail[depth == k].std() / inner)) for k in range(2, 6))))


def bands(draw: Draw, reference: Image.Image, side: int) -> float:
    """On an upright gradient: how much the rows' mean hues ripple, beside the columns'."""
    ramp = np.linspace((60, 90, 170), (240, 220, 200), side)[:, None].repeat(side, 1)
    hues = lab(draw(Image.fromarray(ramp.round().astype(np.uint8)), reference))[..., 1:]
    rows, columns = (x - gaussian_filter1d(x, 6, 0) for x in (hues.mean(1), hues.mean(0)))
    return float(rows[12:-12].std() / columns[12:-12].std())


def shapes_on_sky(side: int) -> tuple[Image.Image, np.ndarray]:
    """A tower and a tree, and each pixel's distance from them."""
    image = Image.new("RGB", (320, 320), (150, 185, 225))
    pen = ImageDraw.Draw(image)
    for shape, box in (
        (pen.rectangle, (40, 90, 100, 320)),
        (pen.ellipse, (170, 60, 270, 160)),
        (pen.rectangle, (216, 150, 224, 320)),
    ):
        shape(box, (50, 50, 40))
    image = image.resize((side, side), Image.Resampling.BICUBIC)
    return image, distance_transform_edt(np.asarray(image)[..., 2] > 130)


def halo(draw: Draw, reference: Image.Image, side: int) -> float:
    """How varied a sky's hues are 3 to 10 px from an outline, beside far off: 1 is no halo."""
    content, distance = shapes_on_sky(side)
    hues = lab(draw(content, reference))[..., 1:]
    near, far = hues[(distance > 3) & (distance <= 10)], hues[distance > 20]
    return float(near.std(0).sum() / far.std(0).sum())


def mottle(draw: Draw, reference: Image.Image, side: int) -> float:
    """The contrast of marks in a plain sky, in L*."""
    content, distance = shapes_on_sky(side)
    lightness = lab(draw(content, reference))[..., 0]
    return float(lightness[distance > 8].std())


def duotone_error(draw: Draw, content: Image.Image, other: Image.Image) -> float:
    """With a duotone of `other` as the reference: the share of the coarse error that remains."""
    answer, reference = (
        ImageOps.colorize(x.convert("L"), (20, 30, 90), (255, 220, 150)) for x in (content, other)
    )
    return coarse_gap(draw(content, reference), answer) / coarse_gap(content, answer)


def resaved(image: Image.Image) -> Image.Image:
    image.save(data := io.BytesIO(), "JPEG", quality=92)
    return Image.open(data).convert("RGB")
