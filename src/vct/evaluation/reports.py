"""Scoring a set of saved results, as a table, as JSON and as a contact sheet."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any

from PIL import Image

from vct.errors import VctError
from vct.evaluation.patterns import restyled, style_of
from vct.evaluation.scores import Scorer, Scores
from vct.imaging.reading import read_picture
from vct.imaging.sheets import Cell, draw_sheet, thumbnail
from vct.progress import OnProgress, Stage
from vct.result import recipe_of_picture

SIDE, COLUMNS = 256, 6


@dataclass(frozen=True)
class Trial:
    result: Path
    content: Path
    reference: Path
    settings: dict[str, Any]  # those that differ among the results


def pair_up(
    results: Sequence[Path], contents: Sequence[Path], references: Sequence[Path]
) -> list[Trial]:
    """A result's recipe says what it was made from. One without a recipe needs a sole candidate."""
    given = {"content": contents, "reference": references}
    known = {role: {read_picture(p).digest: p for p in paths} for role, paths in given.items()}
    recipes = {path: recipe_of_picture(path) for path in results}
    settings = [recipe.settings for recipe in recipes.values() if recipe]
    varied = {n for own in settings for n, v in own.items() if settings[0].get(n) != v}
    trials = []
    for path, recipe in recipes.items():
        found = []
        for role, candidates in known.items():
            digest = recipe and recipe.inputs.get(role)
            if not (digest in candidates if digest else len(candidates) == 1):
                reason = "is not among those given" if digest else "is unknown, so give only one"
                raise VctError(f"the {role} of {path} {reason}")
            found.append(candidates[digest or min(candidates)])
        own = {n: v for n, v in recipe.settings.items() if n in varied} if recipe else {}
        trials.append(Trial(path, found[0], found[1], own))
    return sorted(trials, key=lambda trial: (trial.content, trial.reference))


class Report:
    def __init__(
        self, trials: Sequence[Trial], scorer: Scorer, progress: OnProgress = None
    ) -> None:
        self.scored: list[tuple[Trial, Scores]] = []
        self._rows: dict[tuple[Path, Path], list[Cell]] = {}
        read = lru_cache(2)(read_picture)
        for k in Stage("scoring", len(trials), progress):
            trial = trials[k]
            result, content, reference = (
                read_picture(trial.result),
                read(trial.content),
                read(trial.reference),
            )
            style = style_of(trial.reference)
            answer = restyled(style, content) if style else None
            scores = scorer(result, content, reference, answer)
            self.scored.append((trial, scores))
            if (pair := (trial.content, trial.reference)) not in self._rows:
                self._rows[pair] = [
                    _cell(content.image(), pair[0].stem),
                    _cell(reference.image(), pair[1].stem),
                ]
                self._rows[pair] += [_cell(answer, "right answer")] if answer else []
            lines = [f"{name} {value:.3f}" for name, value in _values(scores).items()]
            self._rows[pair].append(
                _cell(result.image(), _name(trial) or trial.result.stem, *lines)
            )

    def means(self) -> dict[str, dict[str, float]]:
        """Over all results, and over those that share their settings."""
        groups: dict[str, list[dict[str, float]]] = {}
        for trial, scores in self.scored:
            for name in dict.fromkeys(["all", _name(trial) or "all"]):
                groups.setdefault(name, []).append(_values(scores))
        return {
            name: {key: fmean(r[key] for r in rows if key in r) for key in max(rows, key=len)}
            for name, rows in groups.items()
        }

    def table(self) -> list[str]:
        rows = [(str(trial.result), _values(scores)) for trial, scores in self.scored]
        rows += [(f"mean of {name}", means) for name, means in self.means().items()]
        keys = list(self.means()["all"])
        lines = ["".join(f"{key:>9}  " for key in keys) + "(distances: lower is better)"]
        for name, values in rows:
            numbers = (f"{values[key]:9.3f}  " if key in values else " " * 11 for key in keys)
            lines.append("".join(numbers) + name)
        return lines

    def to_json(self) -> str:
        results = [asdict(trial) | {"scores": _values(scores)} for trial, scores in self.scored]
        return json.dumps({"results": results, "means": self.means()}, indent=2, default=str) + "\n"

    def sheet(self) -> Image.Image:
        """Each pair's content and reference, then its results."""
        rows: list[list[Cell]] = [[]]
        for cells in self._rows.values():
            if rows[-1] and len(rows[-1]) + len(cells) > COLUMNS:
                rows.append([])
            rows[-1] += cells
        return draw_sheet(rows, SIDE)


def _values(scores: Scores) -> dict[str, float]:
    return {name: value for name, value in asdict(scores).items() if value is not None}


def _name(trial: Trial) -> str:
    settings = trial.settings
    shown = (
        {"preset": settings["preset"]} if "preset" in settings and len(settings) > 3 else settings
    )
    return ", ".join(f"{name} {value}" for name, value in shown.items())


def _cell(image: Image.Image, *lines: str) -> Cell:
    return Cell(thumbnail(image, SIDE), "\n".join(lines))
