"""Pictures as tensors, [batch, channels, height, width]: to and from, and filters on them."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import xxhash
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from vct.imaging.reading import Picture

SHORTEST_SIDE = 32
LUMA = 0.299, 0.587, 0.114
TO_XYZ = torch.tensor(  # from linear sRGB, relative to D65's white
    [[0.43395, 0.37621, 0.18984], [0.21267, 0.71516, 0.07217], [0.01776, 0.10948, 0.87276]]
)


def working_size(size: Sequence[int], side: int, multiple: int) -> tuple[int, int]:
    """The same shape with about side² pixels; only very thin pictures are stretched."""
    widest = (side / SHORTEST_SIDE) ** 2
    root = math.sqrt(min(max(size[0] / size[1], 1 / widest), widest))
    return round(side * root / multiple) * multiple, round(side / root / multiple) * multiple


def resized(picture: Picture, size: tuple[int, int]) -> Picture:
    """Colours hidden under full transparency do not survive this."""
    if picture.alpha is None:
        return Picture(picture.rgb.resize(size, Image.Resampling.LANCZOS))
    premultiplied = picture.image().convert("RGBa")
    image = premultiplied.resize(size, Image.Resampling.LANCZOS).convert("RGBA")
    return Picture(image.convert("RGB"), image.getchannel("A"))


def to_pixels(picture: Picture, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Colours [1, 3, height, width] in [−1, 1], and opacity [1, 1, height, width] in [0, 1]."""
    picture = resized(picture, size)
    pixels = to_levels(picture.rgb).contiguous() / 127.5 - 1
    if picture.alpha is None:
        return pixels, torch.ones_like(pixels[:, :1])
    opacity = to_plane(picture.alpha, size)
    return _filled(pixels, opacity), opacity


def to_levels(image: Image.Image) -> Tensor:
    """[1, channels, height, width], from 0 to 255."""
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)[None].float()


def to_plane(grey: Image.Image, size: tuple[int, int]) -> Tensor:
    """[1, 1, height, width] in [0, 1]."""
    return torch.from_numpy(np.array(grey.resize(size, Image.Resampling.BOX)))[None, None] / 255


def to_mask(plane: Tensor, size: tuple[int, int]) -> Image.Image:
    levels = (255 * plane[0, 0]).round().clamp(0, 255).byte()
    return Image.fromarray(levels.numpy()).resize(size, Image.Resampling.BILINEAR)


def to_image(pixels: Tensor) -> Image.Image:
    levels = ((pixels[0] + 1) * 127.5).round().clamp(0, 255).byte()
    return Image.fromarray(levels.permute(1, 2, 0).cpu().numpy())


def _filled(pixels: Tensor, opacity: Tensor) -> Tensor:
    """Spread visible colours into transparent areas, so that no false edge is drawn around them."""
    if max(pixels.shape[2:]) == 1:
        return pixels * (opacity > 0)
    weight = F.adaptive_avg_pool2d(opacity, ((pixels.size(2) + 1) // 2, (pixels.size(3) + 1) // 2))
    mean = F.adaptive_avg_pool2d(pixels * opacity, (weight.size(2), weight.size(3)))
    coarse = _filled(mean / weight.clamp(min=1e-12), weight)
    return torch.where(
        opacity > 0, pixels, F.interpolate(coarse, pixels.shape[2:], mode="bilinear")
    )


def blur(x: Tensor, sigma: float) -> Tensor:
    radius = math.ceil(2.5 * sigma)
    kernel = (-0.5 * (torch.arange(-radius, radius + 1) / sigma) ** 2).softmax(0)
    for padding in ([0, 0, radius, radius], [radius, radius, 0, 0]):
        padded, side = F.pad(x, padding, mode="replicate"), 3 if padding[0] else 2
        x = torch.zeros_like(x)
        for k, weight in enumerate(kernel.tolist()):
            x.add_(padded.narrow(side, k, x.size(side)), alpha=weight)
    return x


def ramp(x: Tensor, start: float, end: float) -> Tensor:
    """0 up to `start` and 1 from `end` on, whichever is the larger."""
    return ((x - start) / (end - start)).clamp(0, 1)


def mostly_visible(opacity: Tensor) -> Tensor:
    return opacity >= opacity.max() / 2


def blur_within(x: Tensor, area: Tensor, sigma: float) -> Tensor:
    """A blur in which only `area` counts."""
    return blur(x * area, sigma) / (blur(area, sigma) + 1e-3)


def softly_limited(strokes: Tensor, boldest: float) -> Tensor:
    """Faint strokes stay as they are, and none is much lighter or darker than `boldest`."""
    return strokes / (1 + (luma(strokes) / boldest).square()).sqrt()


def energy(x: Tensor, sigma: float) -> Tensor:
    """The mean square length of the vectors around each position."""
    return blur(x.square().sum(1, keepdim=True), sigma)


def luma(pixels: Tensor) -> Tensor:
    return torch.einsum("c,bchw->bhw", pixels.new_tensor(LUMA), pixels)[:, None]


def to_lab(pixels: Tensor) -> Tensor:
    """CIELAB, from sRGB in [−1, 1]."""
    rgb = (pixels.clamp(-1, 1) + 1) / 2
    linear = torch.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = _mixed(TO_XYZ, linear)
    x, y, z = torch.where(xyz > 0.008856, xyz ** (1 / 3), 7.787 * xyz + 16 / 116).unbind(1)
    return torch.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], 1)


def from_lab(lab: Tensor) -> Tensor:
    y = (lab[:, 0] + 16) / 116
    roots = torch.stack([y + lab[:, 1] / 500, y, y - lab[:, 2] / 200], 1)
    xyz = torch.where(roots > 0.206893, roots**3, (roots - 16 / 116) / 7.787)
    linear = _mixed(TO_XYZ.inverse(), xyz).clamp(0, 1)
    return (
        2 * torch.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear) - 1
    )


def _mixed(matrix: Tensor, planes: Tensor) -> Tensor:
    return (matrix @ planes.flatten(2)).view_as(planes)


def sample(
    planes: Tensor,
    points: Tensor,
    extent: Sequence[int],
    mode: str = "bilinear",
    padding: str = "border",
) -> Tensor:
    """[channels, *points.shape]: planes that span `extent`, read at these points, x + iy."""
    grid = torch.view_as_real(points) * (2 / torch.tensor(extent[::-1])) - 1
    read = F.grid_sample(planes, grid.view(1, len(points), -1, 2), mode, padding, False)
    return read.view(-1, *points.shape)


def rescaled(planes: Tensor, shape: Sequence[int]) -> Tensor:
    return F.interpolate(planes, tuple(shape), mode="bilinear", antialias=True)


def pixel_places(shape: Sequence[int]) -> Tensor:
    """[height, width]: each pixel's centre, as x + iy."""
    y, x = (torch.arange(side) + 0.5 for side in shape)
    return torch.complex(*torch.meshgrid(x, y, indexing="xy"))


def digest(pixels: Tensor) -> tuple[bytes, torch.Size]:
    """A key for caches."""
    return xxhash.xxh3_128_digest(pixels.numpy().tobytes()), pixels.shape
