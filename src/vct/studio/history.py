"""Finished jobs on disk, each with all that it was made from.

    jobs/ID/job.json, jobs/ID/result.png     a job is there once its job.json is
    jobs/ID/small.png                        of a large result, which is slow to decode
    inputs/KEY                               uploads, and copies of the concepts that jobs used

The files are the only record, so several studios can share one folder.
"""

import hashlib
import shutil
import time
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from vct.files import write_atomically
from vct.imaging.sheets import thumbnail
from vct.imaging.writing import save_image
from vct.result import Result
from vct.studio.records import Job
from vct.studio.uploads import NotFoundError, Uploads

SMALL_SIDE = 512
UNUSED_SECONDS = 24 * 3600  # an input that no job has may still be on an open page


class History:
    def __init__(self, folder: Path, most_bytes: float) -> None:
        self.folder, self.most_bytes = folder / "jobs", most_bytes
        self.uploads = Uploads(folder / "inputs")

    def jobs(self) -> list[Job]:
        """The newest first."""
        found = filter(None, map(_read, self.folder.glob("*/job.json")))
        return sorted(found, key=lambda job: -job.created)

    def job(self, key: str) -> Job:
        if job := _read(self.folder / key / "job.json"):
            return job
        raise NotFoundError("there is no such job")

    def result(self, key: str) -> Path:
        if self.job(key).status != "done":
            raise NotFoundError("this job has no result")
        return self.folder / key / "result.png"

    def picture(self, key: str, side: int | None) -> Path:
        """The smallest file of its result that can be shown at this side."""
        small = (file := self.result(key)).with_name("small.png")
        return small if side and side <= SMALL_SIDE and small.exists() else file

    def keep(self, job: Job, result: Result | None = None) -> None:
        if result:
            result.save(self.folder / job.id / "result.png")
        if result and max(result.image.size) > 2 * SMALL_SIDE:
            save_image(thumbnail(result.image, SMALL_SIDE), self.folder / job.id / "small.png")
        write_atomically(self.folder / job.id / "job.json", job.model_dump_json(indent=1).encode())

    def remove(self, key: str) -> None:
        shutil.rmtree(self.folder / self.job(key).id, ignore_errors=True)

    def concept_file(self, shelf_id: str) -> Path:
        """Of its own copy, so that a job outlives its concept's place on the shelf."""
        return self.uploads.folder / hashlib.sha256(shelf_id.encode()).hexdigest()[:32]

    def tidy(self, waiting: list[Job]) -> None:
        """Come within the limit, oldest first. Starred jobs stay, and so does the newest."""
        jobs = self.jobs()
        uses = Counter(file for job in jobs + waiting for file in self._inputs(job))
        total = sum(map(_size, [*uses, *self.folder.glob("*/*")]))
        for job in (job for job in reversed(jobs[1:]) if not job.starred):
            if total <= self.most_bytes:
                break
            uses.subtract(self._inputs(job))
            freed = [file for file in self._inputs(job) if not uses[file]]
            total -= sum(map(_size, [*freed, *(self.folder / job.id).iterdir()]))
            self.remove(job.id)
        if len(self.jobs()) < len(list(self.folder.glob("*/job.json"))):
            return  # one is damaged, or from a newer vct, and may need any input
        for file in self.uploads.folder.glob("*"):
            with suppress(OSError):
                if not uses[file] and file.stat().st_mtime < time.time() - UNUSED_SECONDS:
                    file.unlink()

    def _inputs(self, job: Job) -> set[Path]:
        order = job.order
        pictures = filter(None, (order.content, order.reference))
        files = {self.uploads.folder / key for p in pictures for key in p.uploads}
        return files | ({self.concept_file(order.concept.id)} if order.concept else set())


def _read(file: Path) -> Job | None:
    try:
        status = file.stat()
        return _parsed(file, status.st_ino, status.st_mtime_ns)
    except (OSError, ValueError):
        return None


@lru_cache(2**14)
def _parsed(file: Path, *_version: int) -> Job:
    return Job.model_validate_json(file.read_bytes())


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except OSError:
        return 0
