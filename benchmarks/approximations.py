"""What each shortcut costs in quality: python -m benchmarks.approximations PICTURES

It runs `mini` the way Stable Diffusion runs: tokens alone, no colour matching, guidance 3.
"""

import argparse
from collections.abc import Iterator
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import vct
from benchmarks.held_out import held_out
from benchmarks.scoring import SCORES, scored, translating
from benchmarks.timing import quietly, table
from vct.imaging.reading import Picture
from vct.imaging.tensors import to_pixels
from vct.paper import learning
from vct.settings import LEARNING, PRESETS, TRANSLATION

STABLE = vct.Settings()
PAIRED = 3  # photographs, and paintings, that sampling is checked on
LEARNINGS: dict[str, dict[str, Any]] = {
    "paper: 200 steps": {n: v for n, v in PRESETS["paper"].items() if n in STABLE.of(LEARNING)},
    "default": {},
}
PLAIN = {"reuse_passes": 0, "guidance_until": 1}
INVERSIONS: dict[str, dict[str, Any]] = {
    "pivotal tuning, 50 steps": PLAIN | {"steps": 50, "content_iterations": 20},
    "direct, 20 steps": PLAIN,
}
SHORTCUTS: dict[str, dict[str, Any]] = {
    "none: direct, 20 steps": PLAIN,
    "65% of passes reused": {"guidance_until": 1},
    "default: that, and guidance until 0.7": {},
    "default, with guidance from 0.1": {"guidance_from": 0.1},
    "all passes reused": PLAIN | {"reuse_passes": 1},
    "16 steps": PLAIN | {"steps": 16},
    "5 steps": PLAIN | {"steps": 5},
}


class Study:
    def __init__(self, args: argparse.Namespace) -> None:
        self.mini = vct.load("mini")
        self.general: dict[str, Any] = {"size": args.size}
        photos, paintings = held_out(args.pictures, "tuning", args.size)
        self.photos, self.paintings = photos[:PAIRED], paintings[: args.count]

    def learn(self, painting: Image.Image, changes: dict[str, Any]) -> vct.Concept:
        return self.mini.learn(painting, **self.general | STABLE.of(LEARNING) | changes)

    @torch.no_grad()
    def probe_loss(self, painting: Image.Image, concept: vct.Concept | None) -> float:
        """The paper's loss on 64 fixed samples that no learning saw; None is the start."""
        settings = vct.Settings(
            **self.general, seed=10**6, learn_batch=16, dtype=self.mini.settings().dtype
        )
        model = self.mini.runtime(settings).model
        start = learning.initial_vectors(model, STABLE.init, STABLE.tokens, STABLE.seed)
        context = model.embed(concept.vectors if concept else start)
        batch = learning.sampler(model, [to_pixels(Picture(painting), painting.size)], settings)
        return (
            torch.cat([learning.losses(model, batch(k), context, 1)[0] for k in range(4)])
            .mean()
            .item()
        )

    def learning_rows(self) -> Iterator[list[object]]:
        before = np.array([self.probe_loss(painting, None) for painting in self.paintings])
        papers = None
        for name, changes in LEARNINGS.items():
            drop = before - [self.probe_loss(p, self.learn(p, changes)) for p in self.paintings]
            papers = drop if papers is None else papers
            own = asdict(STABLE) | changes
            each = ", ".join(f"{share:.0%}" for share in drop / papers)
            yield [
                name,
                own["learn_steps"] * own["learn_batch"],
                f"{drop.sum() / papers.sum():.0%}",
                each,
            ]

    def sampling_rows(self, runs: dict[str, dict[str, Any]]) -> Iterator[list[object]]:
        first = None
        exact: list[Image.Image] = []
        pairs = list(product(self.photos, self.paintings[:PAIRED]))
        for name, changes in runs.items():
            options: dict[str, Any] = (
                self.general | STABLE.of(LEARNING, TRANSLATION) | {"guidance": 3} | changes
            )
            images, scores = scored(translating(self.mini, **options), pairs)
            means = scores.mean(0)
            first, exact = (means, images) if first is None else (first, exact)
            errors = [
                np.mean((np.asarray(a, float) - np.asarray(b)) ** 2)
                for a, b in zip(images, exact, strict=True)
            ]
            decibels = f"{10 * np.log10(255**2 / np.mean(errors)):.1f}" if any(errors) else ""
            cells = [
                f"{mean:.3f} ({off:+.1%})"
                for mean, off in zip(means, means / first - 1, strict=True)
            ]
            yield [
                name,
                *cells,
                decibels,
                "yes" if np.abs(means / first - 1).max() <= 0.05 else "no",
            ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path, help="the training program's folder of pictures")
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--count", type=int, default=6, help="paintings to learn")
    quietly()
    study = Study(parser.parse_args())
    table(
        ["learning", "samples", "share of the probe loss's drop", "by painting"],
        study.learning_rows(),
    )
    for name, runs in (("inversion", INVERSIONS), ("shortcut", SHORTCUTS)):
        table([name, *SCORES, "dB", "within 5%"], study.sampling_rows(runs))


if __name__ == "__main__":
    main()
