"""The content made ready to be redrawn: in the references' palette, or part by part like them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice
from operator import itemgetter

import torch
from PIL import Image
from torch import Tensor

from vct.concept import Blend
from vct.imaging.reading import Picture
from vct.imaging.tensors import ramp, rescaled, to_pixels, working_size
from vct.parts.matching import Match
from vct.parts.people import with_own_complexion
from vct.parts.seeing import Sight
from vct.parts.selecting import select
from vct.progress import OnProgress, Stage
from vct.runtime import Runtime
from vct.settings import Settings
from vct.style.grading import Grade
from vct.style.inking import ink
from vct.style.palette import blend_palettes, match_colours

TONE_SHARES = 0.7  # how far a redrawn picture takes the palette's shares of light and dark
SMALLEST_CANVAS = 48  # pixels a side
MATCHED_SIDE = 512  # parts are matched at this size at most


@dataclass(frozen=True)
class Start:
    """At the working size."""

    pixels: Tensor
    coloured: Tensor  # the same, without any subject that was redrawn
    subject: Tensor | None = None  # its matte, if nothing else changed
    is_photograph: bool = False  # that needs no brushwork
    regions: list[Tensor] = field(default_factory=list)  # each is to have its like's brushwork
    their_regions: list[list[Tensor]] = field(default_factory=list)  # each one's, in each picture
    room: Tensor | None = None  # for strokes, if inked; the regions are then plain and busy
    sitter: Sight | None = None  # of a portrait

    @property
    def is_only_coloured(self) -> bool:
        return torch.equal(self.pixels, self.coloured)

    def at(self, shape: Sequence[int]) -> "Start":
        pixels, coloured, *regions = (
            rescaled(x, shape) for x in (self.pixels, self.coloured, *self.regions)
        )
        return replace(self, pixels=pixels, coloured=coloured, regions=regions)

    def within(self, free: Tensor, original: Tensor) -> "Start":
        """For redrawing, which may change all that is free, and has to see the rest as it is."""
        pixels, coloured = (original.lerp(x, free) for x in (self.pixels, self.coloured))
        return replace(self, pixels=pixels, coloured=coloured, subject=None)


def prepare(
    runtime: Runtime,
    original: Tensor,
    counted: Tensor,
    blend: Blend,
    settings: Settings,
    progress: OnProgress,
) -> Start:
    """`counted` is what is visible and may change."""

    @cache
    def in_palette() -> Tensor:
        if not settings.match_colors:
            return original
        palette = blend_palettes(blend.palettes)
        if settings.redraw == "never":  # night should be dark
            return match_colours(original, counted + 1e-6, palette)
        return match_colours(original, counted + 1e-6, palette, TONE_SHARES, settings.seed)

    def coloured_by(match: Match) -> Tensor:
        if match.grade is None:
            return in_palette() if match.subject is None else original
        graded = (original + match.grade.change(original)).clamp(-1, 1)
        return graded if match.trust == 1 else in_palette().lerp(graded, match.trust)

    if not (settings.match_parts and counted.any()):
        return Start(in_palette(), in_palette())
    size = working_size(original.shape[:1:-1], min(settings.size, MATCHED_SIDE), 4)
    seen, matches = [rescaled(x, size[::-1]) for x in (original, counted)], []
    for k in Stage("matching", len(blend.pictures), progress):
        (picture, share), sight = blend.pictures[k], runtime.sight(*seen)
        matches.append((runtime.match(sight, picture, settings), share))
    coloured = _mean([(coloured_by(match), share) for match, share in matches])
    start = Start(coloured, coloured, is_photograph=all(m.is_photograph for m, _ in matches))

    if subjects := _subjects(matches, blend):
        colours, matte = rescaled(_mean(subjects), original.shape[2:]).split([3, 1], 1)
        is_all = all(match.subject is not None for match, _ in matches)
        pixels = coloured.lerp(colours.clamp(-1, 1), matte)
        return replace(start, pixels=pixels, subject=matte if is_all else None)
    if all(match.regions for match, _ in matches):
        ours = [rescaled(region.ours, original.shape[2:]) for region in matches[0][0].regions]
        theirs = [[_eked_out(match, k) for match, _ in matches] for k in range(len(ours))]
        return replace(start, regions=ours, their_regions=theirs, sitter=sight)
    return start


def canvas_shape(size: tuple[int, int], settings: Settings, multiple: int) -> tuple[int, int]:
    """The height and width on which strokes come out `stroke_size` times as broad."""
    side = max(round(settings.size / settings.stroke_size), SMALLEST_CANVAS)
    width, height = working_size(size, side, multiple)
    return height, width


def inked(
    runtime: Runtime, start: Start, original: Tensor, blend: Blend, settings: Settings
) -> Start:
    """As a print or a drawing, as far as the references are one."""
    manners = runtime.manners(blend)
    printed = sum(share * manner.printed for manner, share in manners)
    drawn = sum(share * manner.drawn for manner, share in manners)
    if not (printed or drawn):
        return start
    traced = original if start.sitter else start.pixels  # whose clothes may have become paper
    palette, stroke = blend_palettes(blend.palettes), min(settings.stroke_size, 1)
    pixels, plain, room = ink(start.pixels, traced, palette, printed, drawn, stroke)
    calm, busy = [m.calm + 1e-6 for m, _ in manners], [1 + 1e-6 - m.calm for m, _ in manners]
    if start.sitter:  # a portrait's regions leave out the reference's eyes and mouth
        pixels = with_own_complexion(pixels, start.pixels, start.sitter)
        usable = (torch.stack(areas).sum(0) for areas in zip(*start.their_regions, strict=True))
        busy = [
            x * rescaled(ramp(u, 0.1, 0.4), x.shape[2:]) + 1e-6
            for x, u in zip(busy, usable, strict=True)
        ]
    plain = max(printed, drawn) * plain
    regions, room = [plain, 1 - plain], room * max(settings.strength_scale, 1)
    return replace(start, pixels=pixels, room=room, regions=regions, their_regions=[calm, busy])


def _mean(weighted: list[tuple[Tensor, float]]) -> Tensor:
    total = sum(weight for _, weight in weighted)
    return torch.stack([x * (weight / total) for x, weight in weighted]).sum(0)


def _eked_out(match: Match, region: int) -> Tensor:
    """A small area has too few strokes, and would repeat them, so the rest lends it some."""
    rest = torch.stack([area for _, area in match.regions]).sum(0)
    return match.regions[region].theirs + 0.012 * rest / rest.mean()


def _subjects(matches: list[tuple[Match, float]], blend: Blend) -> list[tuple[Tensor, float]]:
    """Of each concept's pictures the best serves alone, since a mean of two coats is neither."""
    found, rest = [], iter(matches)
    for concept, weight in blend.concepts:
        own = islice(rest, len(concept.references))
        if drawn := [(m.likeness, m.subject) for m, _ in own if m.subject is not None]:
            found.append((max(drawn, key=itemgetter(0))[1], weight))
    return found


def selection(runtime: Runtime, picture: Picture, points: list[tuple[int, int]]) -> Image.Image:
    """The things at these points, as a mask whose edge is fitted again at the picture's size."""
    (width, height), size = picture.rgb.size, working_size(picture.rgb.size, MATCHED_SIDE, 4)
    sight = runtime.sight(*to_pixels(picture, size))
    mattes = [select(sight, x * size[0] // width, y * size[1] // height) for x, y in points]
    matte = 2 * torch.stack(mattes).amax(0).expand_as(sight.pixels) - 1
    grey = Grade.giving(sight.pixels, matte).apply(picture.rgb).getchannel(0)
    return grey.point([min(max(2 * level - 128, 0), 255) for level in range(256)])
