"""Every combination of some pictures and settings, as a labelled grid."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import xxhash
from PIL import Image

from vct.concept import Concept
from vct.errors import FlaggedError, VctError, warn
from vct.files import PathLike
from vct.imaging.reading import Picture, PictureSource, read_picture
from vct.imaging.sheets import Cell, draw_sheet, thumbnail
from vct.imaging.writing import for_notebook, save_image
from vct.progress import OnProgress
from vct.recipe import Recipe
from vct.request import Request
from vct.result import Result
from vct.settings import Settings
from vct.translator import Translator

MOST_CELLS, MOST_VARIED = 1024, 2


class Place(NamedTuple):
    """A cell: the indices of its content and reference, and the varied settings' values."""

    content: int
    reference: int
    values: tuple[Any, ...]


@dataclass(frozen=True)
class Grid:
    image: Image.Image
    recipe: Recipe

    def save(self, path: PathLike, overwrite: bool = True) -> None:
        save_image(self.image, Path(path), {"vct": self.recipe.to_json()}, overwrite)

    def _repr_png_(self) -> bytes:
        return for_notebook(self.image)


class Sweep:
    """Checks every cell at once; `draw` then does the work. A reference may be a `Concept`."""

    def __init__(
        self,
        translator: Translator,
        contents: Sequence[PictureSource],
        references: Sequence[PictureSource | Concept],
        vary: Mapping[str, Sequence[Any]] | None = None,
        cell: int = 320,
        **options: Any,
    ) -> None:
        self.translator, self.contents, self.references = translator, contents, references
        self.vary, self.side, self.options = dict(vary or {}), cell, options
        self.shape = len(contents), len(references), *map(len, self.vary.values())
        if len(self.vary) > MOST_VARIED:
            raise VctError(f"a sweep varies {MOST_VARIED} settings at most")
        if both := self.vary.keys() & options.keys():
            raise VctError(f"{min(both)} is both varied and fixed")
        if not 0 < math.prod(self.shape) <= MOST_CELLS or not 16 <= cell <= 1024:
            raise VctError(f"a sweep has 1 to {MOST_CELLS} cells, each of 16 to 1024 px")
        self._content = lru_cache(1)(lambda k: read_picture(contents[k]))
        self._sources = [r if isinstance(r, Concept) else read_picture(r) for r in references]
        axes = product(range(len(contents)), range(len(references)), product(*self.vary.values()))
        self.recipes: dict[Place, Recipe] = {}
        self._settings: dict[Place, Settings] = {}
        self._drawn: Grid | None = None
        notes: Counter[str] = Counter()
        for place in map(Place._make, axes):
            request = self._request(place)
            notes.update(request.notes)
            self.recipes[place], self._settings[place] = request.recipe, request.settings
        warn(*(note for note, cells in notes.items() if cells == len(self.recipes)))

    @property
    def recipe(self) -> Recipe:
        """The grid's own: its cells, and the settings that they share."""
        first, *rest = self.recipes.values()
        cells = repr([self.shape, self.side, [(r.inputs, r.settings) for r in (first, *rest)]])
        shared = {n: v for n, v in first.settings.items() if all(r.settings[n] == v for r in rest)}
        inputs = {"cells": xxhash.xxh3_128_hexdigest(cells.encode())}
        networks = {name: digest for r in (first, *rest) for name, digest in r.networks.items()}
        return Recipe(first.model, inputs, shared, networks)

    def label(self, place: Place) -> list[str]:
        return [f"{name} {value}" for name, value in zip(self.vary, place.values, strict=True)]

    def results(self, progress: OnProgress = None) -> Iterator[tuple[Place, Result | None]]:
        """Each cell's result, or None if it was flagged, in the order that reuses most."""

        def order(place: Place) -> tuple[object, ...]:
            settings = self._settings[place]
            outer = place.reference if settings.reference_attention else 0
            return settings.dtype, outer, place.content, settings.size, repr(settings.for_inversion)

        for place in sorted(self.recipes, key=order):
            try:
                yield place, self.translator.run(self._request(place), progress)
            except FlaggedError:
                yield place, None

    def draw(
        self,
        progress: OnProgress = None,
        each: Callable[[Place, Result | None], object] | None = None,
    ) -> Grid:
        """The last axis with several values runs across: settings, else contents."""
        cells = {}
        for place, result in self.results(progress):
            label = "\n".join(self.label(place) + ["flagged"] * (result is None))
            cells[place] = Cell(thumbnail(result.image, self.side) if result else None, label)
            if each:
                each(place, result)
        contents = [self._heading(self._content(k), s) for k, s in enumerate(self.contents)]
        references = list(map(self._heading, self._sources, self.references))
        rows: dict[object, list[Cell]] = {}
        for place in self.recipes:
            if self.vary:
                start = [contents[place.content], references[place.reference]]
                row = rows.setdefault((*place[:2], place.values[:-1]), start)
            else:
                rows.setdefault(None, [Cell(), *contents])
                row = rows.setdefault(place.reference, [references[place.reference]])
            row.append(cells[place])
        title = f"model: {self.translator.model.name}"
        self._drawn = Grid(draw_sheet(list(rows.values()), self.side, title), self.recipe)
        return self._drawn

    def _repr_png_(self) -> bytes:
        return (self._drawn or self.draw())._repr_png_()

    def _request(self, place: Place) -> Request:
        source = self._sources[place.reference]
        options = self.options | dict(zip(self.vary, place.values, strict=True))
        options["concept" if isinstance(source, Concept) else "reference"] = source
        return self.translator.request(self._content(place.content), **options)

    def _heading(self, source: Picture | Concept, given: object) -> Cell:
        pictures = source.references if isinstance(source, Concept) else [source]
        name = Path(given).stem if isinstance(given, str | Path) else ""
        image = thumbnail(pictures[0].image(), self.side) if pictures else None
        return Cell(image, name or "concept" * isinstance(source, Concept))
