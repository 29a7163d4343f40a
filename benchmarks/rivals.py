"""The methods that the comparison sets side by side, each with its dial and its options to tune."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import torch
from PIL import Image
from torch import Tensor

import vct
from benchmarks.gatys import Gatys
from vct.imaging.reading import Picture
from vct.imaging.tensors import to_image, to_pixels
from vct.paper.schedule import Schedule, guided, move, noised
from vct.style.palette import find_palette, match_colours

Options = dict[str, Any]


class Methods:
    """Each method takes a photograph and a painting, both at the working size."""

    def __init__(self, size: int, passes: int) -> None:
        self.mini, self.size, self.passes = vct.load("mini"), size, passes
        self.settings = self.mini.settings()

    def ours(self, photo: Image.Image, painting: Image.Image, **options: Any) -> Image.Image:
        dtype = self.settings.dtype
        return self.mini.translate(photo, painting, size=self.size, dtype=dtype, **options).image

    def lite(self, photo: Image.Image, painting: Image.Image, **options: Any) -> Image.Image:
        return self._lite.translate(photo, painting, size=self.size, **options).image

    def colours(self, photo: Image.Image, painting: Image.Image) -> Image.Image:
        return to_image(_matched(photo, painting))

    @torch.no_grad()
    def img2img(
        self, photo: Image.Image, painting: Image.Image, depth: float, guidance: float, steps: int
    ) -> Image.Image:
        """SDEdit: noise the colour-matched photograph, and denoise it with the concept."""
        concept = self.mini.learn(painting, size=self.size, learn_steps=40)
        model = self.mini.runtime(self.settings).model
        c = model.condition([(concept.vectors, 1)], [(concept.adapter, 1)])
        schedule = Schedule.of(model.alphas, steps, depth)
        t, a, z = schedule.t, schedule.a, model.encode(_matched(photo, painting))[0]
        z = noised(z, torch.randn(z.shape, generator=torch.Generator().manual_seed(0)).to(z), a[0])
        for i in range(steps):
            e = guided(*model.noise_pair(z, t[i], model.empty, c), guidance)
            z = move(z, e, a[i], a[i + 1])
        return to_image(model.decode(z))

    def optimised(self, photo: Image.Image, painting: Image.Image, **options: Any) -> Image.Image:
        pixels = _matched(photo, painting), _planes(painting)[0]
        return to_image(self._gatys(*pixels, self.passes, **options))

    @cached_property
    def _lite(self) -> vct.Translator:
        return vct.load("lite")

    @cached_property
    def _gatys(self) -> Gatys:
        return Gatys(getattr(torch, self.settings.dtype))


def _planes(image: Image.Image) -> tuple[Tensor, Tensor]:
    return to_pixels(Picture(image), image.size)


def _matched(photo: Image.Image, painting: Image.Image) -> Tensor:
    return match_colours(*_planes(photo), find_palette(*_planes(painting)))


@dataclass(frozen=True)
class Rival:
    draw: Callable[..., Image.Image]
    chosen: Options = field(default_factory=dict)  # a trial that no other beat in both scores
    dial: list[Options] = field(default_factory=list)  # the curve's other points
    trials: list[Options] = field(default_factory=list)


def _grid(**values: tuple[object, ...]) -> list[Options]:
    return [dict(zip(values, point, strict=True)) for point in product(*values.values())]


STRENGTHS = _grid(strength=(0.3, 0.5, 1))
OUR_TRIALS = _grid(guidance=(1, 3), patches=(0, 1), polish=(15, 30))
RIVALS = {
    "default": Rival(Methods.ours, {}, STRENGTHS, OUR_TRIALS),
    "lite": Rival(Methods.lite),
    "colour matching": Rival(Methods.colours),
    "img2img": Rival(
        Methods.img2img,
        {"depth": 0.1, "guidance": 7.5, "steps": 4},
        _grid(depth=(0.03, 0.4)),
        _grid(guidance=(1, 2, 4, 7.5), steps=(4, 12)),
    ),
    "optimisation": Rival(
        Methods.optimised,
        {"hold": 0.3, "coarse": 0, "grey": True},
        [{"hold": 2}, *_grid(coarse=(0.3,), hold=(0.3, 0.03))],
        _grid(grey=(False, True), coarse=(0, 0.3), hold=(0.03, 0.3)),
    ),
    # Its trials invert directly, in 10 steps: pivotal tuning would start again at each guidance.
    "paper": Rival(
        Methods.ours,
        {"preset": "paper", "crop": 128, "content_iterations": 3},
        _grid(self_attention=(0.5,)),
        _grid(
            guidance=(1, 2, 4, 7.5),
            match_colors=(False, True),
            content_iterations=(0,),
            steps=(10,),
        ),
    ),
}
