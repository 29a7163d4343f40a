"""The whole trip of a picture: prepare, invert, fuse, finish, enlarge."""

from dataclasses import replace
from functools import partial

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from vct.concept import Blend, Concept
from vct.errors import FlaggedError
from vct.imaging.reading import Picture
from vct.imaging.tensors import to_image, to_mask, to_pixels, to_plane, working_size
from vct.paper import fusion
from vct.paper.control import AttentionControl, ControlRule, EveryLayer, OwnRule
from vct.paper.fusion import Hooks
from vct.paper.inversion import ContentBranch
from vct.paper.schedule import Schedule
from vct.parts.people import spare_sitter
from vct.preparing import Start, prepare
from vct.previews import TileProgress, with_canvas
from vct.progress import OnProgress
from vct.request import Request
from vct.result import Result
from vct.runtime import Runtime
from vct.settings import Settings
from vct.style import tiles
from vct.style.enlarging import detail_gain, enlarge
from vct.style.grading import Grade
from vct.style.patches import Brush
from vct.style.polish import polish
from vct.style.reference import ReferenceAttention, starting_noise
from vct.style.shortcuts import add_residual, guidance_by_step
from vct.style.structure import Edges, restore_colours, spare_faces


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
        start = start.within(free, original)
        result = redraw(runtime, start, free, blend, settings, request.attention, progress)
        result = finish(runtime, result, start, original, free, blend, settings, progress)
    result = restore_colours(result, original, start.pixels, start.coloured, settings)

    # Enlarge, to the content's own size. A change of colours alone is made at that size.
    small = checked_for_safety(runtime, to_image(result))
    if is_redrawn or not start.is_only_coloured:
        gain = Image.fromarray(detail_gain(result.clamp(-1, 1), original)[0, 0].numpy())
        image = enlarge(small, to_image(original), gain, content.rgb)
    else:
        image = Grade.fitted(original, result).apply(content.rgb)
    if start.subject is not None:  # the ground keeps its own pixels
        image = Image.composite(image, content.rgb, to_mask(8 * start.subject, image.size))
    if mask is not None:
        image = Image.composite(image, content.rgb, mask)
    return Result(Picture(image, content.alpha).image(), settings, request.recipe, mask)


def gather(runtime: Runtime, request: Request, concepts: list[tuple[Concept, float]]) -> Blend:
    """The concepts; beside references, which bring the palette and pictures, only their tokens."""
    if not request.references:
        return Blend(concepts)
    bare = [(Concept(concept.vectors, concept.adapter), share) for concept, share in concepts]
    return Blend([*bare, (runtime.observe(request.references, request.settings), 1)])


def redraw(
    runtime: Runtime,
    start: Start,
    free: Tensor,
    blend: Blend,
    settings: Settings,
    own_rule: OwnRule | None,
    progress: OnProgress,
) -> Tensor:
    """Invert and fuse tile by tile. Each is pinned to the earlier ones where they overlap."""
    model, scale, pixels = runtime.model, runtime.spec.scale, start.pixels
    schedule = Schedule.of(model.alphas, settings.steps, settings.depth)
    c_ref = model.condition(blend.vectors, blend.adapters, settings.prompt)
    references = runtime.references(blend, schedule, settings, progress)
    attention = ReferenceAttention(references, model.layers, settings)
    ratios = settings.self_attention, settings.cross_attention
    rules: list[ControlRule] = [EveryLayer(own_rule, model.layers)] if own_rule else []
    control = AttentionControl(
        model.layers, settings.steps, c_ref.tokens, *ratios, [*rules, attention]
    )
    w = guidance_by_step(settings)

    free, canvas = F.max_pool2d(free, scale), pixels.clone()
    change = torch.zeros(1, model.channels, *free.shape[2:], device=model.device)
    parts = tiles.cut(free.size(2), free.size(3), runtime.spec.resolution // scale)
    for k, tile in enumerate(parts):
        if not tile.of(free).any():
            continue
        report, piece = TileProgress(progress, k, len(parts)), tile.of(pixels, scale)
        content = runtime.invert(piece, schedule, control, settings, report)
        latent, hold = content.pivots[-1], 1 - tile.of(free) * tile.fade_in(0.4, 0.9)
        regions = [tile.of(region, scale) for region in start.regions]
        brush = Brush(attention, regions, start.their_regions)
        hooks = style_hooks(content, schedule, brush, replace(settings, seed=settings.seed ^ k))
        hooks.on_estimate.append(partial(report.watch, latent, piece))
        if hold.any():
            hooks.after_step.append(partial(tiles.pin, content, schedule, hold, tile.of(change)))
        z = fusion.fuse(model, schedule, content, c_ref, control, w, hooks, report)
        tile.of(change).copy_(z - latent)
        tile.of(canvas, scale).lerp_(model.decode(z).cpu(), tile.fade_in(0.1, 0.4, scale))
    model.require_finite("translating", canvas)
    return canvas


def style_hooks(
    content: ContentBranch, schedule: Schedule, brush: Brush, settings: Settings
) -> Hooks:
    """What these settings add to the paper's loop."""
    references = brush.attention.references
    hooks = Hooks(starting_noise(content.path[0], schedule.a[0], references, settings))
    if settings.patches and references:
        share = min(settings.patches * settings.strength_scale, 1)
        hooks.on_estimate.append(partial(brush.paint, share))
    if settings.hold_edges:
        looseness = settings.edge_slack * settings.strength_scale
        hooks.on_estimate.append(Edges(content.pivots[-1], looseness).hold)
    if settings.inverts_directly:
        hooks.after_step.append(partial(add_residual, content, schedule))
    return hooks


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
    if settings.polish and free.any():
        textures = runtime.textures(blend, start.their_regions, settings)
        wanted = list(zip(start.regions or [torch.ones_like(free)], textures, strict=True))
        parts = tiles.cut(result.size(2), result.size(3), runtime.spec.resolution)
        shown = with_canvas(progress, result)
        polish(runtime.critic, result, start.pixels, free, wanted, parts, settings, shown)
    if settings.spare_faces and start.sitter:
        return spare_sitter(result, start.pixels, start.sitter, settings.spare_faces)
    if settings.spare_faces:
        return spare_faces(result, start.pixels, settings.spare_faces * runtime.faces(original))
    return result


def checked_for_safety(runtime: Runtime, image: Image.Image) -> Image.Image:
    if "safety_checker" in runtime.spec.networks and runtime.safety_checker.flags(image):
        raise FlaggedError(
            "the model's safety checker flagged the result; --no-safety-checker turns it off"
        )
    return image
