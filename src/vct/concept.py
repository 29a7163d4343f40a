"""A concept, and the safetensors file that holds it."""

import base64
import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import safetensors.torch
import torch
import xxhash
from PIL import Image
from torch import Tensor

from vct import embeddings
from vct.errors import VctError, cause
from vct.files import PathLike, open_tensors, write_atomically
from vct.imaging.masks import listed
from vct.imaging.reading import Picture
from vct.pickles import read_pickle
from vct.recipe import Recipe

T = TypeVar("T")
ADAPTER_PREFIX = "unet."
MOST_KEPT_PIXELS = 5 * 10**6  # checked before decoding
PICKLES = (".pt", ".bin")


@dataclass(frozen=True, eq=False)
class Concept:
    """What was learned from references. An embedding made elsewhere has only `vectors`."""

    vectors: Tensor = field(repr=False)  # [tokens, width]
    adapter: dict[str, Tensor] = field(default_factory=dict, repr=False)  # under peft's names
    palette: Tensor | None = field(default=None, repr=False)  # [colours, 3] bytes, equal shares
    references: tuple[Picture, ...] = field(default=(), repr=False)  # of 4 megapixels at most
    recipe: Recipe | None = None
    widths: tuple[int, ...] = ()  # of each text encoder's part of a vector

    @property
    def digest(self) -> str:
        """Names the contents. Files store it, so the way that it is computed must not change."""
        state = xxhash.xxh3_128("".join(picture.digest for picture in self.references).encode())
        tensors = {"": self.vectors, "palette": self.palette, **self.adapter}
        for name, tensor in sorted(tensors.items()):
            if tensor is not None:
                state.update(name.encode() + tensor.float().numpy().astype("<f4").tobytes())
        return state.hexdigest()

    def save(self, path: PathLike, overwrite: bool = True) -> None:
        """The file holds any `references`, as one learned on mini does. An export never does."""
        path = Path(path)
        if path.suffix.lower() in PICKLES:
            raise VctError(f"cannot write {path}: a concept's name ends in .safetensors")
        tensors = embeddings.to_tensors(self.vectors, self.widths, path.stem)
        tensors |= {ADAPTER_PREFIX + name: weight for name, weight in self.adapter.items()}
        header = {"format": "pt", "vct.digest": self.digest}
        if self.recipe is not None:
            header["vct"] = self.recipe.to_json()
        if self.palette is not None:
            header["vct.palette"] = self.palette.numpy().tobytes().hex(" ", 3)
        if self.references:
            header["vct.references"] = json.dumps([_as_text(r) for r in self.references])
        write_atomically(path, safetensors.torch.save(tensors, header), overwrite)

    @classmethod
    def load(cls, path: PathLike) -> "Concept":
        """Read one of our files, or an embedding: .safetensors, A1111's .pt or a .bin."""
        try:
            concept = _read(Path(path))
            if not all(x.isfinite().all() for x in (concept.vectors, *concept.adapter.values())):
                raise ValueError("it holds values that are not finite")
            return concept
        except (OSError, ValueError, VctError) as error:
            raise VctError(f"cannot read the concept {path}: {cause(error)}") from None


@dataclass(frozen=True)
class Blend:
    """Concepts by weight. Each kind of part is shared out among the concepts that have it."""

    concepts: Sequence[tuple[Concept, float]]

    @property
    def vectors(self) -> list[tuple[Tensor, float]]:
        return self._shares(lambda c: [c.vectors] if len(c.vectors) else [])

    @property
    def adapters(self) -> list[tuple[dict[str, Tensor], float]]:
        return self._shares(lambda c: [c.adapter] if len(c.vectors) else [])

    @property
    def palettes(self) -> list[tuple[Tensor, float]]:
        return self._shares(lambda c: [] if c.palette is None else [c.palette])

    @property
    def pictures(self) -> list[tuple[Picture, float]]:
        return self._shares(lambda c: c.references)

    def _shares(self, parts: Callable[[Concept], Sequence[T]]) -> list[tuple[T, float]]:
        """Weights that sum to 1, split evenly within each concept."""
        held = [(parts(concept), weight) for concept, weight in self.concepts if parts(concept)]
        total = sum(weight for _, weight in held)
        return [(part, weight / total / len(own)) for own, weight in held for part in own]


def _as_text(picture: Picture) -> str:
    png = io.BytesIO()
    picture.image().save(png, "PNG", compress_level=3)
    return base64.b64encode(png.getvalue()).decode()


def _from_text(text: str) -> Picture:
    """Exactly as it was stored, which the checksum covers."""
    image = Image.open(io.BytesIO(base64.b64decode(text)), formats=["PNG"])
    if image.width * image.height > MOST_KEPT_PIXELS:
        raise ValueError
    return Picture(image.convert("RGB"), image.getchannel("A") if image.mode == "RGBA" else None)


def _read(path: Path) -> Concept:
    if path.suffix.lower() in PICKLES:
        vectors, widths = embeddings.from_tensors(read_pickle(path))
        return Concept(vectors, widths=widths)
    with open_tensors(path) as file:
        header, keys = file.metadata() or {}, file.keys()
        tensors = {key: file.get_tensor(key) for key in keys}
    try:
        recipe = Recipe.from_json(header["vct"]) if "vct" in header else None
        texts = listed(json.loads(header.get("vct.references", "[]")), "references")
        references = tuple(map(_from_text, texts))
        colours = list(bytes.fromhex(header.get("vct.palette", "")))
        palette = torch.tensor(colours, dtype=torch.uint8).view(-1, 3) if colours else None
    except (KeyError, TypeError, ValueError, RuntimeError, OSError, Image.DecompressionBombError):
        raise ValueError("its header is damaged") from None
    ours = [key for key in keys if "vct.digest" in header and key.startswith(ADAPTER_PREFIX)]
    adapter = {key.removeprefix(ADAPTER_PREFIX): tensors.pop(key).clone() for key in ours}
    vectors, widths = embeddings.from_tensors(tensors)
    concept = Concept(vectors, adapter, palette, references, recipe, widths)
    if header.get("vct.digest", concept.digest) != concept.digest:
        raise ValueError("it is damaged: its contents do not match their checksum")
    return concept


def recipe_of_concept(path: Path) -> Recipe | None:
    """What a saved concept was made from; None for any other file."""
    try:
        return Concept.load(path).recipe
    except VctError:
        return None
