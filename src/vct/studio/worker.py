"""The one thread that runs the models: a second would start a rival team of OpenMP's."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, TypeVar

from PIL import Image

from vct.progress import OnProgress, Progress
from vct.studio.records import Activity, Running

T = TypeVar("T")
REPORT_SECONDS, SKETCH_SECONDS = 0.5, 2  # a browser may draw each on the model's own cores


class Worker:
    """Tasks take turns. Errands are short, and run between a task's steps."""

    def __init__(self) -> None:
        self.running: Running | None = None
        self.sketch: Image.Image | None = None
        self._thread, self._errands = ThreadPoolExecutor(1), deque[Callable[[], None]]()
        self._tasks: dict[str, Future[Any]] = {}
        self._cancelled: set[str] = set()
        self._reported = self._sketched = 0.0
        self.lists_changed()

    @property
    def activity(self) -> Activity:
        return Activity(stamp=self.stamp, lists=self._lists, running=self.running)

    def lists_changed(self) -> None:
        self._lists = self.stamp = str(time.time_ns())

    def start(self, key: str, work: Callable[[OnProgress], T]) -> Future[T]:
        def run() -> T:
            self.running, self.sketch, self._sketched = Running(id=key), None, 0
            self.lists_changed()
            return work(self._report)

        def end(_: object) -> None:
            if self.running and self.running.id == key:
                self.running = None
            self._tasks.pop(key, None)
            self._cancelled.discard(key)
            self.lists_changed()

        future = self._tasks[key] = self._thread.submit(run)
        future.add_done_callback(end)
        self.lists_changed()
        return future

    def errand(self, work: Callable[[], T]) -> T:
        future = Future[T]()

        def run() -> None:
            try:
                future.set_result(work())
            except Exception as error:  # the caller's, and not the running task's
                future.set_exception(error)

        self._errands.append(run)
        self._thread.submit(self._run_errands)
        return future.result()

    def cancel(self, key: str) -> None:
        if (future := self._tasks.get(key)) and not future.cancel():
            self._cancelled.add(key)

    def close(self) -> None:
        for key in reversed(list(self._tasks)):
            self.cancel(key)

    def _run_errands(self) -> None:
        while self._errands:
            self._errands.popleft()()

    def _report(self, progress: Progress) -> None:
        self._run_errands()
        if not self.running or self.running.id in self._cancelled:
            raise CancelledError
        if (now := time.monotonic()) < self._reported + REPORT_SECONDS:
            return
        sketches = self.running.sketches
        if progress.preview and now > self._sketched + SKETCH_SECONDS:
            self.sketch, self._sketched, sketches = progress.preview(), now, sketches + 1
        steps = {"stage": progress.stage, "done": progress.done, "total": progress.total}
        self.running = self.running.model_copy(update=steps | {"sketches": sketches})
        self._reported, self.stamp = now, str(time.time_ns())
