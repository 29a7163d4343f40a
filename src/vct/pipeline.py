"""The whole trip of a picture: prepare, invert, fuse, finish, enlarge."""

from dataclasses import replace
from functools import partial

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from vct.concept import Blend, Concept
from vct.errors import FlaggedError
from vct.imaging.tensors import to_image, to_pixels, to_plane, working_size
from vct.paper import fusion
from vct.paper.control import AttentionControl, ControlRule, EveryLayer, OwnRule
from vct.paper.fusion import Hooks
from vct.paper.inversion import ContentBranch
from vct.paper.schedule import Schedule
from vct.previews import TileProgress, with_canvas
from vct.progress import OnProgress
from vct.request import Request
from vct.result import Result
from vct.runtime import Runtime
from vct.settings import Settings
from vct.style import tiles
from vct.style.enlarging import detail_gain, enlarge
from vct.style.palette import blend_palettes, match_colours
from vct.style.patches import Brush
from vct.style.polish import polish
from vct.style.reference import ReferenceAttention, starting_noise
from vct.style.shortcuts import add_residual, guidance_by_step
from vct.style.structure import Edges, restore_colours, spare_faces


def translate(runtime: Runtime, request: Request, progress: OnProgress) -> Result:
    content, mask, settings = request.content, request.mask, request.settings
    if not settings.strength:
        return Result(content.image(), settings, request.recipe)
    blend = gather(runtime, request, progress)

    # Prepare: the content at the working size, where it may change, and in which colours.
    size = working_size(content.rgb.size, settings.size, runtime.spec.scale)
    original, opacity = to_pixels(content, size)
    free = torch.ones_like(opacity) if mask is None else to_plane(mask, size)
    prepared = original
    if settings.match_colors:
        matched = match_colours(original, opacity * free + 1e-6, blend_palettes(blend.palettes))
        prepared = original.lerp(matched, free)

    # Invert and fuse: the paper.
    result = redraw(runtime, prepared, free, blend, settings, request.attention, progress)

    # Finish, on pixels.
    if settings.polish and free.any():
        wanted = runtime.texture(blend, settings)
        parts = tiles.cut(size[1], size[0], runtime.spec.resolution)
        shown = with_canvas(progress, result)
        polish(runtime.critic, result, prepared, free, wanted, parts, settings, shown)
    if settings.spare_faces:
        result = spare_faces(result, prepared, settings.spare_faces * runtime.faces(original))
    result = restore_colours(result, original, prepared, settings)

    # Enlarge, to the content's own size.
    small = checked_for_safety(runtime, to_image(result))
    gain = Image.fromarray(detail_gain(result.clamp(-1, 1), original)[0, 0].numpy())
    image = enlarge(small, to_image(original), gain, content.rgb)
    if mask is not None:
        image = Image.composite(image, content.rgb, mask)
    if content.alpha is not None:
        image.putalpha(content.alpha)
    return Result(image, settings, request.recipe)


def gather(runtime: Runtime, request: Request, progress: OnProgress) -> Blend:
    """The given or learned tokens and adapters; references bring the palette and pictures."""
    concepts, references, settings = request.concepts, request.references, request.settings
    if request.learns:
        concepts = [(runtime.learn(references, settings, progress), 1)]
    if not references:
        return Blend(concepts)
    bare = [(Concept(concept.vectors, concept.adapter), share) for concept, share in concepts]
    return Blend([*bare, (runtime.observe(references, settings), 1)])


def redraw(
    runtime: Runtime,
    pixels: Tensor,
    free: Tensor,
    blend: Blend,
    settings: Settings,
    own_rule: OwnRule | None,
    progress: OnProgress,
) -> Tensor:
    """Invert and fuse tile by tile. Each is pinned to the earlier ones where they overlap."""
    model, scale = runtime.model, runtime.spec.scale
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
        hooks = style_hooks(content, schedule, attention, replace(settings, seed=settings.seed ^ k))
        hooks.on_estimate.append(partial(report.watch, latent, piece))
        if hold.any():
            hooks.after_step.append(partial(tiles.pin, content, schedule, hold, tile.of(change)))
        z = fusion.fuse(model, schedule, content, c_ref, control, w, hooks, report)
        tile.of(change).copy_(z - latent)
        tile.of(canvas, scale).lerp_(model.decode(z).cpu(), tile.fade_in(0.1, 0.4, scale))
    model.require_finite("translating", canvas)
    return canvas


def style_hooks(
    content: ContentBranch, schedule: Schedule, attention: ReferenceAttention, settings: Settings
) -> Hooks:
    """What these settings add to the paper's loop."""
    hooks = Hooks(starting_noise(content.path[0], schedule.a[0], attention.references, settings))
    if settings.patches and attention.references:
        share = min(settings.patches * settings.strength_scale, 1)
        hooks.on_estimate.append(Brush(attention, share).paint)
    if settings.hold_edges:
        looseness = settings.edge_slack * settings.strength_scale
        hooks.on_estimate.append(Edges(content.pivots[-1], looseness).hold)
    if settings.inverts_directly:
        hooks.after_step.append(partial(add_residual, content, schedule))
    return hooks


def checked_for_safety(runtime: Runtime, image: Image.Image) -> Image.Image:
    if "safety_checker" in runtime.spec.networks and runtime.safety_checker.flags(image):
        raise FlaggedError(
            "the model's safety checker flagged the result; --no-safety-checker turns it off"
        )
    return image
