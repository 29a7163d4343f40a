"""Concepts, learned or half learned, kept by recipe so that no work is done twice.

Runs can share the cache, since files appear whole. Trouble with it costs time and nothing else.
"""

import io
import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

import platformdirs
import torch
import xxhash

from vct.concept import Concept
from vct.errors import VctError, explained, warn
from vct.files import write_atomically
from vct.recipe import Recipe

T = TypeVar("T")
LIMIT_BYTES = 2**30
CHECKPOINT_SECONDS = 1.0


class CacheEntry:
    def __init__(self, recipe: Recipe) -> None:
        root = Path(os.environ.get("VCT_CACHE") or platformdirs.user_cache_dir("vct"))
        key = json.dumps(
            asdict(replace(recipe, model=replace(recipe.model, name=""))), sort_keys=True
        )
        self.finished = root / "concepts" / f"{xxhash.xxh3_128_hexdigest(key.encode())}.cached"
        self.unfinished = self.finished.with_suffix(".unfinished.cached")
        self._due = time.monotonic() + CHECKPOINT_SECONDS

    def concept(self) -> Concept | None:
        return _read(self.finished, Concept.load)

    def state(self) -> dict[str, Any] | None:
        """Where an interrupted learning got to."""
        return _read(self.unfinished, _load_state)

    def keep_state(self, state: dict[str, Any]) -> None:
        """Write it if that is due: writing takes a fiftieth of the time at most."""
        if (start := time.monotonic()) >= self._due:
            torch.save(state, data := io.BytesIO())
            with suppress(VctError):  # keep_concept will say so
                write_atomically(
                    self.unfinished, xxhash.xxh3_128_digest(data.getvalue()) + data.getvalue()
                )
            self._due = start + CHECKPOINT_SECONDS * max(50 * (time.monotonic() - start), 1)

    def keep_concept(self, concept: Concept) -> None:
        try:
            concept.save(self.finished)
        except VctError as error:
            warn(f"the concept is not cached: {error}")
        with suppress(OSError):  # another run may be tidying too
            self.unfinished.unlink(missing_ok=True)
            total = 0
            for entry in sorted(self.finished.parent.glob("*.cached"), key=_idle):
                total += entry.stat().st_size
                if total > LIMIT_BYTES:
                    entry.unlink()


def _idle(entry: Path) -> float:
    return -entry.stat().st_mtime


def _load_state(path: Path) -> dict[str, Any]:
    with explained(f"cannot read {path}", OSError, ValueError):
        data = path.read_bytes()
        if xxhash.xxh3_128_digest(data[16:]) != data[:16]:
            raise ValueError("it is damaged")
        return torch.load(io.BytesIO(data[16:]), "cpu", weights_only=True)


def _read(path: Path, load: Callable[[Path], T]) -> T | None:
    if not os.access(path, os.F_OK):
        return None
    with suppress(OSError):
        os.utime(path)
    try:
        return load(path)
    except VctError as error:
        warn(f"{error}; learning it again")
        return None
