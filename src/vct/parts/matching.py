"""What a content takes from one reference, by the kind of pictures that the two are.

two photographs of a thing   its subject is redrawn in the reference's patches
two people                   colours move from skin to skin, hair to hair and so on
two like scenes              colours move between regions that match
anything else                the reference's palette, as without matching
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from vct.backbone.features import Dino
from vct.imaging.tensors import from_lab, mostly_visible, to_lab
from vct.parts.colours import move_colours
from vct.parts.eyes import with_own_gaze
from vct.parts.people import keep_likeness, person_regions
from vct.parts.regions import Region, matched_regions
from vct.parts.seeing import Sight
from vct.parts.smoothing import shrunk
from vct.parts.synthesis import Source, synthesise
from vct.parts.warp import find_warp
from vct.style.grading import Grade

LEAST_SUBJECT = 0.01  # of a picture
LIKE_THINGS = 0.26  # the least mean cosine between two subjects
LIKE_PHOTOGRAPHS = 0.32, 0.45  # between which regions take over from the whole
LIKE_PAINTINGS = 0.46, 0.56


@dataclass(frozen=True)
class Match:
    """At the size of the content's sight."""

    grade: Grade | None = None  # regional colours
    trust: float = 0  # how far they replace the palette
    subject: Tensor | None = None  # redrawn: its colours and its matte, [1, 4, height, width]
    likeness: float = 0  # of the two subjects
    regions: tuple[Region, ...] = ()  # in which brushwork is to come from the like region
    is_photograph: bool = False  # and needs no brushwork


def match(
    content: Sight,
    reference: Sight,
    mirror: Callable[[], Sight],
    dino: Dino,
    colours_only: bool,
    seed: int,
) -> Match:
    """`content.opacity` is what is visible and may change."""
    is_photograph = not reference.is_artwork
    if is_photograph and not colours_only and _is_thing(content) and _is_thing(reference):
        warp = find_warp(content, reference, mirror())
        if warp.likeness > LIKE_THINGS:
            pixels = synthesise(Source(content, reference, mirror()), warp, seed)
            if content.has_face and reference.has_face:
                pixels = with_own_gaze(pixels, content, dino, warp.is_in_halves)
            subject = torch.cat([pixels, content.subject], 1)
            return Match(subject=subject, likeness=warp.likeness, is_photograph=True)
    if content.has_person and reference.has_person:
        regions = person_regions(content, reference)
        grade = _grade(content, reference, regions, rounds=1, of_person=True)
        return Match(grade, 1, regions=tuple(regions), is_photograph=is_photograph)

    low, high = LIKE_PHOTOGRAPHS if is_photograph or colours_only else LIKE_PAINTINGS
    trust = min(max((likeness(content, reference) - low) / (high - low), 0), 1)
    if colours_only or (is_photograph and (trust or (content.is_scene and reference.is_scene))):
        regions = matched_regions(content, reference, trust)
        return Match(_grade(content, reference, regions, rounds=3), 1, is_photograph=is_photograph)
    if not trust:
        return Match()
    return Match(_grade(content, reference, matched_regions(content, reference, 1), 3), trust)


def likeness(content: Sight, reference: Sight) -> float:
    """The mean cosine between the content's tokens and their best matches."""
    cosines = content.parts.flatten(0, 1) @ reference.parts.flatten(0, 1).T
    best = (cosines * mostly_visible(reference.visible)).amax(1)
    return (best @ F.normalize(content.visible, p=1, dim=0)).item()


def _is_thing(sight: Sight) -> bool:
    if sight.has_person or sight.is_scene:
        return False
    return bool(sight.subject.mean() > LEAST_SUBJECT)


def _grade(
    content: Sight, reference: Sight, regions: list[Region], rounds: int, of_person: bool = False
) -> Grade:
    small, counted = (shrunk(x, content.pixels) for x in (content.pixels, content.opacity))
    lab, theirs = to_lab(small), to_lab(shrunk(reference.pixels, reference.pixels))
    moved = lab + move_colours(
        lab, counted, theirs, regions, rounds, shrunk(content.sky, content.pixels)
    )
    if of_person:
        moved = keep_likeness(lab, moved, regions)
    return Grade.fitted(small, from_lab(moved))
