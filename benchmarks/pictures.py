"""The docs' pictures, made with the models' defaults: python -m benchmarks.pictures"""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter

import vct
from benchmarks.inputs import EXAMPLES
from benchmarks.timing import quietly
from vct.evaluation.patterns import ProceduralStyle, restyled
from vct.imaging.sheets import Cell, draw_sheet

FOLDER = Path(__file__).parent.parent / "docs" / "pictures"
ASTRONAUT, CAT, COFFEE, HOPPER, ROCKET, NIGHT = (
    EXAMPLES / f"{name}.jpg"
    for name in ("astronaut", "chelsea", "coffee", "hopper", "rocket", "starry_night")
)


def save(image: Image.Image, name: str) -> None:
    image.save(FOLDER / f"{name}.jpg", quality=88)


def box_mask(picture: Path, *shares: float) -> Image.Image:
    mask = Image.new("L", Image.open(picture).size)
    ImageDraw.Draw(mask).rectangle(
        [s * side for s, side in zip(shares, mask.size * 2, strict=True)], 255
    )
    return mask.filter(ImageFilter.GaussianBlur(4))


def applications(mini: vct.Translator, lite: vct.Translator) -> Image.Image:
    """Each result in a column, under its content and its reference."""
    jobs = {
        "style, by mini": (mini, ASTRONAUT, NIGHT),
        "another species, by lite": (lite, CAT, EXAMPLES / "red_panda.jpg"),
        "a portrait, by lite": (lite, HOPPER, EXAMPLES / "tanguy.jpg"),
    }
    inputs, results = [], []
    for label, (model, *files) in jobs.items():
        inputs.append(Cell(draw_sheet([[Cell(Image.open(file)) for file in files]], 220)))
        results.append(Cell(model.translate(*files).image, label))
    return draw_sheet([inputs, results], 460)


def main() -> None:
    quietly()
    mini = vct.load("mini")
    dabs = restyled(ProceduralStyle.draw(6, "dabs"), COFFEE)

    save(applications(mini, vct.load("lite")), "demo")
    strengths = {"strength": (0.4, 0.55, 0.7, 1)}
    save(vct.Sweep(mini, [ASTRONAUT], [NIGHT], strengths).draw().image, "strength")
    save(vct.Sweep(mini, [CAT, HOPPER, ROCKET], [NIGHT, dabs], cell=440).draw().image, "gallery")

    blend = [(mini.learn(NIGHT), 1), (mini.learn(dabs), 1)]
    results = {
        "--keep-colors": mini.translate(COFFEE, NIGHT, keep_colors=True),
        "--mask: the right half": mini.translate(
            COFFEE, NIGHT, mask=box_mask(COFFEE, 0.5, 0, 1, 1)
        ),
        "--reference-mask: the sky": mini.translate(
            COFFEE, NIGHT, reference_mask=box_mask(NIGHT, 0.3, 0, 1, 0.55)
        ),
        "two concepts, blended": mini.translate(COFFEE, concept=blend),
    }
    cells = [Cell(result.image, label) for label, result in results.items()]
    save(draw_sheet([cells[:2], cells[2:]], 600, "model: mini"), "controls")


if __name__ == "__main__":
    main()
