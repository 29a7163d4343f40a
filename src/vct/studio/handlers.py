"""What the page's events do. A handler maps widgets' values to new ones."""

import queue
import secrets
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import lru_cache
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import gradio as gr
from PIL import Image

from vct.concept import Concept
from vct.embeddings import exported
from vct.errors import VctError
from vct.evaluation.sweeps import Sweep
from vct.files import write_atomically
from vct.imaging.reading import Picture, read_picture
from vct.imaging.writing import save_image
from vct.progress import OnProgress, Progress
from vct.settings import LEARNING
from vct.studio.shelf import Entry, Shelf
from vct.translator import Translator

if TYPE_CHECKING:
    from vct.studio.page import Widgets

T = TypeVar("T")
EXAMPLES = sorted(Path(__file__).with_name("examples").glob("*.jpg"))
Report = tuple[Progress, Image.Image | None]
REPORT_SECONDS = 2  # the browser draws each report on the model's own cores

# All tensor work stays on one thread: a second would start a rival team of OpenMP's.
_MODEL_THREAD = ThreadPoolExecutor(1)
_CLOSING = threading.Event()

Values = dict[Any, Any]

IN_BROWSERS = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".avif")

RATIOS = {"cross_attention": (0.0, 0.2, 0.5), "self_attention": (0.3, 0.6, 0.9)}


def cancel_all() -> None:
    _CLOSING.set()


def streamed(work: Callable[[OnProgress], T], stop: threading.Event) -> Generator[Report, None, T]:
    """Yield progress and previews until the work ends. Setting `stop`, or closing this, ends it."""
    reports: queue.SimpleQueue[Report | None] = queue.SimpleQueue()
    due = 0.0

    def progress(report: Progress) -> None:
        nonlocal due
        if stop.is_set() or _CLOSING.is_set():
            raise VctError("cancelled")
        if time.monotonic() >= due and report.done < report.total:
            reports.put((report, report.preview() if report.preview else None))
            due = time.monotonic() + REPORT_SECONDS

    future = _MODEL_THREAD.submit(work, progress)
    future.add_done_callback(lambda _: reports.put(None))
    try:
        wait([future], timeout=0.3)
        if reports.empty():
            yield Progress("waiting for the model", 0, 1), None
        yield from iter(reports.get, None)
    except GeneratorExit:
        stop.set()
        raise
    return future.result()


@dataclass
class Tab:
    """What one tab keeps between requests."""

    concept: Concept | None = None
    mask: Image.Image | None = None
    shelf: list[Entry] = field(default_factory=list)
    cells: list[dict[str, float]] = field(default_factory=list)
    stop: threading.Event | None = None
    has_result: bool = False


class Desk:
    def __init__(
        self, translator: Translator, shelf: Shelf, scratch: Path, page: "Widgets"
    ) -> None:
        self.translator, self.shelf, self.scratch, self.page = translator, shelf, scratch, page
        self.tab = gr.State(Tab())
        self.read = lru_cache(4)(read_picture)  # an upload's path is a hash of its contents

    def watch(
        self, tab: Tab, work: Callable[[OnProgress], T], before: Path | None = None
    ) -> Generator[Values, None, T]:
        if tab.stop:
            tab.stop.set()  # a newer request replaces this tab's older one
        tab.stop = threading.Event()
        stream = streamed(work, tab.stop)
        while True:
            try:
                report, preview = next(stream)
            except StopIteration as end:
                return end.value
            bar = f'<progress value="{report.done}" max="{report.total}"></progress>'
            shown: Values = {self.page.status: f"{report.stage.capitalize()} {bar}"}
            yield shown | (
                {self.page.result: (before, self.shown(preview))} if before and preview else {}
            )

    def content(self, values: Values) -> Picture:
        if not values[self.page.content]:
            raise VctError("drop in your picture first")
        return self.read(values[self.page.content])

    def options(self, values: Values) -> dict[str, Any]:
        """Only what differs from the preset, so that its defaults can give way to a concept."""
        chosen = {name: values[widget] for name, widget in self.page.controls.items()}
        preset = self.translator.settings(preset=chosen["preset"])
        return {n: v for n, v in chosen.items() if n == "preset" or v != getattr(preset, n)}

    def arguments(self, values: Values) -> dict[str, Any]:
        tab, options = values[self.tab], self.options(values)
        if tab.concept:
            learning = self.translator.settings().of(LEARNING)
            return {n: v for n, v in options.items() if n not in learning} | {
                "concept": tab.concept,
                "mask": tab.mask,
            }
        if not values[self.page.reference]:
            raise VctError("drop in a reference, or choose a concept from the shelf")
        return options | {"reference": self.read(values[self.page.reference]), "mask": tab.mask}

    def shown(self, image: Image.Image, side: int = 1600) -> Path:
        """A copy for the screen."""
        small = image.copy()
        small.thumbnail((side, side))
        save_image(
            small, file := self.new_file("shown.png" if small.mode == "RGBA" else "shown.jpg")
        )
        return file

    def new_file(self, name: str, data: bytes | None = None) -> Path:
        """Its address cannot be guessed, which is what keeps it from other tabs."""
        file = self.scratch / secrets.token_hex(16) / name
        if data is not None:
            write_atomically(file, data)
        return file


def take_picture(desk: Desk, values: Values, widget: gr.Image) -> Iterator[Values]:
    tab, file = values[desk.tab], values[widget]
    if widget is desk.page.content:
        tab.mask, tab.has_result = None, False
    else:
        tab.concept = None
    picture = file and desk.read(file)
    if picture and Path(file).suffix.lower() not in IN_BROWSERS:
        save_image(picture.image(), copy := desk.new_file("picture.png"))
        yield {widget: copy}


