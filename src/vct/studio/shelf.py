"""Saved concepts. Files are named by their contents; a typed name is only ever a label."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from PIL import Image

from vct.concept import ADAPTER_PREFIX, Concept
from vct.errors import VctError
from vct.files import open_tensors, write_atomically
from vct.imaging.sheets import thumbnail
from vct.imaging.writing import save_image
from vct.recipe import Recipe
from vct.studio.records import ShelfEntry
from vct.studio.uploads import NotFoundError

SIDE, LONGEST_NAME = 192, 80
LABEL, CONCEPT, THUMBNAIL = ENDINGS = ".json", ".safetensors", ".png"


@dataclass(frozen=True)
class Shelf:
    """An entry is three files with one stem. A concept under two names is two entries."""

    folder: Path

    def add(self, concept: Concept, name: str, picture: Image.Image | None = None) -> ShelfEntry:
        stem, names = f"concept-{concept.digest[:12]}", {e.id: e.name for e in self.entries()}
        keys = (stem if n == 1 else f"{stem}-{n}" for n in count(1))
        key = next(key for key in keys if names.get(key, _label(name)) == _label(name))
        concept.save(self.folder / f"{key}{CONCEPT}")
        save_image(
            thumbnail(picture or _portrait(concept), SIDE), self.folder / f"{key}{THUMBNAIL}"
        )
        return self._name(key, name)

    def entries(self) -> list[ShelfEntry]:
        found = _whole_entries(self.folder.glob(f"*{LABEL}"))
        return sorted(found, key=lambda entry: (entry.name.casefold(), entry.id))

    def entry(self, key: str) -> ShelfEntry:
        """The key is compared with the files' names, and never made into a path."""
        for entry in _whole_entries(f for f in self.folder.glob(f"*{LABEL}") if f.stem == key):
            return entry
        raise NotFoundError("this concept is no longer on the shelf")

    def file(self, key: str, ending: str) -> Path:
        return self.folder / f"{self.entry(key).id}{ending}"

    def rename(self, key: str, name: str) -> ShelfEntry:
        return self._name(self.entry(key).id, name)

    def remove(self, key: str) -> None:
        for file in [self.file(key, ending) for ending in ENDINGS]:
            file.unlink(missing_ok=True)

    def _name(self, key: str, name: str) -> ShelfEntry:
        label = self.folder / f"{key}{LABEL}"
        write_atomically(label, json.dumps({"name": _label(name)}).encode())
        return _entry(label)


def _label(name: str) -> str:
    return " ".join(name.split())[:LONGEST_NAME] or "unnamed"


def _whole_entries(labels: Iterable[Path]) -> list[ShelfEntry]:
    found = []
    for label in labels:
        with suppress(OSError, ValueError, KeyError, TypeError, VctError):  # half removed
            found.append(_entry(label))
    return found


def _entry(label: Path) -> ShelfEntry:
    name = str(json.loads(label.read_bytes())["name"])
    with open_tensors(label.with_suffix(CONCEPT)) as file:
        header, keys = file.metadata() or {}, file.keys()
    model = Recipe.from_json(header["vct"]).model if "vct" in header else None
    exports = (
        ["embedding", "lora"] if any(k.startswith(ADAPTER_PREFIX) for k in keys) else ["embedding"]
    )
    return ShelfEntry(
        id=label.stem,
        name=name,
        family=model.family if model else None,
        holds_reference="vct.references" in header,
        exports=[] if model and model.is_mini else exports,  # no other program runs mini
    )


def _portrait(concept: Concept) -> Image.Image:
    """Its reference, else its palette, else grey."""
    if concept.references:
        return concept.references[0].image()
    if concept.palette is None:
        return Image.new("RGB", (SIDE, SIDE), "grey")
    colours = Image.fromarray(concept.palette.numpy()[None])
    return colours.resize((SIDE, SIDE), Image.Resampling.NEAREST)
