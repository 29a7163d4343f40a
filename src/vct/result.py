"""A translated picture, saved with its recipe."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from PIL import ExifTags, Image

from vct.errors import VctError
from vct.files import PathLike
from vct.imaging.reading import open_picture
from vct.imaging.writing import for_notebook, save_image
from vct.recipe import Recipe
from vct.settings import Settings


@dataclass(frozen=True)
class Result:
    image: Image.Image
    settings: Settings
    recipe: Recipe
    mask: Image.Image | None = None  # the area that could change, if one was chosen

    def save(self, path: PathLike, overwrite: bool = True) -> None:
        """Write the picture in the format that its name asks for."""
        texts = {"parameters": self._parameters(), "vct": self.recipe.to_json()}
        save_image(self.image, Path(path), texts, overwrite)

    def _repr_png_(self) -> bytes:
        return for_notebook(self.image)

    def _parameters(self) -> str:
        """The text that viewers of Stable Diffusion's pictures show."""
        settings = self.settings
        pairs = {
            "Steps": settings.steps,
            "Sampler": "DDIM",
            "CFG scale": round(settings.guidance_scale, 3),
            "Seed": settings.seed,
            "Size": f"{self.image.width}x{self.image.height}",
            "Model": self.recipe.model.name,
        }
        quoted = {k: json.dumps(v) if re.search('[,:"\n]', str(v)) else v for k, v in pairs.items()}
        prompt = f"<concept> {settings.prompt}".strip()
        return f"{prompt}\n" + ", ".join(f"{key}: {value}" for key, value in quoted.items())


def read_recipe(path: PathLike) -> Recipe:
    """What a saved result was made from."""
    with open_picture(path) as image:
        image.load()  # a truncated result is no result
        records = image.info.get("vct"), image.getexif().get(ExifTags.Base.ImageDescription)
        try:
            return Recipe.from_json(records[0] or records[1] or image.info["comment"])
        except (KeyError, TypeError, ValueError):
            raise VctError(f"{path} carries no settings from vct") from None
        except VctError as error:
            raise VctError(f"cannot read the settings in {path}: {error}") from None


def recipe_of_picture(path: Path) -> Recipe | None:
    """What a saved result was made from; None for any other file."""
    try:
        return read_recipe(path)
    except VctError:
        return None
