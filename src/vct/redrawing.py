"""Inversion and fusion, tile by tile, with the hooks that the settings ask for."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from vct.concept import Blend
from vct.paper import fusion
from vct.paper.control import AttentionControl, ControlRule, EveryLayer, OwnRule
from vct.paper.fusion import Hooks
from vct.paper.inversion import ContentBranch
from vct.paper.schedule import Schedule
from vct.preparing import Start
from vct.previews import TileProgress
from vct.progress import OnProgress
from vct.runtime import Runtime
from vct.settings import Settings
from vct.style import tiles
from vct.style.patches import Brush, without_bias
from vct.style.reference import ReferenceAttention, starting_noise
from vct.style.shortcuts import add_residual, guidance_by_step
from vct.style.structure import Edges, without_noise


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
    if settings.patches and references:
        pixels = pixels.lerp(without_noise(pixels), free)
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
        own = replace(settings, seed=settings.seed ^ k)
        hooks = style_hooks(content, schedule, attention, regions, start.their_regions, own)
        hooks.on_estimate.append(partial(report.watch, latent, piece))
        if hold.any():
            hooks.after_step.append(partial(tiles.pin, content, schedule, hold, tile.of(change)))
        z = fusion.fuse(model, schedule, content, c_ref, control, w, hooks, report)
        tile.of(change).copy_(z - latent)
        tile.of(canvas, scale).lerp_(model.decode(z).cpu(), tile.fade_in(0.1, 0.4, scale))
    model.require_finite("translating", canvas)
    return canvas


def style_hooks(
    content: ContentBranch,
    schedule: Schedule,
    attention: ReferenceAttention,
    regions: list[Tensor],
    their_regions: list[list[Tensor]],
    settings: Settings,
) -> Hooks:
    """What these settings add to the paper's loop."""
    references = attention.references
    hooks = Hooks(starting_noise(content.path[0], schedule.a[0], references, settings))
    if settings.patches and references:
        share = min(settings.patches * settings.strength_scale, 1)
        brush = Brush(attention, settings.seed, regions, their_regions)
        hooks.on_estimate.append(partial(brush.paint, share))
    if settings.hold_edges:
        looseness = settings.edge_slack * settings.strength_scale
        hooks.on_estimate.append(Edges(content.pivots[-1], looseness).hold)
    if settings.inverts_directly:
        hooks.after_step.append(partial(add_residual, content, schedule))
    if settings.patches and references and settings.hold_edges:  # which holds broad colours too
        hooks.after_step.append(partial(without_bias, content, schedule))
    return hooks
