"""What the studio does: orders become calls of the public API, and results join the history."""

import logging
import secrets
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from cachetools import cached
from PIL import Image

from vct.concept import PICKLES, Concept
from vct.errors import VctError, cause
from vct.files import write_atomically
from vct.imaging.reading import Picture
from vct.progress import OnProgress
from vct.request import Request
from vct.settings import PRESETS, checked
from vct.studio.history import History
from vct.studio.records import (
    Job,
    ModelFacts,
    Order,
    Point,
    SavedConcept,
    Saving,
    ShelfEntry,
    Source,
)
from vct.studio.shelf import CONCEPT, Shelf
from vct.studio.uploads import NotFoundError
from vct.studio.worker import Worker
from vct.translator import Translator

MOST_WAITING = 500


class Desk:
    def __init__(
        self, models: dict[str, Callable[[], Translator]], shelf: Shelf, history: History
    ) -> None:
        """Each model is loaded when it is first wanted."""
        self.models = {
            name: cached({}, condition=threading.Condition())(load) for name, load in models.items()
        }
        self.shelf, self.history, self.worker = shelf, history, Worker()
        self.uploads = history.uploads
        self._unfinished: dict[str, Job] = {}  # the cancelled too, which are never stored

    def facts(self, model: str) -> ModelFacts:
        translator = self._translator(model)
        return ModelFacts(
            name=model,
            family=translator.model.family,
            knows_words=translator.spec.knows_words,
            presets={name: asdict(translator.settings(preset=name)) for name in PRESETS},
        )

    def jobs(self) -> list[Job]:
        waiting = {job.id: job for job in reversed(self._waiting())}
        return list((waiting | {job.id: job for job in self.history.jobs()}).values())

    def job(self, key: str) -> Job:
        return self._unfinished.get(key) or self.history.job(key)

    def submit(self, order: Order) -> Job:
        if len(self._waiting()) >= MOST_WAITING:
            raise VctError(f"{MOST_WAITING} jobs are waiting already, which is the limit")
        order.model = order.model or next(iter(self.models))
        settings = self._check(order)
        for key in order.content.uploads:
            self.uploads.file(key)
        job = Job(id=secrets.token_hex(16), order=order, settings=settings, created=time.time())
        self._unfinished[job.id] = job
        self.worker.start(job.id, partial(self._run, job))
        return job

    def cancel(self, key: str) -> None:
        self.worker.cancel(key)
        if (job := self._unfinished.get(key)) and job.status == "queued":
            job.status = "cancelled"
        self.worker.lists_changed()

    def star(self, key: str, starred: bool) -> Job:
        self.history.keep(job := self.history.job(key).model_copy(update={"starred": starred}))
        self.worker.lists_changed()
        return job

    def remove_job(self, key: str) -> None:
        self.history.remove(key)
        self.worker.lists_changed()

    def select(self, key: str, point: Point) -> Image.Image:
        picture, translator = self.uploads.read(key), self._translator("lite")
        sides = zip((point.x, point.y), picture.rgb.size, strict=True)
        pixel = [min(share * side, side - 1) for share, side in sides]
        return self.worker.errand(lambda: translator.select(picture, pixel))

    def save_concept(self, saving: Saving) -> Future[ShelfEntry]:
        """It goes on whether or not anyone waits for it."""

        def save(progress: OnProgress) -> ShelfEntry:
            if saving.concept:
                return self.shelf.add(Concept.load(self._concept_file(saving.concept)), saving.name)
            translator, (reference,) = self._translator(saving.model), self._references(saving)
            concept = translator.learn_with([reference], translator.settings(**options), progress)
            return self.shelf.add(concept, saving.name, reference.image())

        self._check(saving)
        options: dict[str, Any] = saving.settings
        return self.worker.start(secrets.token_hex(16), save)

    def import_concept(self, data: bytes, name: str) -> ShelfEntry:
        named = Path(name)
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "concept.pt" if named.suffix.lower() in PICKLES else "concept")
            file.write_bytes(data)
            try:
                concept = self.worker.errand(lambda: Concept.load(file))
            except VctError as error:
                raise VctError(str(error).replace(str(file), name)) from None
        entry = self.shelf.add(concept, named.stem)
        self.worker.lists_changed()
        return entry

    def rename_concept(self, key: str, name: str) -> ShelfEntry:
        entry = self.shelf.rename(key, name)
        self.worker.lists_changed()
        return entry

    def remove_concept(self, key: str) -> None:
        self.shelf.remove(key)
        self.worker.lists_changed()

    def _run(self, job: Job, progress: OnProgress) -> None:
        job.status, start = "running", time.monotonic()
        try:
            request = self._request(job.order)
            result = self._translator(job.order.model).run(request, progress)
            made = {"size": result.image.size, "notes": request.notes, "status": "done"}
            job = job.model_copy(update=made | {"seconds": time.monotonic() - start})
            self.history.keep(job, result)
        except CancelledError:
            job.status = "cancelled"
            return
        except Exception as error:  # one job's fault does not end the studio
            if not isinstance(error, VctError):
                logging.getLogger(__name__).critical("a job failed", exc_info=True)
            job = job.model_copy(update={"status": "failed", "error": cause(error)})
            self._unfinished[job.id] = job  # where it stays if the disk is full
            self.history.keep(job)
        del self._unfinished[job.id]
        self.history.tidy(self._waiting())

    def _request(self, order: Order) -> Request:
        options: dict[str, Any] = order.settings
        return self._translator(order.model).request(
            self.uploads.read(order.content.id),
            self._references(order),
            concept=self._concept_file(order.concept) if order.concept else None,
            mask=self.uploads.read(order.content.mask) if order.content.mask else None,
            **options,
        )

    def _references(self, source: Source) -> list[Picture]:
        if not source.reference:
            return []
        picture, key = self.uploads.read(source.reference.id), source.reference.mask
        mask = self.uploads.read(key) if key else None
        return self._translator(source.model).references(picture, mask, None, invert=False)

    def _check(self, source: Source) -> dict[str, Any]:
        """Every setting's value. Only settings pass, so that no order can name a path."""
        options = {name: checked(name, value) for name, value in source.settings.items()}
        if bool(source.reference) == bool(source.concept):
            raise VctError("give either a reference or a concept")
        if source.concept:
            self._concept_file(source.concept)
        for key in source.reference.uploads if source.reference else ():
            self.uploads.file(key)
        return asdict(self._translator(source.model).settings(**options))

    def _concept_file(self, concept: SavedConcept) -> Path:
        if not (copy := self.history.concept_file(concept.id)).exists():
            write_atomically(copy, self.shelf.file(concept.id, CONCEPT).read_bytes())
        return self.uploads.file(copy.name)

    def _translator(self, model: str | None) -> Translator:
        model = model or next(iter(self.models))
        if model not in self.models:
            raise NotFoundError(f"this studio has no model {model}, only {', '.join(self.models)}")
        return self.models[model]()

    def _waiting(self) -> list[Job]:
        return [job for job in list(self._unfinished.values()) if job.status != "cancelled"]
