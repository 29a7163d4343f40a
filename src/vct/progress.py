"""How long work reports on itself."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from PIL import Image


@dataclass(frozen=True)
class Progress:
    """`done` of a stage's `total` steps are finished. `preview()` sketches the result so far."""

    stage: str
    done: int
    total: int
    preview: "Callable[[], Image.Image] | None" = field(default=None, repr=False, compare=False)
    loss: float | None = None  # of the step just finished, in learning and in pivotal tuning


OnProgress = Callable[[Progress], object] | None


@dataclass
class Stage:
    """Iterates as `range(start, total)`, and reports before the first step and after each."""

    name: str
    total: int
    progress: OnProgress
    start: int = 0
    loss: float | None = None  # a step may set it, for the report that follows

    def __iter__(self) -> Iterator[int]:
        for done in range(self.start, self.total + 1):
            if self.progress:
                self.progress(Progress(self.name, done, self.total, loss=self.loss))
            if done < self.total:
                yield done
