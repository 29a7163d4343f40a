"""Portraits: skin takes after skin, hair after hair, and the sitter stays who they are."""

import torch
from torch import Tensor

from vct.imaging.tensors import blur, blur_within, luma, rescaled, softly_limited
from vct.parts.regions import Region
from vct.parts.seeing import PERSON, Sight
from vct.parts.smoothing import shrunk

GROUND, SKIN, HAIR, CLOTHES = range(4)
LEAST = 0.004  # of the reference, that a region needs to have a say
# The share of the change in mean lightness, and in hue, that each may take.
LIGHTER = {SKIN: 0.0, HAIR: 0.2}
DARKER = {SKIN: 0.4, HAIR: 0.6}
TINTED = {SKIN: 0.5, HAIR: 0.6}
BOLDEST = 0.3  # no stroke on skin departs from it by much more, on a scale of −1 to 1
PALEST = 0.1  # the most that inking lightens skin, on that scale
BROAD = 7.0  # pixels: on skin, light and dark broader than this are the likeness


def person_regions(content: Sight, reference: Sight) -> list[Region]:
    """Eyes and mouths go with the content's skin, and the reference's with nothing.

    Only what is surely hair counts as hair, which leaves hats to the clothes.
    """
    other, skin, features, hair, clothes = shrunk(content.person, content.pixels).split(1, 1)
    sure = shrunk(reference.person_sure * reference.opacity, reference.pixels)
    theirs = [sure[:, [PERSON.index(name)]] for name in ("other", "skin", "hair", "clothes")]
    if theirs[HAIR].mean() < LEAST:
        theirs[HAIR] = theirs[CLOTHES]
    anywhere = sum(theirs, 1e-6 * shrunk(reference.opacity, reference.pixels))
    theirs = [area if area.mean() >= LEAST / 4 else anywhere for area in theirs]
    return list(map(Region, (other, skin + features, hair, clothes), theirs))


def keep_likeness(own: Tensor, moved: Tensor, regions: list[Region]) -> Tensor:
    """Skin and hair keep their own shading, and most of their colour. Skin is never lightened.

    All is in CIELAB.
    """
    for k in (HAIR, SKIN):
        area = regions[k].ours
        shares = area / area.sum().clamp(min=1e-6)
        before, after = ((x * shares).sum((2, 3), keepdim=True) for x in (own, moved))
        is_lighter = bool(after[0, 0] > before[0, 0])
        mean = before[:, :1].lerp(after[:, :1], (LIGHTER if is_lighter else DARKER)[k])
        lightness = own[:, :1] * mean / before[:, :1].clamp(min=1)
        vivid = ((moved[:, 1:].square() * shares).sum().sqrt() / 12).clamp(
            max=1
        )  # a drawing is grey
        lit = (own[:, :1] / before[:, :1].clamp(min=1)).clamp(max=1)  # so that eyes stay dark
        hue = vivid * own[:, 1:].lerp(moved[:, 1:], TINTED[k] * lit)
        moved = moved.lerp(torch.cat([lightness, hue], 1), area)
    return moved


def with_own_complexion(inked: Tensor, prepared: Tensor, sight: Sight) -> Tensor:
    """Inking takes light tones to the paper's, which it may not do to dark skin."""
    _, skin, features, *_ = rescaled(sight.person, inked.shape[2:]).split(1, 1)
    lighter = blur_within(luma(inked - prepared), skin + features, 2 * BROAD)
    return inked - (skin + features) * (lighter - PALEST).clamp(min=0)


def spare_sitter(result: Tensor, prepared: Tensor, sight: Sight, amount: float) -> Tensor:
    """Strokes stay on skin and hair, over their own broad tones, and keep off eyes and mouth."""
    _, skin, features, hair, _ = rescaled(sight.person, result.shape[2:]).split(1, 1)
    face, strokes, firm = skin + features, result - prepared, min(amount / 0.75, 1)
    strokes = strokes.lerp(softly_limited(strokes, BOLDEST), firm * face)
    for area, broad in ((face, BROAD), (hair, 3 * BROAD)):
        strokes = strokes - firm * area * blur_within(strokes, area, broad)
    return prepared + strokes * (1 - amount * (1.3 * blur(features, 2.5)).clamp(max=1))
