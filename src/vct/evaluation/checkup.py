"""The defaults, tried on one model's weights: the paper's three applications, in two presets."""

import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

from vct.errors import FlaggedError
from vct.evaluation.scores import Scorer
from vct.files import EXAMPLES
from vct.imaging.reading import read_picture
from vct.imaging.sheets import Cell, draw_sheet
from vct.progress import OnProgress
from vct.translator import Translator

APPLICATIONS = {  # the content, the reference, and the word that its tokens start from
    "style": ("astronaut", "starry_night", "painting"),
    "general translation": ("chelsea", "red_panda", "animal"),
    "portrait": ("hopper", "tanguy", "portrait"),
}
PRESETS = "fast", "paper"
COLUMNS = "job", "preset", "s", "reconstruction, dB", "structure", "palette", "texture"


class Checkup:
    """`shorten` is the share of each preset's steps that is taken."""

    def __init__(
        self,
        translator: Translator,
        scorer: Scorer,
        shorten: float,
        options: Mapping[str, Any],
        progress: OnProgress = None,
    ) -> None:
        self.translator, self.scorer, self.progress = translator, scorer, progress
        rows, cells = [COLUMNS, ("---",) * len(COLUMNS)], []
        for job, (*names, word) in APPLICATIONS.items():
            content, reference = (read_picture(EXAMPLES / f"{name}.jpg").rgb for name in names)
            cells.append([Cell(content, job), Cell(reference, "reference")])
            for preset in PRESETS:
                own = {**options, "preset": preset}
                figures, drawn = self._trial(content, reference, word, shorten, own)
                rows.append((job, preset, *figures))
                cells[-1] += drawn
        model = translator.model
        heading = f"{model.name} ({model.fingerprint[:12]}) on {translator.device}"
        heading += f", PyTorch {torch.__version__}" + f", {shorten:g} of the steps" * (shorten < 1)
        self.report = "\n".join([heading, "", *(f"| {' | '.join(row)} |" for row in rows), ""])
        self.sheet = draw_sheet(cells, 384, heading)

    def _trial(
        self,
        content: Image.Image,
        reference: Image.Image,
        word: str,
        shorten: float,
        own: dict[str, Any],
    ) -> tuple[tuple[str, ...], list[Cell]]:
        full, preset, start = self.translator.settings(**own), own["preset"], time.monotonic()
        own["steps"] = max(round(shorten * full.steps), 2)
        own["content_iterations"] = math.ceil(shorten * full.content_iterations)
        learning: dict[str, Any] = {
            "learn_steps": math.ceil(shorten * full.learn_steps),
            "init": full.init or word,
        }
        try:
            result = self.translator.translate(
                content, reference, progress=self.progress, **own, **learning
            )
            seconds = time.monotonic() - start
            rebuilt = self.translator.reconstruct(content, progress=self.progress, **own).image
        except FlaggedError:
            return ("flagged", "", "", "", ""), [Cell(None, f"{preset}: flagged"), Cell()]
        error = np.mean((np.asarray(rebuilt, float) - np.asarray(content)) ** 2)
        decibels = f"{10 * np.log10(255**2 / max(error, 1e-10)):.1f}"
        found = self.scorer(result.image, content, reference)
        scores = f"{found.structure:.3f}", f"{found.palette:.2f}", f"{found.texture:.3f}"
        cells = [
            Cell(rebuilt, f"{preset}, reconstructed: {decibels} dB"),
            Cell(result.image, "{}: structure {}, palette {}, texture {}".format(preset, *scores)),
        ]
        return (f"{seconds:.0f}", decibels, *scores), cells
