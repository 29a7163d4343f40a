"""Gaze: a face that was redrawn gets its own eyes back, in the size and colour of the new ones.

Places are complex numbers, as in `warp`.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from vct.backbone.features import Dino
from vct.imaging.tensors import blur, luma, pixel_places, ramp, sample
from vct.parts.seeing import Sight, see
from vct.parts.warp import face_frame

CLOSE_UP = 168  # pixels: the side at which DINOv2 is shown one eye
VIEW = 1.2  # of a close-up, in the face's radii
SURE = 0.1  # the least mean likelihood of a thing that is taken for an eye
SMALLEST = 0.72  # of the new eyes' size; smaller ones would leave a ring of those showing
LARGEST = 1.3  # larger ones look pasted on, so they stay away where both look straight ahead
RIM = 1.35, 1.9  # in an eye's deviations: where its own pixels start to fade, and are gone


class Eye(NamedTuple):
    centre: Tensor
    spread: Tensor  # the covariance of its area, [2, 2]

    @property
    def size(self) -> Tensor:
        return self.spread.det() ** 0.25

    def cover(self, places: Tensor) -> Tensor:
        """1 on it, and 0 away from it."""
        away = torch.view_as_real(places - self.centre)
        distance = (away @ self.spread.inverse() * away).sum(-1).sqrt()
        return ramp(distance, RIM[1], RIM[0])


def with_own_gaze(drawn: Tensor, content: Sight, dino: Dino, is_frontal: bool) -> Tensor:
    """Unless both eyes are plain to see in both pictures, they stay as they were drawn."""
    places, (middle, radius) = pixel_places(drawn.shape[2:]), face_frame(content)
    drawn, view = content.pixels.lerp(drawn, content.subject), VIEW * radius
    likely = blur(content.features, 0.7).flatten()
    searched = (content.centres - middle).imag < radius / 10  # above nose and mouth
    pairs = []
    for _ in range(2):
        guess = content.centres[(likely * searched).argmax()]
        if own := _eye_near(guess, content.pixels, view, dino):  # and again, with it in the middle
            view = view.maximum(9 * own.size)
            own = _eye_near(own.centre, content.pixels, view, dino)
        if not (own and (new := _eye_near(own.centre, drawn, view, dino))):
            return drawn
        pairs.append((own, new))
        away = content.centres - own.centre  # the other eye is beside this one
        searched = (away.abs() > 4.5 * own.size) & (away.imag.abs() < 0.5 * away.real.abs())

    larger = torch.stack([own.size / new.size for own, new in pairs]).mean().clamp(max=1.6)
    if larger < SMALLEST or (is_frontal and larger > LARGEST):
        return drawn
    moved, covers = drawn, torch.zeros(places.shape)
    for own, new in pairs:  # a small eye grows to hide the new one, and a large one shrinks halfway
        origins = own.centre + larger.minimum(larger.sqrt()) * (places - new.centre)
        cover = own.cover(origins).maximum(new.cover(new.centre + 1.15 * (places - new.centre)))
        moved = sample(content.pixels, origins, places.shape, "bicubic")[None].where(
            cover > 0, moved
        )
        covers = covers.maximum(cover)
    irises = torch.add(*(new.cover(new.centre + 2.2 * (places - new.centre)) for _, new in pairs))
    return drawn.lerp(_tinted(moved, drawn, irises / irises.sum()), covers)


def _eye_near(place: Tensor, pixels: Tensor, view: Tensor, dino: Dino) -> Eye | None:
    places = place + view * (pixel_places((CLOSE_UP, CLOSE_UP)) / CLOSE_UP - (0.5 + 0.5j))
    close = sample(pixels, places, pixels.shape[2:], "bicubic")[None].clamp(-1, 1)
    sight = see(dino, close, torch.ones_like(close[:, :1]), CLOSE_UP)
    likely = F.interpolate(blur(sight.features, 0.8), CLOSE_UP, mode="bilinear").flatten()
    central = likely * (-((places - place).abs() / view).square()).exp().flatten()
    inside = central > central.max() / 2
    if likely[inside].mean() < SURE or inside.float().mean() > 0.65:
        return None
    area = places.flatten()[inside]
    return Eye(area.mean(), torch.view_as_real(area).T.cov() + 0.1 * torch.eye(2))


def _tinted(own: Tensor, new: Tensor, shares: Tensor) -> Tensor:
    """Most of the way to the hue and the lightness that `new` has where `shares` lie."""
    ours, theirs = ((shares * (x + 1)).sum((2, 3), keepdim=True) + 0.02 for x in (own, new))
    gain = (luma(theirs) / luma(ours)).clamp(0.5, 1.5) ** 0.5
    hue = luma(own + 1) * theirs / luma(theirs)
    return gain * (own + 1).lerp(hue, 0.65) - 1
