"""The paper's two inversions on their own: what each holds, with nothing else drawn over it."""

from dataclasses import asdict, replace

import torch
from PIL import Image

from vct.concept import Blend
from vct.finishing import checked_for_safety
from vct.imaging.reading import Picture
from vct.imaging.tensors import to_image, to_pixels, working_size
from vct.paper.control import AttentionControl
from vct.paper.schedule import Schedule, guided, move
from vct.previews import TileProgress
from vct.progress import OnProgress, Stage
from vct.recipe import Recipe
from vct.request import concept_inputs
from vct.result import Result
from vct.runtime import Runtime
from vct.settings import Settings
from vct.style import tiles
from vct.style.shortcuts import guidance_by_step

# The settings that each reads.
COMMON = "preset", "size", "dtype", "steps"
INVERTING = *COMMON, "depth", "content_iterations", "residuals", "reuse_passes"
TUNING = *INVERTING, "guidance", "strength"
SAMPLING = *COMMON, "seed", "prompt", "guidance", "strength", "guidance_from", "guidance_until"
FEWEST_SAMPLING_STEPS = 5  # by default: pure noise takes more than redrawing does


def narrowed(settings: Settings, used: tuple[str, ...]) -> Settings:
    """With all else off, so that the record claims nothing that did not happen."""
    plain = Settings(learn_steps=0, self_attention=0, cross_attention=0)
    return replace(plain, **{name: getattr(settings, name) for name in used})


def reconstruct(
    runtime: Runtime, content: Picture, settings: Settings, progress: OnProgress
) -> Result:
    """The end of the content branch, z*_T."""
    model, spec = runtime.model, runtime.spec
    pixels, _ = to_pixels(content, working_size(content.rgb.size, settings.size, spec.scale))
    schedule, canvas = Schedule.of(model.alphas, settings.steps, settings.depth), pixels.clone()
    no_control = AttentionControl(model.layers, settings.steps, 0, 0, 0)
    parts = tiles.cut(*(side // spec.scale for side in (*pixels.shape[2:], spec.resolution)))
    for k, tile in enumerate(parts):
        report, piece = TileProgress(progress, k, len(parts)), tile.of(pixels, spec.scale)
        z = runtime.invert(piece, schedule, no_control, settings, report).path[-1]
        tile.of(canvas, spec.scale).lerp_(model.decode(z).cpu(), tile.fade_in(0.1, 0.4, spec.scale))
    model.require_finite("inverting", canvas)
    image = checked_for_safety(runtime, to_image(canvas))
    image = replace(content, rgb=image.resize(content.rgb.size, Image.Resampling.LANCZOS)).image()
    return Result(
        image, settings, Recipe(spec.identity, {"content": content.digest}, asdict(settings))
    )


def sample(runtime: Runtime, blend: Blend, settings: Settings, progress: OnProgress) -> Result:
    """DDIM from the seed's noise, guided from ∅ to c_ref."""
    model, side = runtime.model, round(settings.size / runtime.spec.scale)
    schedule, w = Schedule.of(model.alphas, settings.steps), guidance_by_step(settings)
    t, a = schedule.t, schedule.a
    c_ref = model.condition(blend.vectors, blend.adapters, settings.prompt)
    rng = torch.Generator().manual_seed(settings.seed)
    z = torch.randn(1, model.channels, side, side, generator=rng).to(model.device)
    for i in Stage("sampling", settings.steps, progress):
        z = move(z, guided(*model.noise_pair(z, t[i], model.empty, c_ref), w[i]), a[i], a[i + 1])
    model.require_finite("sampling", pixels := model.decode(z))
    recipe = Recipe(runtime.spec.identity, concept_inputs(blend.concepts), asdict(settings))
    return Result(checked_for_safety(runtime, to_image(pixels)), settings, recipe)
