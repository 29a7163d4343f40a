"""What is done to redrawn pixels: polishing, sparing faces, the safety check and enlarging."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import repeat

import torch
from PIL import Image
from torch import Tensor

from vct.concept import Blend
from vct.errors import FlaggedError
from vct.imaging.tensors import luma, to_image, to_levels
from vct.parts.people import spare_sitter
from vct.preparing import Start
from vct.previews import with_canvas
from vct.progress import OnProgress
from vct.runtime import Runtime
from vct.settings import Settings
from vct.style import tiles
from vct.style.borrowing import Source, Surface
from vct.style.enlarging import detail_gain, enlarge
from vct.style.inking import confined
from vct.style.palette import blend_palettes, tones_of, within_palette
from vct.style.polish import Aim, ConfinedStrokes, FreeStrokes, polish
from vct.style.printing import enlarge_in_paint
from vct.style.structure import spare_faces
from vct.style.texture import Texture, TextureLoss

LEAST_ENLARGING = 1.2  # in area; with less, no detail is missing


def finish(
    runtime: Runtime,
    result: Tensor,
    start: Start,
    original: Tensor,
    free: Tensor,
    blend: Blend,
    settings: Settings,
    progress: OnProgress,
) -> Tensor:
    prepared, room = start.pixels, start.room
    palette = cache(partial(blend_palettes, blend.palettes))  # an embedding has none
    if room is not None:  # on plain paper, even a faint patch shows what it was cut from
        busy = start.regions[1].clamp(min=0.1)
        result = prepared + confined(luma(result - prepared), room) * busy
    if settings.polish and free.any():
        aims = _aims(start, runtime.textures(blend, start.their_regions, settings))
        strokes = FreeStrokes() if room is None else ConfinedStrokes(room)
        parts = tiles.cut(result.size(2), result.size(3), runtime.spec.resolution)
        shown, tones = with_canvas(progress, result), tones_of(palette())
        polish(runtime.critic, result, prepared, free, strokes, aims, tones, parts, settings, shown)
    if settings.match_colors and not start.is_photograph:
        result = result.lerp(within_palette(result, palette()), free)
    if room is not None:  # nothing is lighter than the paper
        paper = luma(prepared).maximum(tones_of(palette()).max())
        result = result - (luma(result) - paper).clamp(min=0)
    if settings.spare_faces and start.sitter:
        return spare_sitter(result, start.pixels, start.sitter, settings.spare_faces)
    if settings.spare_faces:
        return spare_faces(result, start.pixels, settings.spare_faces * runtime.faces(original))
    return result


def _aims(start: Start, textures: list[Texture]) -> list[Aim]:
    areas = start.regions or [torch.ones_like(start.pixels[:, :1])]
    losses: Iterable[TextureLoss] = map(TextureLoss, textures)
    if start.room is not None:  # in its own units, bare paper would outweigh all else
        losses = repeat(TextureLoss(textures[1]))
    return list(map(Aim, areas, textures, losses))


def checked_for_safety(runtime: Runtime, image: Image.Image) -> Image.Image:
    if "safety_checker" in runtime.spec.networks and runtime.safety_checker.flags(image):
        raise FlaggedError(
            "the model's safety checker flagged the result; --no-safety-checker turns it off"
        )
    return image


def sources_of(runtime: Runtime, start: Start, blend: Blend, settings: Settings) -> list[Source]:
    """What enlarging borrows from: the references, or for a redrawn subject their subjects."""
    sources = []
    for k, (picture, share) in enumerate(blend.pictures):
        surface = Surface.PAINT
        if start.subject is not None:
            picture, surface = runtime.subject_of(picture, settings), Surface.MARKS
        elif start.room is not None:
            manner, _ = runtime.manners(blend)[k]
            if manner.printed > 0.5:
                surface = Surface.FLAT
            elif manner.drawn > 0.5:
                surface = Surface.MARKS
        width, _ = runtime.spec.reference_size(picture, settings.size, settings.stroke_size)
        sources.append(Source(picture, width / picture.rgb.width, share, surface))
    return sources


def at_full_size(
    small: Image.Image,
    original: Tensor,
    content: Image.Image,
    sources: Callable[[], list[Source]],
    settings: Settings,
    progress: OnProgress,
) -> Image.Image:
    """With the finest detail of the sources, or as strength falls with the content's own."""

    def with_own_detail() -> Image.Image:
        gain = detail_gain(to_levels(small) / 127.5 - 1, original)
        return enlarge(small, to_image(original), Image.fromarray(gain[0, 0].numpy()), content)

    is_larger = content.width * content.height > LEAST_ENLARGING * small.width * small.height
    if not (is_larger and (found := sources())):
        return with_own_detail()
    large, share = enlarge_in_paint(small, content.size, found, progress), settings.strength_scale
    return large if share >= 1 else Image.blend(with_own_detail(), large, share)
