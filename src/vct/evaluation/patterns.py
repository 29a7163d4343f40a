"""Styles made by formula, which have a right answer for any content, and references in them."""

import json
import math
import random
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from vct.errors import explained
from vct.evaluation import KINDS
from vct.imaging.reading import PictureSource, open_picture, read_picture
from vct.imaging.tensors import blur, to_image, to_pixels, working_size
from vct.imaging.writing import save_image

KEY, SIDE = "vct.pattern", 512


@dataclass(frozen=True)
class ProceduralStyle:
    """A palette from dark to light, and marks of one kind, direction and spacing."""

    kind: str
    palette: tuple[tuple[float, ...], ...]
    angle: float  # radians, of the direction across the marks
    spacing: float  # pixels
    seed: int

    @classmethod
    def draw(cls, seed: int, kind: str | None = None) -> "ProceduralStyle":
        rng = random.Random(seed)
        palette = tuple(
            tuple(min(max(tone + rng.gauss(0, 0.17), 0), 1) for _ in "rgb")
            for tone in (0.1, 0.35, 0.65, 0.9)
        )
        angle, spacing = rng.uniform(0, math.pi), rng.uniform(6, 14)
        return cls(kind or rng.choice(KINDS), palette, angle, spacing, seed)

    def __call__(self, rgb: Tensor) -> Tensor:
        """Redraw pictures: [batch, 3, height, width], in [0, 1]."""
        tone = blur(rgb.mean(1, keepdim=True), 0.8)
        across, along = self._axes(*rgb.shape[-2:])
        stripes = torch.cos(2 * math.pi * across)
        match self.kind:
            case "poster":
                tone = _steps(blur(tone, 1.5), len(self.palette))
            case "hatching":
                tone = tone + 0.25 * stripes
            case "dots":
                tone = tone + 0.17 * (stripes + torch.cos(2 * math.pi * along))
            case "ink":
                edge = blur(tone, self.spacing / 4) - blur(tone, self.spacing / 8)
                tone = (0.3 + 0.7 * blur(tone, 2)) * torch.sigmoid(4 - 300 * edge)
            case "dabs":
                return self._dabs(rgb, across, along)
        return self._colour(tone)

    def _axes(self, height: int, width: int) -> tuple[Tensor, Tensor]:
        """Each pixel's place across and along the marks, in spacings."""
        y, x = torch.arange(height)[:, None] / self.spacing, torch.arange(width) / self.spacing
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return x * cos + y * sin, y * cos - x * sin

    def _colour(self, tone: Tensor) -> Tensor:
        ramp = F.interpolate(
            torch.tensor(self.palette).T[None], 256, mode="linear", align_corners=True
        )
        return ramp[0].T[(tone[:, 0].clamp(0, 1) * 255).long()].permute(0, 3, 1, 2)

    def _dabs(self, rgb: Tensor, across: Tensor, along: Tensor) -> Tensor:
        """Staggered, wobbling patches of paint, each its area's mean colour plus an error."""
        generator = torch.Generator().manual_seed(self.seed)
        height, width = across.shape
        coarse = torch.randn(1, 2, height // 8 + 2, width // 8 + 2, generator=generator)
        wobble = 0.2 * F.interpolate(coarse, (height, width), mode="bicubic")[0]
        row = (across + wobble[0]).floor()
        column = ((along + wobble[1]) / (1 + self.seed % 4) + 0.618 * row).floor()
        _, cell = (row * 4096 + column).flatten().unique(return_inverse=True)
        area = cell.bincount()
        paint = rgb.new_zeros(*rgb.shape[:2], len(area)).index_add(2, cell, rgb.flatten(2)) / area
        paint += 0.05 * torch.randn(paint.shape, generator=generator)
        paint += 0.07 * torch.randn(len(area), generator=generator)
        dabbed = 0.25 * rgb + 0.75 * paint[..., cell].view_as(rgb)
        tinted = dabbed.lerp(self._colour(dabbed.mean(1, keepdim=True)), 0.5)
        return blur(tinted, 0.6).clamp(0, 1)


def _steps(tone: Tensor, levels: int) -> Tensor:
    """Round to a few levels, with soft edges."""
    return torch.stack([torch.sigmoid(120 * (tone - k / levels)) for k in range(1, levels)]).mean(0)


def restyled(style: ProceduralStyle, source: PictureSource) -> Image.Image:
    """The picture in this style, at the size that its spacing is meant for."""
    picture = read_picture(source)
    pixels, _ = to_pixels(picture, working_size(picture.rgb.size, SIDE, 8))
    return to_image(2 * style((pixels + 1) / 2) - 1)


def save_pattern(
    style: ProceduralStyle, source: PictureSource, path: Path, overwrite: bool = True
) -> None:
    save_image(restyled(style, source), path, {KEY: json.dumps(asdict(style))}, overwrite)


def style_of(path: Path) -> ProceduralStyle | None:
    with open_picture(path) as image, explained(f"{path} has a damaged formula", Exception):
        return ProceduralStyle(**json.loads(image.info[KEY])) if KEY in image.info else None
