"""What DINOv2's tokens say of one picture: its parts, its subject, and what kind of picture it is.

Small linear probes read the tokens; `training/probes.py` fits them.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from vct.backbone.features import PATCH, PROBES, Dino
from vct.imaging.tensors import blur, pixel_places, ramp, rescaled, working_size
from vct.parts.mattes import main_islands, snap

SIDE = 448  # of the square whose area DINOv2 is shown
PERSON = ("other", "skin", "features", "hair", "clothes")  # features are eyes and mouths
LOOK = 0.7  # the share of a picture's mean token that is its look, and not its parts


@dataclass(frozen=True)
class Sight:
    pixels: Tensor  # [1, 3, height, width]
    opacity: Tensor
    last: Tensor  # DINOv2's tokens, [rows, columns, width]
    parts: Tensor  # those without position and look: their dot product compares parts

    @property
    def grid(self) -> tuple[int, int]:
        return self.parts.size(0), self.parts.size(1)

    @cached_property
    def centres(self) -> Tensor:
        """Each token's pixel, as x + iy."""
        (rows, columns), (height, width) = self.grid, self.pixels.shape[2:]
        places = pixel_places(self.grid).flatten()
        return torch.complex(places.real * width / columns, places.imag * height / rows)

    def token_at(self, points: Tensor) -> Tensor:
        (rows, columns), (height, width) = self.grid, self.pixels.shape[2:]
        y = (points.imag * rows / height).long().clamp(0, rows - 1)
        return y * columns + (points.real * columns / width).long().clamp(0, columns - 1)

    def pooled(self, planes: Tensor) -> Tensor:
        """[1, channels, height, width] as each token's mean, [tokens, channels]."""
        return F.adaptive_avg_pool2d(planes, self.grid)[0].flatten(1).T

    @cached_property
    def visible(self) -> Tensor:
        """Of each token."""
        return self.pooled(self.opacity)[:, 0]

    @cached_property
    def is_artwork(self) -> bool:
        """A painting, print or drawing, and not a photograph."""
        return self._mean("artwork", self.visible) > 0.5

    @cached_property
    def is_scene(self) -> bool:
        """A landscape, street or room, and not a picture of one thing, however wide its ground."""
        if self._mean("scene", self.visible) > 0.8:
            return True
        return self._mean("scene", self.pooled(self.subject)[:, 0] + 1e-3 * self.visible) > 0.42

    @cached_property
    def has_person(self) -> bool:
        """One who is near. A muzzle can pass for skin, but comes with no hair or clothes."""
        _, skin, _, hair, clothes = (self._probe("person").softmax(1) * self.visible[:, None]).T
        is_dressed = (hair.maximum(clothes) > 0.7).sum() >= 10
        return bool((skin > (0.7 if is_dressed else 0.92)).sum() >= 8)

    @cached_property
    def person(self) -> Tensor:
        """[1, PERSON, height, width]: how much each pixel is each."""
        return self.matte(self.shared(self._probe("person")).softmax(1))

    @cached_property
    def person_sure(self) -> Tensor:
        """The same, where the probe is in no doubt."""
        shares = self._probe("person").softmax(1).T.unflatten(1, self.grid)[None]
        return self.person.square() * (4 * rescaled(shares, self.pixels.shape[2:]) - 2).clamp(0, 1)

    @cached_property
    def sky(self) -> Tensor:
        """[1, 1, height, width]"""
        return self._matte_of(self.shared(self._probe("sky")).softmax(1)[:, 1], is_thing=False)

    @cached_property
    def subject(self) -> Tensor:
        """[1, 1, height, width]: 1 on the thing that the picture is of."""
        likely, x = self.shared(self._probe("subject")), self.last.flatten(0, 1)
        likely -= (self.shared(self._probe("scene")) - 0.35).clamp(min=0)  # a horizon, a hedge
        # The probes' guess is bettered by what sets that guess apart in this picture.
        core, x = (likely > split_of(likely)) * self._central, x - x.mean(0)
        both = _standard(likely) + 0.8 * _standard(F.normalize(x, dim=1) @ (core @ x))
        matte = self.chosen(both > split_of(both))
        if self.has_face:  # so near, what is thin is whiskers and not legs
            body = blur(matte, matte.size(3) / 70) > 0.6
            matte = matte * blur(F.max_pool2d(body.float(), 11, 1, 5), 1.5)
        return main_islands(matte) * self.opacity

    @property
    def has_face(self) -> bool:
        """One that fills a good part of the picture."""
        return bool(self.face.max() > 0.11)

    @cached_property
    def face(self) -> Tensor:
        """For each token: high around eyes and a mouth, an animal's too."""
        return blur(self.features, 2.5).flatten()

    @cached_property
    def muzzle(self) -> Tensor:
        """For each token: 1 on the middle of a face, which a matte can miss behind grass."""
        return ramp(self.face / self.face.max(), 0.1, 0.25)

    @cached_property
    def features(self) -> Tensor:
        """[1, 1, rows, columns]: how likely each token is an eye or a mouth."""
        return self._probe("person").softmax(1)[:, PERSON.index("features")].view(1, 1, *self.grid)

    @property
    def _central(self) -> Tensor:
        y, x = (torch.linspace(-1, 1, side).square() for side in self.grid)
        return (-y[:, None] - x).exp().flatten()

    def chosen(self, tokens: Tensor) -> Tensor:
        """The matte of some tokens, once a probe fitted to them has settled the doubtful ones."""
        x = F.pad(self.last.flatten(0, 1), (0, 1), value=1)
        gram = x.T @ x + 3 * torch.eye(x.size(1))
        inside = torch.sigmoid(14 * (x @ torch.linalg.solve(gram, x.T @ tokens.float()) - 0.5))
        likely = self._probe("subject")
        return self._matte_of(inside, bool(likely[tokens].mean() > likely[~tokens].mean()))

    def _matte_of(self, inside: Tensor, is_thing: bool) -> Tensor:
        """A token on an edge is the thing's at a touch, and never the background's."""
        plane = inside.view(1, *self.grid)
        doubted = -F.max_pool2d(-plane, 3, 1, 1) if is_thing else F.max_pool2d(plane, 3, 1, 1)
        inside = plane.lerp(doubted, 0.35).flatten()
        return self.matte(torch.stack([inside, 1 - inside], 1))[:, :1]

    def shared(self, values: Tensor) -> Tensor:
        """Each token's values, averaged with those of its look-alikes."""
        return self._look_alikes @ values

    @cached_property
    def _look_alikes(self) -> Tensor:
        x = F.normalize(self.last.flatten(0, 1) - self.last.mean((0, 1)), dim=1)
        return (x @ x.T / 0.12).softmax(1)

    def matte(self, shares: Tensor) -> Tensor:
        """From each token's share in some regions, [tokens, regions], to each pixel's."""
        return snap(shares.T.unflatten(1, self.grid)[None], self.pixels)

    def _probe(self, name: str) -> Tensor:
        weights = _probes()[name]
        return self.last.flatten(0, 1) @ weights[:-1] + weights[-1]

    def _mean(self, name: str, weights: Tensor) -> float:
        return (self._probe(name) @ F.normalize(weights, p=1, dim=0)).item()


def see(dino: Dino, pixels: Tensor, opacity: Tensor, side: int = SIDE) -> Sight:
    width, height = working_size((pixels.size(3), pixels.size(2)), side, PATCH)
    tokens = dino(rescaled(pixels, (height, width)))
    joined, positions = torch.cat([tokens.middle, tokens.last], 2), _probes()["positions"]
    joined -= joined @ positions @ positions.T
    parts = F.normalize(joined - LOOK * joined.mean((0, 1)), dim=2)
    return Sight(pixels, opacity, tokens.last, parts)


def split_of(values: Tensor) -> Tensor:
    """The threshold halfway between the means of what lies on its two sides."""
    split = values.mean()
    for _ in range(10):
        split = (values[values > split].mean() + values[values <= split].mean()) / 2
    return split


def _standard(values: Tensor) -> Tensor:
    return (values - values.mean()) / values.std().clamp(min=1e-6)


@cache
def _probes() -> dict[str, Tensor]:
    return load_file(PROBES)
