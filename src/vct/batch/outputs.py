"""Which file each input goes to, and whether it may be written."""

import os
import re
from collections.abc import Callable, Collection, Iterable
from enum import StrEnum
from itertools import count
from pathlib import Path

from vct.errors import VctError
from vct.files import BUNDLED, check_writable
from vct.imaging.reading import SUFFIXES, listing
from vct.imaging.writing import format_of
from vct.recipe import Recipe
from vct.result import recipe_of_picture


class Status(StrEnum):
    WRITTEN = "written"
    DONE = "already done"
    EARLIER = "earlier revision"
    FAILED = "failed"

    def message(self, output: object) -> str:
        return {
            Status.WRITTEN: f"wrote {output}",
            Status.DONE: f"{output} is already done",
            Status.EARLIER: f"{output} is from an earlier revision of vct's method, and is left "
            "alone; --overwrite makes it again",
        }[self]


def plan(sources: list[Path], output: str, recursive: bool = False) -> dict[Path, Path]:
    """Each content's output: the one file named, or a PNG of its own in the folder named."""
    target, wanted = Path(output), {}
    for source in sources:
        for content in listing(source, recursive, avoid=target):
            folder = target if content == source else target / content.parent.relative_to(source)
            wanted[content.absolute()] = content, folder / _stem(content)
    if not (os.path.isdir(target) or output.endswith(("/", os.sep)) or not target.suffix):  # noqa: PTH112
        if len(sources) == 1 and not sources[0].is_dir():
            format_of(target)
            return {sources[0]: target}
        if target.suffix.lower() in SUFFIXES:
            raise VctError(f"several pictures need a folder to go to, and {target} names a file")

    # Results that an earlier run left among their inputs are not inputs themselves.
    stems = {os.path.realpath(stem) for _, stem in wanted.values()}
    names: dict[str, Path] = {}
    pairs = {}
    for content, stem in wanted.values():
        named = re.fullmatch(r"(.*?)(-\d+)?\.png", os.path.realpath(content), re.DOTALL)
        if named and named[1] in stems and recipe_of_picture(content):
            continue
        options = (f"{stem}{f'-{n}' * (n > 1)}.png" for n in count(1))
        pairs[content] = Path(
            next(o for o in options if names.setdefault(o.casefold(), content) == content)
        )
    return pairs


def _stem(content: Path) -> str:
    """Keeps the extension, so that a.jpg and a.png stay apart, even in separate runs."""
    return content.stem + content.suffix.replace(".", "-")


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    """Refuse an output that is an input under any name, or whose folder cannot be written."""
    taken = {_identity(path) for path in (*inputs, *BUNDLED.rglob("*")) if path} - {None}
    folders = set()
    for output in outputs:
        if _identity(output) in taken:
            raise VctError(f"{output} is an input, and inputs are never overwritten")
        if output.parent not in folders:
            folders.add(output.parent)
            check_writable(output)


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = Path(os.path.realpath(path)).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def standing(
    output: Path,
    wanted: Recipe | bytes,
    read: Callable[[Path], object],
    overwrite: bool,
    given: Collection[str] = (),
) -> Status | None:
    """Why `output` is to be left as it is, or None to write it. Other work there is an error."""
    existing = Path(os.path.realpath(output))
    found = read(existing) if os.path.isfile(existing) and not overwrite else None  # noqa: PTH113
    if found == wanted:
        return Status.DONE
    if isinstance(found, Recipe) and isinstance(wanted, Recipe) and wanted.supersedes(found, given):
        return Status.EARLIER
    check_free(output, overwrite)
    return None


def check_free(output: Path, overwrite: bool) -> None:
    check_writable(output)
    if os.path.exists(os.path.realpath(output)) and not overwrite:  # noqa: PTH110
        raise VctError(
            f"{output} exists and is not known to come from these inputs and settings; "
            "--overwrite replaces it"
        )
