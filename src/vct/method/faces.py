"""Faces, where a stroke that would pass anywhere else reads as a scar."""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from vct.method.filters import blur
from vct.method.finish import luma

SEARCHED = 288  # the side of the square whose area is searched
SMALLEST = 24  # of a face there: the detector's own window
TILTS = (0, -20, 20)  # degrees; the detector knows upright faces only
VOTES = 6  # overlapping windows that have to agree
FLAT = 0.08  # the detector ignores contrast, and so finds faces in a sky's noise
BROAD = 3.0  # pixels: on a face, light and dark broader than this stay the content's
BOLDEST = 0.1  # and no stroke departs from it by much more, on a scale of −1 to 1


def find_faces(pixels: Tensor) -> Tensor:
    """[1, 1, height, width]: 1 on faces that look roughly at the camera, fading to 0 around."""
    from skimage.transform import rotate  # slow to import

    shrink = min(SEARCHED / math.sqrt(pixels[0, 0].numel()), 1)
    shape = [max(round(shrink * side), 1) for side in pixels.shape[2:]]
    grey = F.interpolate(luma(pixels), shape, mode="bilinear", antialias=True)[0, 0].numpy()
    y, x = (torch.arange(side) - side / 2 for side in shape)
    faces, sizes = torch.zeros(shape), ((SMALLEST,) * 2, (min(shape),) * 2)
    for tilt in TILTS if min(shape) > SMALLEST else ():
        turned = torch.complex(*torch.meshgrid(x, y, indexing="xy")) * 1j ** (-tilt / 90)
        view = rotate(grey, tilt, mode="edge")
        for box in _detector().detect_multi_scale(view, 1.15, 1, *sizes, VOTES):
            if view[box["r"] :, box["c"] :][: box["height"], : box["width"]].std() < FLAT:
                continue
            centre = complex(x[box["c"]], y[box["r"]]) + box["width"] * (0.5 + 0.52j)
            away = (turned - centre) / box["width"]
            radius = torch.hypot(away.real / 0.44, away.imag / 0.6)
            faces = faces.maximum(((1.25 - radius) / 0.45).clamp(0, 1))
    return F.interpolate(faces[None, None], pixels.shape[2:], mode="bilinear")


def spared(result: Tensor, content: Tensor, faces: Tensor) -> Tensor:
    """The result, with only its fine and gentle strokes left on the faces."""
    change = result - content
    fine = change - blur(change, BROAD)
    return result.lerp(content + fine / (1 + (luma(fine) / BOLDEST).square()).sqrt(), faces)


@cache
def _detector() -> Any:
    from skimage import data, feature

    return feature.Cascade(data.lbp_frontal_face_cascade_filename())
