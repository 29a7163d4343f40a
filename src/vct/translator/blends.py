"""Concepts by weight, as the method's target."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from torch import Tensor

from vct.files.concepts import Concept
from vct.files.pictures import Picture
from vct.method.finish import luma
from vct.method.palette import blend_palettes
from vct.method.reference import Reference, read_reference
from vct.method.target import Target, aim
from vct.method.textures import Texture, mixed, texture_of
from vct.progress import OnProgress
from vct.settings import Settings
from vct.translator.learner import planes, reference_side
from vct.translator.machine import Machine

T = TypeVar("T")
Blend = Sequence[tuple[Concept, float]]


def palette_of(blend: Blend) -> Tensor:
    return blend_palettes(_shares(blend, lambda c: [] if c.palette is None else [c.palette]))


def wanted_texture(machine: Machine, blend: Blend, settings: Settings) -> Texture:
    critic, pictures = machine.critic(settings), _shares(blend, lambda c: c.references)

    def read(picture: Picture) -> Texture:
        pixels, opacity = (x.to(critic.device) for x in planes(picture, machine.layout, settings))
        return texture_of(critic(luma(pixels)), opacity)

    side = reference_side(machine.layout, settings)
    key = [(picture.digest, share) for picture, share in pictures], side, settings.dtype
    return machine.keep("texture", key, lambda: mixed([(read(p), s) for p, s in pictures]))


def target_of(machine: Machine, blend: Blend, settings: Settings, progress: OnProgress) -> Target:
    model, layout = machine.backbone(settings), machine.layout
    pictures = _shares(blend, lambda c: c.references if settings.reference_attention else ())

    def read() -> list[Reference]:
        inputs = (planes(picture, layout, settings) for picture, _ in pictures)
        return [read_reference(model, *both, settings, progress) for both in inputs]

    how = settings.dtype, settings.steps, settings.invert_reference and settings.depth
    key = [picture.digest for picture, _ in pictures], reference_side(layout, settings), how
    references = zip(machine.keep("references", key, read), (s for _, s in pictures), strict=True)
    vectors = _shares(blend, lambda c: [c.vectors] if len(c.vectors) else [])
    adapters = _shares(blend, lambda c: [c.adapter] if len(c.vectors) else [])
    return aim(model, vectors, adapters, list(references), settings.prompt)


def _shares(blend: Blend, parts: Callable[[Concept], Sequence[T]]) -> list[tuple[T, float]]:
    """Weights that sum to 1 among the concepts that have such parts, split evenly within each."""
    held = [(parts(concept), weight) for concept, weight in blend if parts(concept)]
    total = sum(weight for _, weight in held)
    return [(part, weight / total / len(own)) for own, weight in held for part in own]
