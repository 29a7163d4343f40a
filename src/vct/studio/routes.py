"""The HTTP API, and the page's files."""

import asyncio
import io
import re
import time
from concurrent.futures import CancelledError
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from PIL import Image

from vct.concept import Concept
from vct.embeddings import exported
from vct.errors import VctError
from vct.files import EXAMPLES
from vct.imaging.reading import read_picture
from vct.imaging.sheets import thumbnail
from vct.settings import DECLARED
from vct.studio import records
from vct.studio.desk import Desk
from vct.studio.records import Id, Job, ShelfEntry
from vct.studio.shelf import CONCEPT, THUMBNAIL
from vct.studio.uploads import NotFoundError

PAGE = Path(__file__).with_name("page")
PATIENCE_SECONDS = 15
MASK_SIDE = 2048
BYTES: dict[str, Any] = {"schema": {"type": "string", "format": "binary"}}
RAW_BODY = {"requestBody": {"required": True, "content": {"application/octet-stream": BYTES}}}
A_FILE: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {"*/*": BYTES}}},
}
UNCHANGING = {"Cache-Control": "private, max-age=86400"}


def _desk(request: Request) -> Desk:
    return request.app.state.desk


async def _body(request: Request) -> bytes:
    return await request.body()


TheDesk = Annotated[Desk, Depends(_desk)]
Body = Annotated[bytes, Depends(_body)]
Side = Annotated[int | None, Query(ge=16, le=4096, description="the longest; default: its own")]
api = APIRouter(prefix="/api", responses={"4XX": {"model": records.Problem}})


def build(desk: Desk, has_password: bool) -> FastAPI:
    release = version("visual-concept-translator")
    app = FastAPI(title="vct studio", version=release, docs_url=None, redoc_url=None)
    app.state.desk, app.state.has_password = desk, has_password
    app.include_router(api)
    app.mount("/examples", StaticFiles(directory=EXAMPLES, follow_symlink=True))
    app.mount("/", StaticFiles(directory=PAGE, html=True))
    for kind in (VctError, RequestValidationError):
        app.add_exception_handler(kind, _problem)
    return app


def _problem(_: Request, error: Exception) -> Response:
    detail = str(error)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        detail = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    detail = detail.encode(errors="replace").decode()
    return JSONResponse({"detail": detail}, 404 if isinstance(error, NotFoundError) else 400)


@api.get("/about")
def about(desk: TheDesk, request: Request) -> records.About:
    settings = [
        {"name": name, "kind": type(field.default).__name__, **field.metadata}
        for name, field in DECLARED.items()
    ]
    facts = {"models": list(desk.models), "has_password": request.app.state.has_password}
    return records.About.model_validate(facts | {"settings": settings})


@api.get("/models/{name:path}")
def describe_model(desk: TheDesk, name: str) -> records.ModelFacts:
    return desk.facts(name)


@api.get("/activity")
async def follow(desk: TheDesk, after: str = "") -> records.Activity:
    """Answers once its stamp differs from `after`, or in 15 seconds."""
    end = time.monotonic() + PATIENCE_SECONDS
    while desk.worker.stamp == after and time.monotonic() < end:
        await asyncio.sleep(0.1)
    return desk.worker.activity


@api.post("/pictures", openapi_extra=RAW_BODY)
def upload_picture(desk: TheDesk, data: Body, name: str = "the picture") -> records.Upload:
    """The body is the file itself. `name` is for messages."""
    return desk.uploads.add(data, name)


@api.get("/pictures/{key}", **A_FILE)
def show_picture(desk: TheDesk, key: Id, side: Side = None) -> Response:
    """Upright and in sRGB."""
    return _for_screen(desk.uploads.read(key).image(), side, UNCHANGING)


@api.post("/pictures/{key}/selection", **A_FILE)
def select(desk: TheDesk, key: Id, point: records.Point) -> Response:
    """A mask of the thing at this point."""
    return _for_screen(desk.select(key, point), MASK_SIDE)


@api.post("/jobs", status_code=202)
def submit_job(desk: TheDesk, order: records.Order) -> Job:
    return desk.submit(order)


