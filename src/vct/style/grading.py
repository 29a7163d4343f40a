"""A change of colours that was found on a small picture, and applies at any size."""

from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from vct.imaging.filters import apply_linear, local_linear
from vct.imaging.tensors import to_image, to_levels

REACH = 1.2  # pixels of the small picture over which the change is one linear map
FLAT = 6e-4  # variation under this is never amplified, so a sky gets neither noise nor bands
STRIP_PIXELS = 2**18


@dataclass(frozen=True)
class Grade:
    coefficients: Tensor  # of the change, as a function of the colour at each place

    @classmethod
    def fitted(cls, before: Tensor, after: Tensor) -> "Grade":
        return cls(local_linear(after - before, before, REACH, FLAT))

    @classmethod
    def giving(cls, picture: Tensor, planes: Tensor) -> "Grade":
        """The grade that turns the picture into these planes, and leaves none of its own detail."""
        less_itself = F.pad(torch.eye(3).flatten(), (0, 3)).view(1, 12, 1, 1)
        return cls(local_linear(planes, picture, REACH, 10 * FLAT) - less_itself)

    def change(self, pixels: Tensor) -> Tensor:
        return apply_linear(
            F.interpolate(self.coefficients, pixels.shape[2:], mode="bilinear"), pixels
        )

    def apply(self, image: Image.Image) -> Image.Image:
        """A strip at a time, so that memory stays small."""
        (width, height), graded = image.size, Image.new("RGB", image.size)
        small = self.coefficients
        wide = F.interpolate(small, (small.size(2), width), mode="bilinear")
        rows = ((torch.arange(height) + 0.5) * small.size(2) / height - 0.5).clamp(
            0, small.size(2) - 1
        )
        for top in range(0, height, step := max(STRIP_PIXELS // width, 1)):
            y = rows[top : top + step]
            here = wide[:, :, y.long()].lerp_(wide[:, :, y.ceil().long()], y.frac()[:, None])
            pixels = to_levels(image.crop((0, top, width, top + len(y)))).contiguous() / 127.5 - 1
            graded.paste(to_image(pixels + apply_linear(here, pixels)), (0, top))
        return graded
