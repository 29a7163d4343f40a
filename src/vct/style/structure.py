"""What a result keeps of its content: edges, faces and, on request, colours."""

import cmath
import math
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from vct.imaging.filters import bilateral_filter
from vct.imaging.tensors import (
    blur,
    energy,
    luma,
    pixel_places,
    ramp,
    rescaled,
    sample,
    softly_limited,
)
from vct.settings import Settings

SLACK = 0.1  # edges with less contrast than this are not held
CROWDING = 0.4  # an edge among many others is texture, and counts for less
SOFTNESS = 0.45  # latent positions: what is finer than this is free even at an edge
NARROW = 0.5  # the power by which the grip falls away from the edge itself
NOISE = 0.03  # a step in colour below this, from −1 to 1, is no edge
LAYOUT = 0.5  # the share of the broad colours that each step takes back from the content

SEARCHED = 288  # the side of the square whose area is searched
SMALLEST = 24  # of a face there: the detector's own window
TILTS = (0, -20, 20)  # degrees; the detector knows upright faces only
VOTES = 6  # overlapping windows that have to agree
FLAT = 0.08  # the detector ignores contrast, and so finds faces in a sky's noise
BROAD = 3.0  # pixels: on a face, light and dark broader than this stay the content's
BOLDEST = 0.1  # and no stroke departs from it by much more, on a scale of −1 to 1


class Edges:
    """A wide grip would leave a bare halo, so around an edge only its step is restored."""

    def __init__(self, content: Tensor, looseness: float) -> None:
        contrast = energy(blur(content, 0.5) - blur(content, 2), 1)
        rivals = looseness**2 * (SLACK**2 + CROWDING * blur(contrast, 8))
        self.content, self.softness = content, SOFTNESS * looseness + 0.01
        self.steps = content - blur(content, 3)
        self.reach = contrast / (contrast + rivals / 4 + 1e-8) / (energy(self.steps, 1.5) + 1e-3)
        sharp = energy(content - blur(content, 0.6), 0.4)
        self.grip = (
            contrast
            / (contrast + rivals + 1e-8)
            * (sharp / (F.max_pool2d(sharp, 5, 1, 2) + 1e-4)) ** NARROW
        )

    def hold(self, _step: int, x: Tensor) -> Tensor:
        x = x + LAYOUT * blur(self.content - x, 4.5)
        lost = blur(((self.content - x) * self.steps).sum(1, keepdim=True), 1.5)
        x = x + lost * self.reach * self.steps
        return x + self.grip * blur(self.content - x, self.softness)


def without_noise(pixels: Tensor) -> Tensor:
    """Inversion magnifies a flat area's noise and 8-bit steps, until they choose its strokes."""
    smooth = bilateral_filter(pixels, blur(pixels, 1), 3, NOISE)
    grey = luma(smooth)
    return grey + bilateral_filter(smooth - grey, blur(grey, 0.7), 5, 2 * NOISE)


def find_faces(pixels: Tensor) -> Tensor:
    """[1, 1, height, width]: 1 on faces that look roughly at the camera, fading to 0 around."""
    shrink = min(SEARCHED / math.sqrt(pixels[0, 0].numel()), 1)
    shape = [max(round(shrink * side), 1) for side in pixels.shape[2:]]
    grey = rescaled(luma(pixels), shape)
    middle = complex(shape[1], shape[0]) / 2
    places = pixel_places(shape) - middle
    faces, sizes = torch.zeros(shape), ((SMALLEST,) * 2, (min(shape),) * 2)
    for tilt in TILTS if min(shape) > SMALLEST else ():
        rotation = cmath.rect(1, math.radians(-tilt))
        turned = places * rotation
        view = sample(grey, places / rotation + middle, shape)[0].numpy()
        for box in _detector().detect_multi_scale(view, 1.15, 1, *sizes, VOTES):
            if view[box["r"] :, box["c"] :][: box["height"], : box["width"]].std() < FLAT:
                continue
            centre = places[box["r"], box["c"]] + box["width"] * (0.5 + 0.52j)
            away = (turned - centre) / box["width"]
            radius = torch.hypot(away.real / 0.44, away.imag / 0.6)
            faces = faces.maximum(ramp(radius, 1.25, 0.8))
    return F.interpolate(faces[None, None], pixels.shape[2:], mode="bilinear")


def spare_faces(result: Tensor, content: Tensor, faces: Tensor) -> Tensor:
    """The result, with only its fine and gentle strokes left on the faces."""
    change = result - content
    fine = change - blur(change, BROAD)
    return result.lerp(content + softly_limited(fine, BOLDEST), faces)


@cache
def _detector() -> Any:
    from skimage import data, feature

    return feature.Cascade(data.lbp_frontal_face_cascade_filename())


def restore_colours(
    result: Tensor, original: Tensor, prepared: Tensor, coloured: Tensor, settings: Settings
) -> Tensor:
    """Take what was prepared back out: late, so that one inversion serves every strength."""
    fade = max(1 - settings.strength_scale, 0)
    if not settings.keep_colors:
        return result + fade * (original - prepared)
    strokes = luma(result - coloured - fade * (prepared - coloured))
    return original + strokes - blur(strokes, 8)  # under them, the content's hues and broad tones