@api.get("/jobs")
def list_jobs(desk: TheDesk) -> list[Job]:
    """Those that wait or run, and then the history; the newest first."""
    return desk.jobs()


@api.get("/jobs/{key}")
def describe_job(desk: TheDesk, key: Id) -> Job:
    return desk.job(key)


@api.post("/jobs/{key}/cancel", status_code=204)
def cancel_job(desk: TheDesk, key: Id) -> None:
    desk.cancel(key)


@api.patch("/jobs/{key}")
def star_job(desk: TheDesk, key: Id, star: records.Star) -> Job:
    return desk.star(key, star.starred)


@api.delete("/jobs/{key}", status_code=204)
def delete_job(desk: TheDesk, key: Id) -> None:
    desk.remove_job(key)


@api.get("/jobs/{key}/result", **A_FILE)
def download_result(desk: TheDesk, key: Id) -> Response:
    """The PNG that the command line would write."""
    file, order = desk.history.result(key), desk.job(key).order
    source = (
        Path(order.reference.name).stem if order.reference else order.concept and order.concept.name
    )
    return FileResponse(file, filename=_file_name(f"{Path(order.content.name).stem}-{source}.png"))


@api.get("/jobs/{key}/picture", **A_FILE)
def show_result(desk: TheDesk, key: Id, side: Side = None) -> Response:
    return _for_screen(read_picture(desk.history.picture(key, side)).image(), side, UNCHANGING)


@api.get("/jobs/{key}/sketch", **A_FILE)
def show_sketch(desk: TheDesk, key: Id) -> Response:
    """Of the running job's result so far."""
    sketch, running = desk.worker.sketch, desk.worker.running
    if not (sketch and running and running.id == key):
        return Response(status_code=204)
    return _for_screen(sketch, 1024)


@api.get("/shelf")
def list_concepts(desk: TheDesk) -> list[ShelfEntry]:
    return desk.shelf.entries()


@api.post("/shelf")
def save_concept(desk: TheDesk, saving: records.Saving) -> ShelfEntry:
    """Learns the reference's concept, or gives a saved one a further name."""
    try:
        return desk.save_concept(saving).result()
    except CancelledError:
        raise VctError("cancelled") from None


@api.post("/shelf/import", openapi_extra=RAW_BODY)
def import_concept(desk: TheDesk, data: Body, name: str = "concept.safetensors") -> ShelfEntry:
    """The body is the file itself."""
    return desk.import_concept(data, name)


@api.patch("/shelf/{key}")
def rename_concept(desk: TheDesk, key: str, label: records.Label) -> ShelfEntry:
    return desk.rename_concept(key, label.name)


@api.delete("/shelf/{key}", status_code=204)
def remove_concept(desk: TheDesk, key: str) -> None:
    desk.remove_concept(key)


@api.get("/shelf/{key}/{part}", **A_FILE)
def download_concept(
    desk: TheDesk, key: str, part: Literal["thumbnail", "concept", "embedding", "lora"]
) -> Response:
    entry, file = desk.shelf.entry(key), desk.shelf.file(key, CONCEPT)
    name = _file_name(entry.name)
    if part == "thumbnail":
        return FileResponse(desk.shelf.file(key, THUMBNAIL))
    if part == "concept":
        return FileResponse(file, filename=f"{name}.vct{CONCEPT}")
    if part not in entry.exports:
        raise NotFoundError(f"this concept has no {part} that another program could use")
    files = desk.worker.errand(lambda: exported(Concept.load(file), name))
    name, data = list(files.items())[entry.exports.index(part)]
    return Response(
        data, headers={"Content-Disposition": f"attachment; filename*=utf-8''{quote(name)}"}
    )


def _for_screen(
    image: Image.Image, side: int | None, headers: dict[str, str] | None = None
) -> Response:
    """Within `side`, in a format that any browser shows."""
    if side and max(image.size) > side:
        image = thumbnail(image, side)
    kind, data = "jpeg" if image.mode == "RGB" and side else "png", io.BytesIO()
    image.save(data, kind, quality=92, subsampling=0, compress_level=1)
    return Response(data.getvalue(), headers=headers, media_type=f"image/{kind}")


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text).lstrip(".")[-120:] or "unnamed"
