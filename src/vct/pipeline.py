"""The whole trip of a picture: prepare, invert, fuse, finish, enlarge."""

from dataclasses import replace
from functools import partial

import torch
from PIL import Image

from vct.concept import Blend, Concept
from vct.finishing import at_full_size, checked_for_safety, finish, sources_of
from vct.imaging.tensors import rescaled, to_image, to_mask, to_pixels, to_plane, working_size
from vct.preparing import canvas_shape, inked, prepare
from vct.progress import OnProgress
from vct.redrawing import redraw
from vct.request import Request
from vct.result import Result
from vct.runtime import Runtime
from vct.style.grading import Grade
from vct.style.structure import restore_colours


def translate(runtime: Runtime, request: Request, progress: OnProgress) -> Result:
    content, mask, settings = request.content, request.mask, request.settings
    if not settings.strength:
        return Result(content.image(), settings, request.recipe, mask)

    # Prepare: the content at the working size, where it may change, and what it takes at once.
    size = working_size(content.rgb.size, settings.size, runtime.spec.scale)
    original, opacity = to_pixels(content, size)
    free = torch.ones_like(opacity) if mask is None else to_plane(mask, size)
    blend = gather(runtime, request, request.concepts)
    start = prepare(runtime, original, opacity * free, blend, settings, progress)
    result = start.pixels

    # Learn, invert and fuse, which is the paper; then finish, on pixels.
    is_redrawn = {"always": True, "art": not start.is_photograph, "never": False}[settings.redraw]
    if is_redrawn:
        if request.learns:
            learned = runtime.learn(request.references, settings, progress)
            blend = gather(runtime, request, [(learned, 1)])
        if settings.stroke_size > 1:  # broader strokes are the same ones on a smaller canvas
            shape = canvas_shape(size, settings, runtime.spec.scale)
            start, original, free = start.at(shape), *(rescaled(x, shape) for x in (original, free))
        if settings.inking:
            start = inked(runtime, start, original, blend, settings)
        start = start.within(free, original)
        result = redraw(runtime, start, free, blend, settings, request.attention, progress)
        result = finish(runtime, result, start, original, free, blend, settings, progress)
    result = restore_colours(result, original, start.pixels, start.coloured, settings)

    # Enlarge, to the content's own size. A change of colours alone is made at that size.
    small = checked_for_safety(runtime, to_image(result))
    if is_redrawn or not start.is_only_coloured:
        sources = partial(sources_of, runtime, start, blend, settings)
        image = at_full_size(small, original, content.rgb, sources, settings, progress)
    else:
        image = Grade.fitted(original, result).apply(content.rgb)
    if start.subject is not None:  # the ground keeps its own pixels
        image = Image.composite(image, content.rgb, to_mask(8 * start.subject, image.size))
    if mask is not None:
        image = Image.composite(image, content.rgb, mask)
    return Result(replace(content, rgb=image).image(), settings, request.recipe, mask)


def gather(runtime: Runtime, request: Request, concepts: list[tuple[Concept, float]]) -> Blend:
    """The concepts; beside references, which bring the palette and pictures, only their tokens."""
    if not request.references:
        return Blend(concepts)
    bare = [(Concept(concept.vectors, concept.adapter), share) for concept, share in concepts]
    return Blend([*bare, (runtime.observe(request.references, request.settings), 1)])
