"""The public API: load a model, then learn and translate."""

import copy
import gc
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from PIL import Image

from vct import pipeline, research
from vct.backbone.devices import (
    choose_device,
    exact_cuda,
    fastest_dtype,
    is_out_of_memory,
    own_modes,
)
from vct.backbone.memory import keeping_freed_memory
from vct.backbone.sources import find_model
from vct.backbone.spec import ModelSpec
from vct.backbone.switches import Switch
from vct.concept import Blend, Concept
from vct.effects import notes_on_learning, without_effect
from vct.errors import VctError, warn
from vct.files import PathLike
from vct.imaging.masks import (
    Pictures,
    Points,
    checked_points,
    chosen_area,
    read_references,
)
from vct.imaging.reading import Picture, PictureSource, read_picture
from vct.paper.control import OwnRule
from vct.preparing import selection
from vct.progress import OnProgress
from vct.recipe import ModelIdentity
from vct.request import (
    Concepts,
    Request,
    check_fit,
    check_length,
    fitted_settings,
    read_concepts,
    weighted,
)
from vct.result import Result
from vct.runtime import Latest, MemoryMode, Runtime
from vct.settings import DEFAULT_MODEL, Settings, checked, resolve, with_papers_learning

if TYPE_CHECKING:
    from diffusers import DiffusionPipeline

T = TypeVar("T")
SWITCHES: dict[str, Switch] = {"cuda": exact_cuda, "cpu": keeping_freed_memory}
SLOW_ON_A_CPU = (
    "downloading Stable Diffusion, some gigabytes; on a CPU a picture takes many minutes, "
    "where --model lite takes seconds"
)


def load(
    model: "str | Path | DiffusionPipeline" = DEFAULT_MODEL,
    *,
    device: str = "auto",
    dtype: str | None = None,
    safety_checker: bool = True,
    config: str | Path | None = None,
    lora: PathLike | Sequence[tuple[PathLike, float]] | Mapping[Any, float] | None = None,
    features: PathLike | None = None,
) -> "Translator":
    """Find "mini", "lite", a hub id, a diffusers folder or a file. Weights are read on first use.

    A diffusers pipeline is copied as it stands, and left as it was.
    Without `dtype`, the preset of each call chooses the precision. `config` is a folder or a hub
    id that describes a single file's networks. `features` is a folder that stands in for
    facebook/dinov2-small.
    """
    standing = {} if dtype is None else {"dtype": checked("dtype", dtype)}
    loras = [(Path(path), weight) for path, weight in weighted(lora, "LoRAs")]
    chosen = choose_device(device)
    notes = [SLOW_ON_A_CPU] if chosen.type == "cpu" else []
    spec = find_model(model, config, loras, safety_checker, lambda: warn(*notes))
    spec = replace(spec, features=features)
    if features or spec.defaults["all"].get("match_parts"):
        _ = spec.features_file  # so that a download comes now, and not amid the work
    return Translator(spec, chosen, standing)


