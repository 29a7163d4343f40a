"""The pictures that jobs start from, kept as they came and named by their contents."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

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
