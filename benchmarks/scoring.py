"""Drawing and scoring pairs of a photograph and a painting."""

from collections.abc import Callable, Iterable
from dataclasses import astuple
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import vct

SCORES = ["structure", "palette", "texture"]


class Scored(NamedTuple):
    images: list[Image.Image]
    scores: np.ndarray  # [pairs, SCORES]


def scored(
    draw: Callable[[Image.Image, Image.Image], Image.Image],
    pairs: Iterable[tuple[Image.Image, Image.Image]],
) -> Scored:
    images, scores = [], []
    for pair in pairs:
        images.append(draw(*pair))
        scores.append(astuple(_scorer()(images[-1], *pair))[: len(SCORES)])
    return Scored(images, np.array(scores))


def translating(translator: vct.Translator, **options: Any) -> Callable[..., Image.Image]:
    return lambda photo, painting: translator.translate(photo, painting, **options).image


def shown(scores: np.ndarray) -> list[str]:
    """The means."""
    return "{:.3f} {:.2f} {:.3f}".format(*scores.mean(0)).split()


@cache
def _scorer() -> "vct.Scorer":
    return vct.Scorer()
