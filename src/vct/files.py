"""Writing a file whole or not at all, and opening tensors without running any code."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors

from vct.errors import VctError, explained

PathLike = str | os.PathLike[str]
BUNDLED, EXAMPLES = (Path(__file__).with_name(name) for name in ("models", "examples"))


def check_writable(path: Path) -> None:
    """Fail now if `path` could not be written after long work."""
    with explained(f"cannot write {path}", OSError):
        if path.is_dir():
            raise VctError(f"cannot write {path}: it is a folder")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not folder.is_dir():
            raise VctError(f"cannot write {path}: {folder} is not a folder")
        trial = _partial(folder)
        trial.touch()
        trial.unlink()


def write_atomically(path: Path, data: bytes, overwrite: bool = True) -> None:
    """A symbolic link is written through, and a file that is replaced hands on its permissions."""
    with explained(f"cannot write {path}", OSError):
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = _partial(target.parent)
        try:
            with partial.open("wb") as file:
                with suppress(OSError):  # there may be no file yet, and FAT has no permissions
                    shutil.copymode(target, partial)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if overwrite:
                partial.replace(target)
            elif not _take_name(partial, target):
                raise VctError(f"{path} exists, and is left alone; --overwrite replaces it")
        finally:
            partial.unlink(missing_ok=True)


def _take_name(file: Path, name: Path) -> bool:
    """False if the name is taken. Linking finds that out in the same step; FAT cannot link."""
    try:
        name.hardlink_to(file)
    except OSError:
        if name.exists():
            return False
        file.rename(name)
    return True


def _partial(folder: Path) -> Path:
    return folder / f".vct-{secrets.token_hex(8)}.partial"


@contextmanager
def open_tensors(path: Path) -> Iterator[Any]:
    """A safetensors file; raises OSError or ValueError."""
    path.open("rb").close()  # safetensors' own messages for these failures are obscure
    try:
        with safetensors.safe_open(path, "pt") as file:
            yield file
    except safetensors.SafetensorError:
        raise ValueError("it is damaged, or not a safetensors file") from None