class Translator:
    """A model, ready to learn and translate. Keyword options are the fields of `Settings`."""

    def __init__(self, spec: ModelSpec, device: torch.device, standing: dict[str, Any]) -> None:
        self.spec, self.device, self._standing = spec, device, standing
        self._runtime = Latest[Runtime]()
        self._lock = threading.RLock()  # a run patches the model, so threads take turns

    @property
    def model(self) -> ModelIdentity:
        return self.spec.identity

    def settings(self, *, settings_from: Settings | None = None, **options: Any) -> Settings:
        """What these options come to on this model and device, starting from any earlier ones."""
        if not isinstance(settings_from, Settings | None):
            raise VctError(f"settings_from is a result's settings, not {settings_from!r:.80}")
        defaults = self.spec.defaults
        if self.device.type == "cuda":  # where time is cheap, learning takes no shortcut
            defaults = with_papers_learning(defaults)
        settings = resolve(defaults, self._standing | options, settings_from)
        if settings.dtype == "auto":
            return replace(settings, dtype=fastest_dtype(self.device))
        return settings

    def learn(
        self,
        reference: Pictures,
        *,
        reference_mask: Pictures | None = None,
        reference_select: Points | None = None,
        invert_reference_mask: bool = False,
        progress: OnProgress = None,
        **options: Any,
    ) -> Concept:
        """Learn one concept from one or several references, or fetch it from the cache."""
        settings = self.settings(**options)
        pictures = self.references(
            reference, reference_mask, reference_select, invert_reference_mask
        )
        warn(*notes_on_learning(settings, options))
        return self.learn_with(pictures, settings, progress)

    def translate(
        self,
        content: PictureSource,
        reference: Pictures | None = None,
        *,
        reference_mask: Pictures | None = None,
        reference_select: Points | None = None,
        invert_reference_mask: bool = False,
        progress: OnProgress = None,
        **options: Any,
    ) -> Result:
        """Redraw `content` after reference pictures, concepts learned before, or both.

        The options are the settings, and the keywords of `request`: `concept`, `mask` and others.
        """
        references = self.references(
            reference, reference_mask, reference_select, invert_reference_mask
        )
        request = self.request(content, references, **options)
        warn(*request.notes)
        return self.run(request, progress)

    def select(self, picture: PictureSource, points: Points) -> Image.Image:
        """A mask of the things at these points, each (x, y) in pixels."""
        read = read_picture(picture)
        if not (pixels := checked_points(points, read)):
            raise VctError("give a point to select")
        with self._lock, own_modes():
            runtime = self._runtime.kept or self.runtime(self.settings())
            return selection(runtime, read, pixels)

    def reconstruct(
        self, content: PictureSource, *, progress: OnProgress = None, **options: Any
    ) -> Result:
        """What inversion alone gives back of `content`."""
        is_tuned = self.settings(**options).content_iterations
        settings = self._only(research.TUNING if is_tuned else research.INVERTING, options)
        picture = read_picture(content)
        return self._work(
            settings, lambda r, used: research.reconstruct(r, picture, used, progress)
        )

    def sample(self, concept: Concepts, *, progress: OnProgress = None, **options: Any) -> Result:
        """A square picture of the concept, drawn from the seed's noise."""
        steps = max(self.settings(**options).steps, research.FEWEST_SAMPLING_STEPS)
        blend = Blend(read_concepts(concept))
        settings = self._only(research.SAMPLING, {"steps": steps} | options)
        if not blend.concepts:
            raise VctError("give a concept to sample")
        for part, _ in blend.concepts:
            check_fit(part, self.spec)
            check_length(len(part.vectors), settings.prompt, self.spec)
        return self._work(settings, lambda r, used: research.sample(r, blend, used, progress))

    def references(
        self, reference: Pictures | None, mask: Pictures | None, points: Points | None, invert: bool
    ) -> list[Picture]:
        """Read references, each cut to its chosen area, for `request` or `learn_with`."""
        selected = None if points is None else partial(self.select, points=points)
        return read_references(reference, mask, selected, invert)

    def request(
        self,
        content: PictureSource,
        reference: Pictures | None = None,
        *,
        concept: Concepts | None = None,
        mask: PictureSource | None = None,
        select: Points | None = None,
        invert_mask: bool = False,
        attention: OwnRule | None = None,
        **options: Any,
    ) -> Request:
        """Read and check all that `translate` would, for `run`."""
        settings, picture = self.settings(**options), read_picture(content)
        references, concepts = read_references(reference), read_concepts(concept)
        selected = None if select is None else self.select(picture, select)
        area = chosen_area(picture, mask, selected, invert_mask)
        settings = fitted_settings(self.spec, references, concepts, settings, options)
        return Request(
            self.spec, picture, area, references, concepts, settings, tuple(options), attention
        )

    def run(self, request: Request, progress: OnProgress = None) -> Result:
        return self._work(
            request.settings,
            lambda runtime, used: pipeline.translate(
                runtime, replace(request, settings=used), progress
            ),
        )

    def learn_with(
        self, references: Sequence[Picture], settings: Settings, progress: OnProgress = None
    ) -> Concept:
        """`learn`, for a front end that has read the references and settled the settings."""
        concept = self._work(settings, lambda r, used: r.learn(references, used, progress))
        return copy.deepcopy(concept)  # the runtime's own stays what its recipe says

    def runtime(self, settings: Settings, mode: MemoryMode = MemoryMode.NORMAL) -> Runtime:
        """The loaded model that serves these settings. Only the latest is kept."""
        device = torch.device("cpu") if mode is MemoryMode.ON_CPU else self.device
        place = device, getattr(torch, settings.dtype), mode
        return self._runtime.get(place, lambda: Runtime(self.spec, *place))

    def _only(self, used: tuple[str, ...], options: dict[str, Any]) -> Settings:
        settings = research.narrowed(self.settings(**options), used)
        warn(*without_effect(settings, options, used, draws="seed" in used))
        return settings

    def _work(self, settings: Settings, work: Callable[[Runtime, Settings], T]) -> T:
        """Do the work; if the GPU is too small, do it again frugally, and then on the CPU.

        The work is handed the settings that it then runs with. The next call starts afresh.
        """
        switch = SWITCHES.get(self.device.type, nullcontext)
        with self._lock, own_modes(), switch():
            for mode in MemoryMode:
                used = replace(settings, dtype="float32") if mode is MemoryMode.ON_CPU else settings
                runtime = self.runtime(used, mode)
                if mode is not MemoryMode.NORMAL:
                    warn(f"{self.device} ran out of memory; {mode.value}")
                    gc.collect()
                    torch.cuda.empty_cache()
                try:
                    return work(runtime, used)
                except (RuntimeError, MemoryError) as error:
                    if not is_out_of_memory(error):
                        raise
        raise VctError("there is not enough memory; try a smaller --size")
