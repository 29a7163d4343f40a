"""What each step trains on. A lesson follows from its step alone, so any process can draw it."""

import random
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from training.collage import Collages, paste
from training.data import Crops
from training.designs import Design

COPYING_SIZES = ((128, 64), (128, 96), (160, 96), (128, 64), (192, 128))  # reference, collage


class Lesson(NamedTuple):
    """With collages, it is to copy them from the crops; without, to denoise the crops."""

    crops: Tensor
    words: list[str]
    collages: Collages | None = None


def denoising(crops: Crops, rng: random.Random, size: int, pixels: int) -> Lesson:
    return Lesson(*crops.batch(rng, max(pixels // (2 * size**2), 1), size))


def copying(crops: Crops, rng: random.Random, sizes: tuple[int, int], pixels: int) -> Lesson:
    references, words = crops.batch(rng, max(round(pixels / 6 / sizes[0] ** 2), 1), sizes[0])
    photographs = crops.photographs(rng, max(pixels // (3 * sizes[1] ** 2), 1), sizes[1])
    return Lesson(references, words, paste(rng, references, photographs))


@dataclass
class Course(torch.utils.data.Dataset[Lesson]):
    """By step. Copying takes every other step after `copy_from`."""

    crops: Crops
    design: Design
    seed: int
    copy_from: int
    pixels: int  # in a step, about

    def __getitem__(self, step: int) -> Lesson:
        rng = random.Random(f"{self.seed} {step}")
        if step > self.copy_from and step % 2:
            return copying(self.crops, rng, COPYING_SIZES[step % 5], self.pixels)
        turn, crops, design = step if step <= self.copy_from else step // 2, self.crops, self.design
        if design.episode:
            crops = crops.one_painting(random.Random((step - 1) // design.episode))
        return denoising(crops, rng, design.crops[turn % len(design.crops)], self.pixels)
