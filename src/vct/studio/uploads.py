"""The pictures that jobs start from, kept as they came and named by their contents."""

import hashlib
import io
import os
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from vct.errors import VctError
from vct.files import write_atomically
from vct.imaging.reading import Picture, read_picture
from vct.studio.records import Upload


@dataclass(frozen=True)
class Uploads:
    folder: Path

    def add(self, data: bytes, name: str) -> Upload:
        file = self.folder / (key := hashlib.sha256(data).hexdigest()[:32])
        is_new = not file.exists()
        write_atomically(file, data)
        try:
            width, height = read_picture(file).rgb.size
        except VctError as error:
            if is_new:
                file.unlink()
            raise VctError(str(error).replace(str(file), name)) from None
        return Upload(id=key, width=width, height=height)

    def file(self, key: str) -> Path:
        """Asking for one counts as using it, which keeps it from being tidied away."""
        try:
            os.utime(file := self.folder / key)
        except FileNotFoundError:
            raise NotFoundError("the studio no longer has this picture; add it again") from None
        return file

    def read(self, key: str) -> Picture:
        return read_picture(self.file(key))


class NotFoundError(VctError):
    """No upload, job, concept or model has that id."""


def for_screen(image: Image.Image, side: int | None) -> tuple[bytes, str]:
    """Within `side`, in a format that any browser shows; and its media type."""
    if side and max(image.size) > side:
        size = (max(round(length * side / max(image.size)), 1) for length in image.size)
        image = image.resize((next(size), next(size)), Image.Resampling.LANCZOS, reducing_gap=2)
    is_plain = image.mode == "RGB" and side
    kind, data = "jpeg" if is_plain else "png", io.BytesIO()
    image.save(
        data, kind, **({"quality": 92, "subsampling": 0} if is_plain else {"compress_level": 1})
    )
    return data.getvalue(), f"image/{kind}"
