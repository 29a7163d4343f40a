"""Saved concepts. Files are named by their contents; a typed name is only ever a label."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from vct.concept import Concept
from vct.errors import VctError
from vct.files import write_atomically
from vct.imaging.reading import read_picture
from vct.imaging.sheets import thumbnail
from vct.imaging.writing import save_image

SIDE, LONGEST_NAME = 192, 80


@dataclass(frozen=True)
class Entry:
    name: str
    file: Path
    thumbnail: Image.Image


@dataclass(frozen=True)
class Shelf:
    folder: Path

    def add(self, concept: Concept, name: str, picture: Image.Image | None = None) -> None:
        file = self.folder / f"concept-{concept.digest[:12]}.safetensors"
        concept.save(file)
        save_image(thumbnail(picture or _portrait(concept), SIDE), file.with_suffix(".png"))
        label = " ".join(name.split())[:LONGEST_NAME] or "unnamed"
        write_atomically(file.with_suffix(".json"), json.dumps({"name": label}).encode())

    def entries(self) -> list[Entry]:
        found = []
        for label in self.folder.glob("*.json"):
            with suppress(OSError, ValueError, KeyError, TypeError, VctError):  # half removed
                name, picture = (
                    json.loads(label.read_bytes())["name"],
                    read_picture(label.with_suffix(".png")),
                )
                found.append(Entry(str(name), label.with_suffix(".safetensors"), picture.image()))
        return sorted(found, key=lambda entry: (entry.name.casefold(), entry.file))


def _portrait(concept: Concept) -> Image.Image:
    """Its reference, else its palette, else grey."""
    if concept.references:
        return concept.references[0].image()
    if concept.palette is None:
        return Image.new("RGB", (SIDE, SIDE), "grey")
    colours = Image.fromarray(concept.palette.numpy()[None])
    return colours.resize((SIDE, SIDE), Image.Resampling.NEAREST)
