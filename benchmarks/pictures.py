"""The docs' pictures, made with the models' defaults: python -m benchmarks.pictures"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from skimage.feature import canny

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


def enlarged(mini: vct.Translator) -> Image.Image:
    result = mini.translate(Image.open(ASTRONAUT).resize((2450, 2450)), NIGHT).image
    cells = [
        Cell(result, "mini, 2450 px"),
        Cell(result.crop((850, 350, 1290, 790)), "at 100%"),
        Cell(Image.open(NIGHT).crop((200, 60, 640, 500)), "the reference at 100%"),
    ]
    return draw_sheet([cells], 440)


def flat_art(mini: vct.Translator) -> Image.Image:
    poster = restyled(ProceduralStyle.draw(4, "poster"), ASTRONAUT)
    drawing = Image.open(ASTRONAUT).convert("L")
    drawing = Image.fromarray(~canny(np.asarray(drawing), 2)).convert("L")
    cells = []
    for content, reference in ((COFFEE, poster), (HOPPER, drawing)):
        cells += [
            Cell(reference, "reference"),
            Cell(mini.translate(content, reference).image, "mini"),
        ]
    return draw_sheet([cells], 340)


def main() -> None:
    quietly()
    mini = vct.load("mini")
    dabs = restyled(ProceduralStyle.draw(6, "dabs"), COFFEE)

    save(applications(mini, vct.load("lite")), "demo")
    strengths = {"strength": (0.4, 0.55, 0.7, 1)}
    save(vct.Sweep(mini, [ASTRONAUT], [NIGHT], strengths).draw().image, "strength")
    save(vct.Sweep(mini, [CAT, HOPPER, ROCKET], [NIGHT, dabs], cell=440).draw().image, "gallery")

    varied = {"seed": (0, 1), "stroke_size": (0.5, 1, 2)}
    save(vct.Sweep(mini, [COFFEE], [NIGHT], varied, cell=440).draw().image, "strokes")
    save(enlarged(mini), "enlarged")
    save(flat_art(mini), "inking")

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