def take_example(desk: Desk, values: Values, photo: Path) -> Iterator[Values]:
    tab, (painting,) = values[desk.tab], (f for f in EXAMPLES if f.stem == "starry_night")
    tab.concept, tab.mask, tab.has_result = None, None, False
    files = {desk.page.content: photo, desk.page.reference: painting}
    copies = {widget: desk.new_file(file.name, file.read_bytes()) for widget, file in files.items()}
    yield copies | {desk.page.status: "Now press Translate."}


def take_preset(desk: Desk, values: Values) -> Iterator[Values]:
    settings = desk.translator.settings(preset=values[desk.page.controls["preset"]])
    own = ("preset", "strength", "keep_colors", "prompt", "seed")
    yield {widget: getattr(settings, n) for n, widget in desk.page.controls.items() if n not in own}


def start_mask(desk: Desk, values: Values) -> Iterator[Values]:
    background = desk.shown(desk.content(values).image(), 800)
    yield {desk.page.editor: {"background": background, "layers": [], "composite": background}}


def use_mask(desk: Desk, values: Values) -> Iterator[Values]:
    layers = (values[desk.page.editor] or {}).get("layers")
    if not layers or not layers[0].getchannel("A").getbbox():
        raise VctError("paint over the area that may change first")
    values[desk.tab].mask = layers[0].getchannel("A")
    yield {desk.page.status: "Only the painted area will change."}


def drop_mask(desk: Desk, values: Values) -> Iterator[Values]:
    values[desk.tab].mask = None
    yield {desk.page.status: "The whole picture will change.", desk.page.editor: None}


def translate(desk: Desk, values: Values) -> Iterator[Values]:
    page, tab, start = desk.page, values[desk.tab], time.monotonic()
    request = desk.translator.request(desk.content(values), **desk.arguments(values))
    before = desk.shown(request.content.image())
    result = yield from desk.watch(tab, lambda p: desk.translator.run(request, p), before)
    file, tab.has_result = desk.new_file("result.png"), True
    result.save(file)
    done = f"Done in {time.monotonic() - start:.1f} s{', inside the mask' * bool(tab.mask)}."
    download = gr.DownloadButton(value=file, interactive=True)
    yield {
        page.result: (before, desk.shown(result.image)),
        page.download: download,
        page.status: done,
    }


def again(desk: Desk, values: Values) -> Iterator[Values]:
    """A dial moved: follow it, once there is a result to change."""
    if values[desk.tab].has_result:
        yield from translate(desk, values)


def cancel(desk: Desk, values: Values) -> Iterator[Values]:
    if stop := values[desk.tab].stop:
        stop.set()
    yield {}


def draw_grid(desk: Desk, values: Values) -> Iterator[Values]:
    tab, arguments = values[desk.tab], desk.arguments(values)
    source = arguments.pop("concept" if tab.concept else "reference")
    fixed = {name: value for name, value in arguments.items() if name not in RATIOS}
    sweep = Sweep(desk.translator, [desk.content(values)], [source], RATIOS, **fixed)

    def work(progress: OnProgress) -> dict[tuple[float, ...], Path]:
        return {p.values: desk.shown(r.image, 512) for p, r in sweep.results(progress) if r}

    cells = sorted((yield from desk.watch(tab, work)).items())
    tab.cells = [dict(zip(RATIOS, ratios, strict=True)) for ratios, _ in cells]
    gallery = [(file, "cross {:g}, self {:g}".format(*ratios)) for ratios, file in cells]
    yield {desk.page.grid: gallery, desk.page.status: "Click a cell to adopt its settings."}


def adopt_cell(desk: Desk, index: int, values: Values) -> Iterator[Values]:
    chosen = {desk.page.controls[n]: v for n, v in values[desk.tab].cells[index].items()}
    yield chosen
    yield from translate(desk, values | chosen)


def show_shelf(desk: Desk, values: Values) -> Iterator[Values]:
    entries = values[desk.tab].shelf = desk.shelf.entries()
    yield {desk.page.shelf: [(desk.shown(e.thumbnail), e.name) for e in entries]}


def save_concept(desk: Desk, values: Values) -> Iterator[Values]:
    if not values[desk.page.reference]:
        raise VctError("drop in a reference to learn from first")
    reference = desk.read(values[desk.page.reference])
    settings = desk.translator.settings(**desk.options(values))
    concept = yield from desk.watch(
        values[desk.tab], lambda p: desk.translator.learn_with([reference], settings, p)
    )
    desk.shelf.add(concept, values[desk.page.name], reference.image())
    yield from show_shelf(desk, values)
    holds = " Its file holds the reference picture; an export does not." * bool(concept.references)
    yield {desk.page.status: f"The concept is on the shelf.{holds}"}


def import_concept(desk: Desk, values: Values) -> Iterator[Values]:
    file = Path(values[desk.page.bring])
    desk.shelf.add(Concept.load(file), values[desk.page.name] or file.stem)
    yield from show_shelf(desk, values)
    yield {desk.page.status: "The concept is on the shelf."}


def choose_concept(desk: Desk, index: int, values: Values) -> Iterator[Values]:
    tab = values[desk.tab]
    entry, concept = tab.shelf[index], Concept.load(tab.shelf[index].file)
    tab.concept, stem = concept, entry.file.stem.replace("concept", "export")
    files = {entry.file.name: entry.file.read_bytes(), **exported(concept, stem)}
    yield {
        desk.page.reference: desk.shown(entry.thumbnail),
        desk.page.files: [str(desk.new_file(name, data)) for name, data in files.items()],
        desk.page.status: f"Using the concept {escape(entry.name)}.",
    }
