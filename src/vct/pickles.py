"""What torch.save wrote, read without running or importing any code that it names."""

import zipfile
from pathlib import Path
from typing import Any

import torch

HARMLESS: list[Any] = [torch.nn.ParameterDict, set]  # A1111 keeps an embedding in these


class _Inert:
    """Stands in for whatever a pickle names beside its tensors, such as a trainer's callbacks."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def read_pickle(path: Path, is_checkpoint: bool = False) -> Any:
    """A checkpoint is mapped, and the code that it names ignored. Raises OSError or ValueError."""
    with path.open("rb") as file:
        is_mapped = is_checkpoint and zipfile.is_zipfile(file)
    try:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_mapped else []
        ignored = [(type("Inert", (_Inert,), {}), name) for name in names]
        with torch.serialization.safe_globals([*HARMLESS, *ignored]):
            return torch.load(path, "cpu", weights_only=True, mmap=is_mapped)
    except Exception:  # a pickle can fail in any way
        raise ValueError("it is damaged, or holds code besides its tensors") from None
