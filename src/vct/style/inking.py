"""A picture as a print or a drawing would have it: flat fields, bare paper and clean lines."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from vct.imaging.filters import bilateral_filter, blur_along, line_directions
from vct.imaging.tensors import blur, luma, ramp
from vct.style.manner import plain_areas
from vct.style.palette import TONES, looked_up, nearness, toned, tones_of, within_palette

# Lengths are in pixels at a stroke size of 1, and colours are from −1 to 1.
DETAIL = 1.5  # flattening takes away what is finer than this
UNLIKE = 0.1  # a step in colour that is an edge
ATTRACTION = 0.13  # how far the palette's commonest tones draw others to them
LINE = 0.005, 0.017  # how much darker than its sides a line is: to show, and to be in full ink
BARE = 0.3  # of a drawing, at least: its lightest part is left as paper
LIFT = 0.35  # of the way to the paper: a pen leaves it showing, even in the shade
ON_FIELDS, ON_LINES, ON_SHADE = 0.016, 0.07, 0.6  # room for strokes; the last by its darkness


class Inked(NamedTuple):
    pixels: Tensor
    plain: Tensor  # where it is to be as calm as the reference's paper
    room: Tensor  # the most that strokes may lighten or darken each place


def ink(
    pixels: Tensor, traced: Tensor, palette: Tensor, printed: float, drawn: float, stroke: float
) -> Inked:
    """Lines follow `traced`. `printed` and `drawn` are the reference's `Manner`, not both 0."""
    flat, amount = flattened(pixels, stroke), max(printed, drawn)
    fields, paper = pixels.lerp(flat, max(printed, 0.6)), tones_of(palette).quantile(0.9)
    grey = luma(fields)
    lightest = grey.flatten()[::7].quantile(1 - BARE).clamp(min=0)
    fields = fields + drawn * (
        ((grey + 1) * (paper + 1) / (lightest + 1) - 1).minimum(paper) - grey
    )
    fields = _in_inks(fields, palette)
    fields = fields + drawn * printed * LIFT * (paper - luma(fields)).clamp(min=0)
    fields = fields.lerp(toned(fields, palette), drawn)
    darkest = palette[tones_of(palette).argsort()[:8]].float().mean(0) / 127.5 - 1
    lines = lines_of(luma(traced + (flat - pixels) / 2), stroke)
    lined = fields.lerp(darkest.view(1, 3, 1, 1).minimum(fields), lines)

    shade = drawn * (paper - 0.05 - blur(luma(fields), 1.5)).clamp(min=0)
    plain = plain_areas(lined) * ramp(shade, 0.15, 0.05)
    room = ON_FIELDS + ON_LINES * (1 - plain) + ON_SHADE * shade
    return Inked(pixels.lerp(lined, amount), plain, room / (amount**2 + 1e-3))


def confined(strokes: Tensor, room: Tensor) -> Tensor:
    """Only the fine ones, within their room; fainter on fields, which they would fill."""
    return room * torch.tanh((strokes - blur(strokes, 4)) / room.clamp(min=ON_LINES))


def flattened(pixels: Tensor, stroke: float) -> Tensor:
    """Without small detail, and with edges made clean (rolling guidance, Zhang et al., 2014)."""
    flat, radius = blur(pixels, DETAIL * stroke), math.ceil(5 * stroke)
    for _ in range(3):
        flat = bilateral_filter(pixels, flat, radius, UNLIKE)
    flat = bilateral_filter(flat, flat, radius, UNLIKE)
    return blur_along(flat, line_directions(luma(flat), 2.5 * stroke), math.ceil(3 * stroke))


def _in_inks(pixels: Tensor, palette: Tensor) -> Tensor:
    """Tones gather at the palette's commonest, such as its paper's, by mean shift."""
    theirs, tones = tones_of(palette), TONES
    for _ in range(3):
        tones = nearness(tones[:, None], theirs[:, None], ATTRACTION) @ theirs
    grey, curve = luma(pixels), blur(tones.view(1, 1, -1, 1), 1)[0, 0]
    return within_palette(pixels - grey + looked_up(curve, grey.flatten()).view_as(grey), palette)


def lines_of(grey: Tensor, stroke: float) -> Tensor:
    """1 on the dark side of each edge (Kang et al., NPAR 2007)."""
    darker = blur(grey, 1.3 * stroke) - blur(grey, 0.8 * stroke)
    return ramp(
        blur_along(darker, line_directions(grey, 2.5 * stroke), math.ceil(6 * stroke)), *LINE
    )
