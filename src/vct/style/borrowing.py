"""Patches of a reference's finest detail, to be laid on the places of a picture that look alike."""

import math
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from vct.imaging.reading import Picture
from vct.imaging.tensors import resized, to_levels, to_plane

STRIDE = 16  # pixels between patches, which are twice as wide
SEEN = 4  # pixels to a value of a patch's look, along a side
STOCK, OFFERED = 2**14, 2**12  # patches cut from the references, and those that a row chooses among
CHOICE = 16  # patches cut for each that is laid, at most
CONTRAST, TONE = 0.35, 0.5  # their weights in a description, beside shape
QUIET = 1.0  # a contrast, in levels of 255, that has no shape
VARIETY = 0.04  # chance in a description, so that a flat area does not repeat one patch

SIDE, VALUES = 2 * STRIDE, 2 * STRIDE // SEEN


class Surface(Enum):
    PAINT = "brushwork, or anything else"
    MARKS = "fur or hatching, which is bold and is the material all the same"
    FLAT = "a print's fields"


# Times a calm patch's energy, the most that is borrowed: bolder ones hold outlines, not material.
BOLDEST = {Surface.PAINT: 2.5, Surface.MARKS: 6.0, Surface.FLAT: 1.3}


class Source(NamedTuple):
    picture: Picture
    scale: float  # at which its strokes are as broad as those of the picture to be enlarged
    share: float
    surface: Surface = Surface.PAINT


class Stock:
    """What `sources`, grown by `zoom`, have beyond copies that are `finer` times as coarse."""

    def __init__(
        self, sources: Sequence[Source], zoom: float, finer: float, area: int, rng: torch.Generator
    ) -> None:
        """It is to cover `area` pixels."""
        count = min(STOCK, CHOICE * math.ceil(area / STRIDE**2))
        parts = [_patches(source, zoom, finer, count, rng) for source in sources]
        looks, self.details = (torch.cat(x) for x in zip(*parts, strict=True))
        self.contrasts, self.rng = _contrasts(looks), rng
        self.descriptions = _described(looks, self.contrasts.median())
        inside = STRIDE / 2 - (torch.arange(SIDE) - (SIDE - 1) / 2).abs()
        taper = torch.sin(math.pi / 2 * torch.sigmoid(inside))
        self.details *= taper.outer(taper)  # the squares of overlapping tapers sum to 1

    def choose(self, image: Image.Image, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """A patch and its gain for each point of a grid that covers the image at `size`."""
        (width, height), step = (-(-side // SEEN) for side in size), VALUES // 2
        grey = to_levels(image.convert("L").resize((width, height), Image.Resampling.BOX))
        grey = F.pad(grey, [step, step + -width % step, step, step + -height % step], "replicate")
        looks = grey[0, 0].unfold(0, VALUES, step).unfold(1, VALUES, step)
        contrasts = torch.stack([_contrasts(row.flatten(1)) for row in looks])
        typical, picks = contrasts.median(), []
        for rows in looks.split(max(256 // looks.size(1), 1)):
            ours = _described(rows.reshape(-1, VALUES**2), typical)
            ours += VARIETY * torch.randn(ours.shape, generator=self.rng)
            offered = torch.randint(len(self.details), [OFFERED], generator=self.rng)
            theirs = self.descriptions[offered]
            nearness = torch.addmm(theirs.square().sum(1) / -2, ours, theirs.T)
            picks.append(offered[nearness.numpy().argmax(1)])
        chosen = torch.cat(picks).view_as(contrasts)
        return chosen, (contrasts / self.contrasts[chosen]).clamp(max=1) ** 0.25

    def detail(self, chosen: Tensor, gains: Tensor) -> Tensor:
        """[height, width], of the area between these points of the grid."""
        patches = (self.details[chosen] * gains[..., None, None]).permute(0, 2, 1, 3)
        rows = patches[:-1, STRIDE:] + patches[1:, :STRIDE]
        return (rows[:, :, :-1, STRIDE:] + rows[:, :, 1:, :STRIDE]).flatten(2).flatten(0, 1)


def _patches(
    source: Source, zoom: float, finer: float, among: int, rng: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Their looks and details. The reference grows with the picture, but not past its own size."""
    scale = min(source.scale * zoom, 1)
    width, height = (max(round(scale * side), 2 * SIDE) for side in source.picture.rgb.size)
    picture = resized(source.picture, (width, height))
    fine = picture.rgb.convert("L")
    coarse = fine.resize((round(width / finer), round(height / finer)), Image.Resampling.LANCZOS)
    grey = to_levels(coarse.resize(fine.size, Image.Resampling.BICUBIC))

    count = max(round(among * source.share), 1)
    y, x = (torch.randint(side - SIDE + 1, [count], generator=rng) for side in (height, width))
    if picture.alpha is not None:
        y, x = _opaque_corners(to_plane(picture.alpha, fine.size), count, rng)
    details = _windows(to_levels(fine) - grey, SIDE, y, x)
    energy = _deviations(details.flatten(1))
    kept = energy <= BOLDEST[source.surface] * energy.quantile(0.2) + 1e-3
    looks = _windows(F.avg_pool2d(grey, SEEN, 1), SIDE - SEEN + 1, y[kept], x[kept], SEEN)
    return looks.flatten(1), details.index_select(0, kept.nonzero()[:, 0])


def _opaque_corners(opacity: Tensor, count: int, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    shares = F.avg_pool2d(F.avg_pool2d(opacity, SEEN), VALUES, 1)[0, 0]
    best = (shares >= shares.max() - 1e-3).nonzero()
    y, x = SEEN * best[torch.randint(len(best), [count], generator=rng)].T
    return y, x


def _windows(plane: Tensor, side: int, y: Tensor, x: Tensor, step: int = 1) -> Tensor:
    """The squares with these corners. NumPy copies them by rows, and PyTorch number by number."""
    squares = plane[0, 0].unfold(0, side, 1).unfold(1, side, 1)[..., ::step, ::step]
    return torch.from_numpy(squares.numpy()[y.numpy(), x.numpy()])


def _deviations(rows: Tensor) -> Tensor:
    """`rows.std(1)`, which is several times as slow."""
    return (rows - rows.mean(1, keepdim=True)).norm(dim=1) / (rows.size(1) - 1) ** 0.5


def _contrasts(looks: Tensor) -> Tensor:
    return _deviations(looks) + QUIET


def _described(looks: Tensor, typical: Tensor) -> Tensor:
    """Shape, tone, and contrast beside what is typical of the picture, so that calm meets calm."""
    tone, contrast = looks.mean(1, keepdim=True), _contrasts(looks)[:, None]
    shape = (looks - tone) / (VALUES * contrast)
    return torch.cat([shape, TONE * tone / 128, CONTRAST * (contrast / typical).log()], 1)
