"""The page: its widgets, made from the command line's settings, and which handler answers which."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from html import escape
from pathlib import Path
from typing import Any

import gradio as gr

from vct.errors import VctError
from vct.settings import DECLARED, GENERAL, LEARNING, TRANSLATION, Settings
from vct.studio import handlers
from vct.studio.handlers import EXAMPLES, Desk, Values
from vct.studio.shelf import Shelf
from vct.translator import Translator

PROMINENT = ("strength", "keep_colors", "preset")

STYLE = """
#status { min-height: 2.6em; }
#status progress { width: 60%; margin-left: 0.6em; vertical-align: middle; }
#status .error { color: #c62828; font-weight: 600; }
#heading h1 { margin: 0; }
/* Hidden timers and pulses would have the browser redraw all the time, on the model's cores. */
.wrap.hide { display: none !important; }
* { animation: none !important; transition: none !important; }
"""


class Widgets:
    """Lays the page out, inside a `gr.Blocks`."""

    def __init__(self, translator: Translator) -> None:
        defaults = translator.settings()
        gr.HTML(_heading(translator), elem_id="heading")
        with gr.Row():
            with gr.Column(scale=4, min_width=300):
                with gr.Row():
                    self.content = _upload("Your picture", "content")
                    self.reference = _upload("Reference", "reference")
                with gr.Row(elem_id="examples"):
                    photos = [file for file in EXAMPLES if file.stem != "starry_night"]
                    self.examples = {
                        gr.Button(f"Try {p.stem}", size="sm", min_width=60): p for p in photos
                    }
                self.controls = {name: _control(name, defaults) for name in PROMINENT}
                with gr.Row():
                    self.go = gr.Button("Translate", variant="primary", scale=3, min_width=120)
                    self.cancel = gr.Button("Cancel", min_width=80)
            with gr.Column(scale=5, min_width=300):
                self.status = gr.HTML(
                    "Drop in a picture and a reference, or try an example.", elem_id="status"
                )
                shown: dict[str, Any] = {
                    "interactive": False,
                    "format": "jpeg",
                    "buttons": ["fullscreen"],
                }
                self.result = gr.ImageSlider(
                    label="Before and after", max_height=560, elem_id="result", **shown
                )
                self.download = gr.DownloadButton("Download at full size", interactive=False)
        self._mask()
        self._grid()
        self._shelf()
        with gr.Accordion("Advanced", open=False), gr.Row():
            for group in (TRANSLATION, LEARNING, GENERAL):
                with gr.Column(min_width=260):
                    names = [name for name in defaults.of(group) if name not in PROMINENT]
                    self.controls |= {name: _control(name, defaults) for name in names}
        self.controls["prompt"].visible = translator.spec.knows_words

    def _mask(self) -> None:
        with gr.Accordion("Mask: change only part of the picture", open=False):
            self.start_mask = gr.Button("Paint a mask", size="sm")
            self.editor = gr.ImageEditor(
                type="pil",
                format="png",
                sources=(),
                transforms=(),
                layers=False,
                brush=gr.Brush(colors=["#ff4d88"], color_mode="fixed", default_size=40),
                buttons=[],
                height=480,
                show_label=False,
                elem_id="editor",
            )
            with gr.Row():
                self.use_mask, self.drop_mask = gr.Button("Use this mask"), gr.Button("No mask")

    def _grid(self) -> None:
        with gr.Accordion("Ratio grid: click a cell to adopt its settings", open=False):
            self.draw_grid = gr.Button("Draw the grid")
            self.grid = _gallery("grid", columns=3)

    def _shelf(self) -> None:
        with gr.Accordion("Shelf: click a saved concept to use it", open=False) as self.drawer:
            self.shelf = _gallery("shelf", columns=6)
            with gr.Row(equal_height=True):
                self.name = gr.Textbox(label="Name", max_length=80, scale=2)
                self.save = gr.Button("Save the reference's concept")
                self.bring = gr.UploadButton(
                    "Import a concept", file_types=[".safetensors", ".pt", ".bin"]
                )
            label = "Export the chosen concept: for vct, then for diffusers, A1111 and ComfyUI"
            self.files = gr.File(
                label=label, file_count="multiple", interactive=False, elem_id="files"
            )


def _heading(translator: Translator) -> str:
    able = (
        "can change style, season, species and material"
        if translator.spec.knows_words or translator.settings().match_parts
        else "brings a reference's palette and brushwork; it knows no objects and no words"
    )
    return f"<h1>vct studio</h1><p>The model <b>{escape(translator.model.name)}</b> {able}.</p>"


def _upload(label: str, name: str) -> gr.Image:
    return gr.Image(
        label=label, sources=["upload"], buttons=[], height=230, min_width=140, elem_id=name
    )


def _gallery(name: str, columns: int) -> gr.Gallery:
    fixed: dict[str, Any] = {"allow_preview": False, "interactive": False, "show_label": False}
    return gr.Gallery(
        columns=columns,
        fit_columns=False,
        format="jpeg",
        object_fit="contain",
        buttons=[],
        elem_id=name,
        **fixed,
    )


def _control(name: str, defaults: Settings) -> Any:
    value, about = getattr(defaults, name), DECLARED[name].metadata
    shared = {
        "value": value,
        "label": name.replace("_", " "),
        "info": about["help"],
        "elem_id": name,
    }
    if isinstance(value, bool):
        return gr.Checkbox(**shared)
    if isinstance(value, str):
        return gr.Radio(about["choices"], **shared) if "choices" in about else gr.Textbox(**shared)
    if about["span"] == (0, 1) and "rate" not in name:
        return gr.Slider(0, 1, step=0.05, **shared)
    return gr.Number(
        precision=0 if isinstance(value, int) else None,
        step=1 if isinstance(value, int) else 0.001,
        **shared,
    )


def build(translator: Translator, shelf: Shelf, scratch: Path) -> gr.Blocks:
    with gr.Blocks(title="vct studio", analytics_enabled=False) as blocks:
        page = Widgets(translator)
        desk, controls = Desk(translator, shelf, scratch, page), set(page.controls.values())
        request = {page.content, page.reference, *controls}
        result = {page.result, page.download}

        def on(
            event: Any,
            handler: Callable[..., Iterator[Values]],
            inputs: set[Any],
            outputs: set[Any],
        ) -> None:
            def answer(values: Values, data: gr.EventData) -> Iterator[Any]:
                index = [data._data["index"]] if event.event_name == "select" else []
                try:
                    for change in handler(desk, *index, values):
                        yield _updates(change)
                except VctError as error:
                    yield _updates({page.status: _sentence(str(error).replace(str(scratch), ""))})
                else:
                    yield gr.skip()

            event(
                answer,
                {desk.tab, *inputs},
                {page.status, *outputs},
                show_progress="hidden",
                concurrency_limit=None,
                trigger_mode="multiple",
                api_visibility="undocumented",
            )

        on(page.go.click, handlers.translate, request, result)
        on(page.cancel.click, handlers.cancel, set(), set())
        on(page.controls["strength"].release, handlers.again, request, result)
        on(page.controls["keep_colors"].input, handlers.again, request, result)
        on(page.draw_grid.click, handlers.draw_grid, request, {page.grid})
        on(page.grid.select, handlers.adopt_cell, request, result | controls)

        for upload in (page.content, page.reference):
            for event in (upload.upload, upload.clear):
                on(event, partial(handlers.take_picture, widget=upload), {upload}, {upload})
        for button, photo in page.examples.items():
            on(
                button.click,
                partial(handlers.take_example, photo=photo),
                set(),
                {page.content, page.reference},
            )
        on(
            page.controls["preset"].input,
            handlers.take_preset,
            {page.controls["preset"]},
            controls,
        )
        on(page.start_mask.click, handlers.start_mask, {page.content}, {page.editor})
        on(page.use_mask.click, handlers.use_mask, {page.editor}, set())
        on(page.drop_mask.click, handlers.drop_mask, set(), {page.editor})

        on(page.drawer.expand, handlers.show_shelf, set(), {page.shelf})
        on(page.save.click, handlers.save_concept, request | {page.name}, {page.shelf})
        on(page.bring.upload, handlers.import_concept, {page.bring, page.name}, {page.shelf})
        on(page.shelf.select, handlers.choose_concept, set(), {page.reference, page.files})
    return blocks


def _updates(change: Values) -> Any:
    """The browser patches each answer into the one before, which would spoil a bare value."""
    wrapped = {
        w: v if isinstance(v, gr.blocks.Block) else gr.update(value=v) for w, v in change.items()
    }
    return wrapped or gr.skip()


def _sentence(message: str) -> str:
    message = re.sub(r"[/\\][0-9a-f]{32,}[/\\]", "", message)  # an upload is known by its name
    return f'<span class="error">{escape(message[:1].upper() + message[1:])}.</span>'
