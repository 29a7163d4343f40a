"""A job of many pictures, each in three steps that can overlap with its neighbours'."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from PIL import Image

from vct.batch.outputs import Status, standing
from vct.errors import FlaggedError, NotFiniteError, VctError
from vct.imaging.reading import read_picture
from vct.imaging.writing import format_of
from vct.progress import OnProgress
from vct.result import Result, recipe_of_picture

if TYPE_CHECKING:
    from vct import Concept, Translator
    from vct.request import Request


class Outcome(NamedTuple):
    content: str
    output: str
    status: str
    error: str = ""


@dataclass
class Job:
    """`arguments` are those of `Translator.request`, after the content."""

    translator: "Translator"
    arguments: dict[str, Any]
    overwrite: bool

    def __post_init__(self) -> None:
        """Raise any fault that every picture would share."""
        of_content = "mask", "select", "invert_mask"
        shared = {name: value for name, value in self.arguments.items() if name not in of_content}
        self.shared = self.translator.request(Image.new("L", (1, 1)), **shared)

    def learn(self, progress: OnProgress) -> "Concept | None":
        """The references' concept, if the job needs one."""
        shared = self.shared
        if not shared.trains:
            return None
        return self.translator.learn_with(shared.references, shared.settings, progress)

    def read(self, content: Path, output: Path) -> "Request | Outcome":
        try:
            picture = read_picture(content)
            format_of(output, picture.rgb.size)
            request = self.translator.request(picture, **self.arguments)
            status = standing(
                output, request.recipe, recipe_of_picture, self.overwrite, request.given
            )
        except VctError as error:
            return _failure(content, output, error)
        return Outcome(str(content), str(output), status) if status else request

    def draw(
        self, content: Path, output: Path, request: "Request | Outcome", progress: OnProgress
    ) -> Result | Outcome:
        if isinstance(request, Outcome):
            return request
        self.learn(progress)  # a fault in this ends the job
        try:
            return self.translator.run(request, progress)
        except (FlaggedError, NotFiniteError) as error:
            return _failure(content, output, error)

    def write(self, content: Path, output: Path, result: Result | Outcome) -> Outcome:
        if isinstance(result, Outcome):
            return result
        try:
            result.save(output, self.overwrite)
        except VctError as error:
            if not self.overwrite and recipe_of_picture(output) == result.recipe:
                return Outcome(str(content), str(output), Status.DONE)  # by another run, meanwhile
            return _failure(content, output, error)
        return Outcome(str(content), str(output), Status.WRITTEN)


def _failure(content: Path, output: Path, error: VctError) -> Outcome:
    named = str(content) in str(error) or str(output) in str(error)
    return Outcome(
        str(content), str(output), Status.FAILED, str(error) if named else f"{content}: {error}"
    )


def run_here(
    job: Job, pairs: dict[Path, Path], report: Callable[[Outcome], None], progress: OnProgress
) -> None:
    """The next picture is read and the last is written while one is drawn."""

    def write(pair: tuple[Path, Path], result: Result | Outcome) -> None:
        report(job.write(*pair, result))

    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
        readings = (reader.submit(job.read, *pair) for pair in pairs.items())  # lazily
        reading, writing = next(readings), writer.submit(lambda: None)
        for pair in pairs.items():
            request, reading = reading.result(), next(readings, Future())
            result = job.draw(*pair, request, progress)
            writing.result()
            writing = writer.submit(write, pair, result)
        writing.result()
