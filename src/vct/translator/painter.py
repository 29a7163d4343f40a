"""From a picture and concepts to the translated picture, at the picture's own size."""

from dataclasses import replace

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from vct.errors import FlaggedError
from vct.files.enlarging import enlarge
from vct.files.tensors import to_image, to_pixels, to_plane, working_size
from vct.method import faces, finish, fusion, palette, polish, tiles
from vct.method.target import Target
from vct.progress import OnProgress
from vct.settings import Settings
from vct.translator.blends import Blend, palette_of, target_of, wanted_texture
from vct.translator.inversions import Inversions
from vct.translator.machine import Machine
from vct.translator.reporting import Reporter, with_canvas
from vct.translator.requests import Request


def paint(
    machine: Machine, request: Request, blend: Blend, checks_safety: bool, progress: OnProgress
) -> Image.Image:
    content, mask, settings = request.content, request.mask, request.settings
    size = working_size(content.rgb.size, settings.size, machine.layout.scale)
    original, opacity = to_pixels(content, size)
    free = torch.ones_like(opacity) if mask is None else to_plane(mask, size)
    pixels = original
    if settings.match_colors:
        matched = palette.match_colours(original, opacity * free + 1e-6, palette_of(blend))
        pixels = original.lerp(matched, free)

    target = target_of(machine, blend, settings, progress)
    result = _redraw(machine, pixels, free, target, settings, progress)
    machine.backbone(settings).require_finite("translating", result)
    if settings.polish and free.any():
        critic, wanted = machine.critic(settings), wanted_texture(machine, blend, settings)
        parts = tiles.cut(size[1], size[0], machine.layout.resolution)
        shown = with_canvas(progress, result)
        polish.polish(critic, result, pixels, free, wanted, parts, settings, shown)
    if settings.spare_faces:
        found = machine.keep("faces", (content.digest, size), lambda: faces.find_faces(original))
        result = faces.spared(result, pixels, settings.spare_faces * found)

    # The palette is taken back out here, so that one inversion serves every strength.
    result += (1 if settings.keep_colors else max(1 - settings.pull, 0)) * (original - pixels)
    if settings.keep_colors:
        result = finish.with_colours_of(original, result)
    small = to_image(result)
    if checks_safety and machine.flags(small, settings):
        raise FlaggedError(
            "the model's safety checker flagged the result; --no-safety-checker turns it off"
        )
    gain = Image.fromarray(finish.detail_gain(result.clamp(-1, 1), original)[0, 0].numpy())
    image = enlarge(small, to_image(original), gain, content.rgb)
    return image if mask is None else Image.composite(image, content.rgb, mask)


def _redraw(
    machine: Machine,
    pixels: Tensor,
    free: Tensor,
    target: Target,
    settings: Settings,
    progress: OnProgress,
) -> Tensor:
    """Invert and fuse tile by tile. Each is pinned to the earlier ones where they overlap."""
    model, scale = machine.backbone(settings), machine.layout.scale
    free = F.max_pool2d(free, scale)
    parts = tiles.cut(free.size(2), free.size(3), machine.layout.resolution // scale)
    canvas, change, inversions = pixels.clone(), None, machine.keep("inversions", None, Inversions)
    for k, tile in enumerate(parts):
        if not tile.of(free).any():
            continue
        reporter = Reporter(progress, k, len(parts))
        branch = inversions.of(model, tile.of(pixels, scale), settings, reporter)
        latent = branch.path[-1]
        if change is None:
            change = latent.new_zeros(*latent.shape[:2], *free.shape[2:])
        hold = 1 - tile.of(free) * tile.fade_in(0.4, 0.9)
        pins = fusion.Pins(hold.to(latent), tile.of(change)) if hold.any() else None
        own = replace(settings, seed=settings.seed ^ k)
        watch = reporter.watcher(latent, tile.of(pixels, scale))
        z = fusion.fuse(model, branch, target, own, reporter, pins, watch)
        tile.of(change).copy_(z - latent)
        tile.of(canvas, scale).lerp_(model.decode(z).cpu(), tile.fade_in(0.1, 0.4, scale))
    return canvas
