"""One model on one device at one precision. It owns all that was computed with it.

Another precision or memory mode is another runtime, so nothing outlives the model that made it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum
from functools import cached_property, partial
from itertools import count
from typing import TYPE_CHECKING, Generic, TypeVar

import torch
from cachetools import LRUCache
from torch import Tensor

from vct.backbone.critic import Critic, load_critic
from vct.backbone.features import Dino
from vct.backbone.loading import load_backbone
from vct.backbone.model import Backbone
from vct.backbone.spec import ModelSpec
from vct.cache import CacheEntry
from vct.concept import Blend, Concept
from vct.errors import VctError
from vct.imaging.reading import Picture
from vct.imaging.tensors import digest, luma, rescaled, resized, to_mask, to_pixels, working_size
from vct.paper import inversion, learning
from vct.paper.control import AttentionControl
from vct.paper.inversion import ContentBranch
from vct.paper.schedule import Schedule
from vct.parts.matching import Match, match
from vct.parts.seeing import Sight, see
from vct.progress import OnProgress
from vct.request import concept_recipe
from vct.settings import Settings
from vct.style import shortcuts
from vct.style.manner import Manner
from vct.style.palette import blend_palettes, find_palette
from vct.style.reference import Reference, read_reference
from vct.style.structure import find_faces
from vct.style.texture import Texture, features_of, mixed, shares_of, texture_of

if TYPE_CHECKING:
    from vct.backbone.safety import SafetyChecker

T = TypeVar("T")
KEPT_SIDE = 2048  # of the square whose area a concept keeps of a reference, at most
MOST_INVERSIONS, MOST_INVERSION_BYTES = 16, 2**27


class MemoryMode(Enum):
    """What is tried in turn when a GPU is too small."""

    NORMAL = "as asked"
    FRUGAL = "going on with less, more slowly"
    ON_CPU = "moving to the CPU, in float32"


class Latest(Generic[T]):
    """The last one made of some costly thing, for as long as its inputs stay the same."""

    def __init__(self) -> None:
        self._kept: tuple[object, T] | None = None

    @property
    def kept(self) -> T | None:
        return self._kept[1] if self._kept else None

    def get(self, inputs: object, make: Callable[[], T]) -> T:
        if self._kept is None or self._kept[0] != inputs:
            self._kept = None  # free the old before making the new
            self._kept = inputs, make()
        return self._kept[1]


class Runtime:
    """Networks are loaded when first needed."""

    def __init__(
        self, spec: ModelSpec, device: torch.device, dtype: torch.dtype, mode: MemoryMode
    ) -> None:
        self.spec, self.device, self.dtype, self.mode = spec, device, dtype, mode
        self._observed = Latest[Concept]()
        self._learned = Latest[Concept]()
        self._references = Latest[list[Reference]]()
        self._textures = Latest[list[Texture]]()
        self._faces = Latest[Tensor]()
        self._shrunk: LRUCache[object, tuple[Tensor, Tensor]] = LRUCache(4)
        self._manners: LRUCache[object, Manner] = LRUCache(16)
        self._sights: LRUCache[object, Sight] = LRUCache(6)
        self._matches: LRUCache[object, Match] = LRUCache(4)
        self.inversions: LRUCache[object, ContentBranch] = LRUCache(MOST_INVERSION_BYTES, _room)

    @cached_property
    def model(self) -> Backbone:
        model = load_backbone(self.spec, self.device, self.dtype)
        if self.mode is not MemoryMode.NORMAL:
            model.economise()
        return model

    @cached_property
    def critic(self) -> Critic:
        return load_critic(self.device, self.dtype)

    @cached_property
    def safety_checker(self) -> "SafetyChecker":
        from vct.backbone.safety import SafetyChecker  # slow to import

        return SafetyChecker(self.spec, self.device, self.dtype)

    @cached_property
    def dino(self) -> Dino:
        return Dino(self.spec.features_file, self.device)

    def sight(self, pixels: Tensor, opacity: Tensor) -> Sight:
        key = digest(pixels), digest(opacity)
        return _recall(self._sights, key, lambda: see(self.dino, pixels, opacity))

    def match(self, content: Sight, reference: Picture, settings: Settings) -> Match:
        planes, colours_only = self._planes(reference, settings), settings.redraw == "never"
        seed = None if colours_only else settings.seed
        key = *map(digest, (content.pixels, content.opacity, *planes)), seed

        def make() -> Match:
            theirs = self.sight(*planes)
            mirror = partial(self.sight, *(x.flip(3) for x in planes))
            return match(content, theirs, mirror, self.dino, colours_only, settings.seed)

        return _recall(self._matches, key, make)

    def subject_of(self, reference: Picture, settings: Settings) -> Picture:
        """Cut out."""
        matte = self.sight(*self._planes(reference, settings)).subject
        return Picture(reference.rgb, to_mask(matte, reference.rgb.size))

    def observe(self, references: Sequence[Picture], settings: Settings) -> Concept:
        """What references give without learning: no tokens, their palette, and themselves."""

        def make() -> Concept:
            kept, palettes = list(map(_as_kept, references)), []
            for picture in kept:
                pixels, opacity = self._planes(picture, settings)
                if not opacity.any():
                    raise VctError("the reference is wholly transparent")
                palettes.append((find_palette(pixels, opacity), 1 / len(kept)))
            widths = self.spec.token_widths
            no_tokens = torch.empty(0, sum(widths))
            return Concept(no_tokens, {}, blend_palettes(palettes), tuple(kept), widths=widths)

        return self._observed.get(self._inputs(references, settings), make)

    def learn(
        self, references: Sequence[Picture], settings: Settings, progress: OnProgress
    ) -> Concept:
        """The references' concept: from memory, from the cache, resumed, or new."""
        recipe = concept_recipe(self.spec, references, settings)

        def make() -> Concept:
            entry = CacheEntry(recipe)
            if settings.learn_steps and (concept := entry.concept()):
                return concept
            seen, model = self.observe(references, settings), self.model
            vectors = learning.initial_vectors(model, settings.init, settings.tokens, settings.seed)
            kept = seen.references if settings.keep_reference else ()
            concept = replace(seen, vectors=vectors.cpu(), references=kept, recipe=recipe)
            if not settings.learn_steps:
                return concept
            batch = learning.sampler(
                model, [self._planes(r, settings) for r in seen.references], settings
            )
            vectors, adapter = learning.learn(
                model, vectors, batch, settings, progress, entry.state(), entry.keep_state
            )
            adapter = {name: weight.cpu().half() for name, weight in adapter.items()}
            entry.keep_concept(concept := replace(concept, vectors=vectors.cpu(), adapter=adapter))
            return concept

        return self._learned.get(recipe, make)

    def references(
        self, blend: Blend, schedule: Schedule, settings: Settings, progress: OnProgress
    ) -> list[tuple[Reference, float]]:
        """The blend's pictures as reference attention reads them, each with its share."""
        shares = blend.pictures if settings.reference_attention else []
        pictures, invert = [picture for picture, _ in shares], settings.invert_reference

        def make() -> list[Reference]:
            planes = (self._planes(picture, settings, settings.stroke_size) for picture in pictures)
            return [read_reference(self.model, *p, schedule, invert, progress) for p in planes]

        inputs = (
            self._inputs(pictures, settings, settings.stroke_size),
            settings.steps,
            invert and settings.depth,
        )
        found = self._references.get(inputs, make)
        return [(reference, share) for reference, (_, share) in zip(found, shares, strict=True)]

    def textures(
        self, blend: Blend, areas: Sequence[Sequence[Tensor]], settings: Settings
    ) -> list[Texture]:
        """One for each region, given its area in each of the blend's pictures; else the whole's."""

        def read(k: int, picture: Picture) -> list[Texture]:
            pixels, opacity = (
                x.to(self.device) for x in self._planes(picture, settings, settings.stroke_size)
            )
            features = features_of(self.critic, luma(pixels))
            weights = [rescaled(area[k].to(pixels), pixels.shape[2:]) for area in areas] or [
                opacity
            ]
            return [texture_of(features, shares_of(weight)) for weight in weights]

        def make() -> list[Texture]:
            by_region = zip(*map(read, count(), pictures), strict=True)
            return [mixed(list(zip(textures, shares, strict=True))) for textures in by_region]

        pictures, shares = zip(*blend.pictures, strict=True)
        where = [digest(x) for area in areas for x in area]
        return self._textures.get(
            (self._inputs(pictures, settings, settings.stroke_size), shares, where), make
        )

    def manners(self, blend: Blend) -> list[tuple[Manner, float]]:
        return [
            (_recall(self._manners, p.digest, partial(Manner.of, self.critic, p)), share)
            for p, share in blend.pictures
        ]

    def faces(self, pixels: Tensor) -> Tensor:
        return self._faces.get(digest(pixels), lambda: find_faces(pixels))

    def invert(
        self,
        pixels: Tensor,
        schedule: Schedule,
        control: AttentionControl,
        settings: Settings,
        progress: OnProgress,
    ) -> ContentBranch:
        """Recent inversions are kept, so that another strength or ratio starts from fusion."""
        key = digest(pixels), settings.for_inversion
        for other, branch in list(self.inversions.items()):
            if other != key:
                branch.passes.attention.clear()  # far larger than the rest of it

        def make() -> ContentBranch:
            model, z = self.model, self.model.encode(pixels)[0]
            if settings.inverts_directly:
                reuse = settings.reuse_passes
                return shortcuts.invert_directly(model, z, schedule, reuse, control, progress)
            pivots = inversion.find_pivots(model, z, schedule, progress)
            w, iterations = settings.guidance_scale, settings.content_iterations
            return inversion.tune(model, pivots, schedule, w, iterations, control, progress)

        return _recall(self.inversions, key, make)

    def _planes(
        self, reference: Picture, settings: Settings, stroke: float = 1
    ) -> tuple[Tensor, Tensor]:
        size = self.spec.reference_size(reference, settings.size, stroke)
        return _recall(self._shrunk, (reference.digest, size), lambda: to_pixels(reference, size))

    def _inputs(
        self, references: Sequence[Picture], settings: Settings, stroke: float = 1
    ) -> object:
        return [(r.digest, self.spec.reference_size(r, settings.size, stroke)) for r in references]


def _recall(cache: LRUCache[object, T], key: object, make: Callable[[], T]) -> T:
    """`cachedmethod` would tie the runtime in a cycle, and its model would outlive it."""
    if key not in cache:
        cache[key] = make()
    return cache[key]


def _as_kept(reference: Picture) -> Picture:
    """Enlarging borrows from its finest detail, so it stays large."""
    (width, height), most = reference.rgb.size, KEPT_SIDE**2
    if width * height <= most:
        return Picture(reference.rgb, reference.alpha)
    return resized(reference, working_size((width, height), KEPT_SIDE, 1))


def _room(branch: ContentBranch) -> int:
    held = 2 * sum(z.nbytes for z in branch.path) + sum(u.nbytes for u in branch.embeddings)
    return min(max(held, MOST_INVERSION_BYTES // MOST_INVERSIONS), MOST_INVERSION_BYTES)
