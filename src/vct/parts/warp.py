"""Where each place of the content's subject lies on the reference's, or on its mirror image.

Places are complex numbers, x + iy, in pixels. Multiplying by one then turns and scales.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from vct.imaging.tensors import sample
from vct.parts.seeing import Sight
from vct.parts.sheet import Sheet

SHARPNESS = 0.04  # of a match, in cosine
# Each round looks this far from the warp so far, in subjects' sizes, and is this stiff.
ROUNDS = [(9, 30), (0.5, 8), (0.3, 3), (0.2, 1), (0.14, 1), (0.1, 1)]
FACE_ROUNDS = [(0.15, 10), (0.15, 3), (0.12, 1), (0.1, 1), (0.08, 1)]
MUZZLE = 0.1  # the least that the whole of a face counts as one
LANDMARK = 10  # how much more a match counts on a face


@dataclass(frozen=True)
class Fit:
    """A warp onto one picture. For each of the content's tokens:"""

    places: Tensor
    turns: Tensor  # what a step in the content becomes there
    merit: Tensor  # how well it matches, with few rivals for its place and little strain
    likeness: float  # the mean cosine of the matches


@dataclass(frozen=True)
class Warp:
    """Onto the reference and its mirror image, side by side."""

    content: Sight
    fits: tuple[Fit, Fit]
    mirrored: Tensor  # for each token: above 0 where it takes the mirror image
    width: int  # of the reference

    def at(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The places and turns of these points of the content."""

        def read(field: Tensor) -> Tensor:
            planes = torch.view_as_real(field + 0j).T.unflatten(1, self.content.grid)[None]
            return torch.complex(*sample(planes, points, self.content.pixels.shape[2:]))

        plain, mirror = self.fits
        flip = read(self.mirrored).real > 0
        places = (read(mirror.places) + self.width).where(flip, read(plain.places))
        return places, read(mirror.turns).where(flip, read(plain.turns))

    @property
    def is_in_halves(self) -> bool:
        return bool(self.mirrored.min() < 0 < self.mirrored.max())

    @property
    def merit(self) -> float:
        return self.fits[1].merit.where(self.mirrored > 0, self.fits[0].merit).sum().item()

    @property
    def likeness(self) -> float:
        return max(fit.likeness for fit in self.fits)


def find_warp(content: Sight, reference: Sight, mirror: Sight) -> Warp:
    """A face that looks at us is best made from a turned one's near half, and that half mirrored.

    The halves meet where both warps show the same place, so there is no seam.
    """
    width, views = reference.pixels.size(3), (reference, mirror)
    wholes = fit_warp(content, reference), fit_warp(content, mirror)
    everywhere = torch.ones_like(wholes[0].merit)
    warps = [Warp(content, wholes, sign * everywhere, width) for sign in (-1, 1)]
    if content.has_face and reference.has_face:
        side = wholes[0].places.real + wholes[1].places.real - width
        side = max(side, -side, key=lambda choice: Warp(content, wholes, choice, width).merit)
        plain, mirrored = (  # each half is fitted again, free of the other
            fit_warp(content, view, torch.sigmoid(2 + sign * side / 10))
            for view, sign in zip(views, (-1, 1), strict=True)
        )
        again = plain.places.real + mirrored.places.real - width
        warps.append(Warp(content, (plain, mirrored), again * (again @ side).sign(), width))
    return max(warps, key=lambda warp: warp.merit)


def fit_warp(content: Sight, reference: Sight, counted: Tensor | float = 1) -> Fit:
    """By annealing: soft matches near the warp so far, then the stiff sheet that fits them best."""
    there, points, face = reference.centres, torch.view_as_real(reference.centres), content.face
    mass, room = (s.pooled(s.subject)[:, 0] + 1e-5 for s in (content, reference))
    cosines = content.parts.flatten(0, 1) @ reference.parts.flatten(0, 1).T
    size, token = reference.subject.sum().sqrt(), (there[1] - there[0]).abs()
    if are_faces := content.has_face and reference.has_face:  # a muzzle that stretches is twisted
        face = face.maximum(MUZZLE * content.muzzle)
    sheet = Sheet(
        content.centres.view(content.grid), mass, face, size / content.subject.sum().sqrt()
    )
    places = there.mean().expand(len(mass))
    rounds = ROUNDS
    if are_faces:  # its sides look alike, so start in its frame
        (ours, our_size), (theirs, their_size) = face_frame(content), face_frame(reference)
        places, rounds = theirs + their_size / our_size * (content.centres - ours), FACE_ROUNDS
        sheet.scale, room = their_size / our_size, room.maximum(reference.muzzle)
    for reach, stiffness in rounds:
        near = (torch.cdist(torch.view_as_real(places), points) / (reach * size)).square()
        logits = cosines / SHARPNESS - near / 2 + room.log()
        matches = logits.softmax(1)
        targets = torch.view_as_complex(matches @ points)
        spread = (matches @ there.abs().square() - targets.abs().square()).clamp(min=0)
        likeness = (matches * cosines).sum(1)
        crowd = matches @ (mass @ matches)  # how many tokens want the same place
        merit = mass * likeness.clamp(min=0.02).square() / (0.5 + crowd) * (1 + LANDMARK * face)
        trust = counted * merit / (1 + spread / (2 * token) ** 2)
        places = sheet.fit(targets, trust * mass.sum() / trust.sum(), stiffness)
    merit = merit / (1 + ((places - targets).abs() / token).square()) / (1 + sheet.strain(places))
    return Fit(places, sheet.turns, merit, (mass @ likeness / mass.sum()).item())


def face_frame(sight: Sight) -> tuple[Tensor, Tensor]:
    """The face's centre and radius."""
    shares = F.normalize((sight.face - sight.face.max() / 4).clamp(min=0), p=1, dim=0)
    centre = (shares * sight.centres).sum()
    return centre, (shares @ (sight.centres - centre).abs().square()).sqrt()
