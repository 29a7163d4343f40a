"""The errors that a user can act on."""

import inspect
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile


class VctError(Exception):
    """Something is wrong with an input, a setting or the model; the message is one line."""


class NotFiniteError(VctError):
    """The model's arithmetic overflowed."""


class FlaggedError(VctError):
    """The model's safety checker flagged a result."""


class VctWarning(UserWarning):
    """The work went on, but not quite as asked."""


def warn(*messages: str) -> None:
    """A `VctWarning` for each, from the line of the caller's own that led to it."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    ours = takewhile(lambda frame: frame.f_globals.get("__name__", "").startswith("vct."), frames)
    level = len(list(ours)) + 1
    for message in messages:
        warnings.warn(message, VctWarning, stacklevel=level)


@contextmanager
def explained(failure: str, *kinds: type[Exception]) -> Iterator[None]:
    """Turn a library's error of one of these kinds into "failure: its cause"."""
    try:
        yield
    except VctError:
        raise
    except kinds as error:
        raise VctError(f"{failure}: {cause(error)}") from error


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the import of an optional package."""
    try:
        yield
    except ModuleNotFoundError as error:
        remedy = f"in vct's folder, run: pip install '.[{extra}]'"
        raise VctError(f"this needs {error.name}, from the extra {extra}; {remedy}") from error


def cause(error: BaseException) -> str:
    """An error's message, on one line."""
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0].rstrip(".")


def unread_format(kind: str) -> ValueError:
    return ValueError(f"it is {kind}; export it as JPEG, PNG or TIFF")
