"""Redrawing a subject in the reference's own patches, which mends what a warp stretches or misses.

Patches start where the warp puts them. From coarse to fine, each then moves to where it agrees
best with its neighbours, shows the same part, and lies on the reference's subject.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from vct.imaging.tensors import blur, blur_within, luma, rescaled, sample
from vct.parts.mattes import without_ground
from vct.parts.seeing import Sight
from vct.parts.warp import Warp

LEVELS = ((8, 4), (4, 4), (2, 3), (1, 2))  # pixels to a position, and rounds there
SIDE, STRIDE = 8, 3  # of a patch, in positions
AROUND = ((0, 1), (0, -1), (1, 0), (-1, 0), (2, 2), (-2, -2), (2, -2), (-2, 2))
# A patch's costs, beside the mean square by which it differs from its neighbours:
PART = 0.3  # for showing another part, by cosine
OUTSIDE = 1.0  # for lying off the reference's subject
STRAY = 0.3  # for leaving the warp, by the square of the distance in subjects' sizes
PIN = 15  # and on a face, by that distance itself

SHADING = 0.7  # the share of its own light and dark that a plain subject keeps
PLAIN = 0.1  # a subject with more fine contrast than this has markings


class Source:
    """The reference and its mirror image, side by side, as the content's tokens see them."""

    def __init__(self, content: Sight, reference: Sight, mirror: Sight) -> None:
        pixels = torch.cat([reference.pixels, reference.pixels.flip(3)], 3)
        face = (6 * rescaled(reference.features, reference.pixels.shape[2:]) - 1).clamp(0, 1)
        coat = without_ground(reference.subject, reference.pixels).lerp(reference.subject, face)
        matte = torch.cat([coat, coat.flip(3)], 3)
        last = torch.cat([reference.last, mirror.last], 1)
        self.sight = Sight(pixels, matte, last, torch.cat([reference.parts, mirror.parts], 1))
        self.planes, self.extent = torch.cat([pixels, matte], 1), pixels.shape[2:]
        self.size = reference.subject.sum().sqrt()
        self.gives_face = content.has_face and reference.has_face  # else the content keeps its own
        cosines = content.parts.flatten(0, 1) @ self.sight.parts.flatten(0, 1).T
        best = (cosines * (content.pooled(content.subject) > 0.5)).amax(0)
        self.fitness = cosines - best / 2  # so that an ear, which has a place, appears nowhere else
        if not self.gives_face:
            elsewhere = (1 - 10 * content.features.view(-1, 1)).clamp(min=0)
            self.fitness -= elsewhere * (8 * self.sight.features.flatten()).clamp(max=1)

    def draw(self, tokens: Tensor, count: int, rng: torch.Generator) -> Tensor:
        """[count, tokens]: places that are likely to suit each."""
        odds = (self.fitness[tokens] / 0.05 + (self.sight.visible + 1e-9).log()).softmax(1)
        return self.sight.centres[odds.multinomial(count, True, generator=rng)].T


class Level:
    """The patches at one resolution that touch the subject, each with its place in the source."""

    def __init__(self, shrink: int, source: Source, warp: Warp) -> None:
        content, self.source, self.shrink = warp.content, source, shrink
        self.shape = [-(-side // shrink) for side in content.pixels.shape[2:]]
        self.grid = [-(-side // STRIDE) + 1 for side in self.shape]
        bottom, right = (
            (n - 1) * STRIDE + SIDE // 2 - side
            for n, side in zip(self.grid, self.shape, strict=True)
        )
        self.padding = [SIDE // 2, right, SIDE // 2, bottom]
        steps = shrink * (torch.arange(SIDE) - (SIDE - 1) / 2)
        self.offsets = torch.complex(*torch.meshgrid(steps, steps, indexing="xy")).flatten()

        inside = self._cut(F.interpolate(content.subject, self.shape, mode="area"))[0]
        self.active = (inside.amax(1) > 0.02).nonzero()[:, 0]
        self.inside = F.normalize(inside[self.active], p=1, dim=1)
        self.numbers = torch.full(self.grid, -1)  # of the active patches
        self.numbers.view(-1)[self.active] = torch.arange(len(self.active))
        self.y, self.x = self.active // self.grid[1], self.active % self.grid[1]
        self.here = shrink * STRIDE * torch.complex(self.x.float(), self.y.float())
        self.tokens = content.token_at(self.here)
        self.home, self.turns = warp.at(self.here)
        self.places, self.misfits = self.home, torch.zeros(len(self.home))
        self.pinned = content.face[self.tokens] * sample(source.planes, self.home, source.extent)[3]

        factor = max(shrink * self.turns.abs().median().item(), 1)
        small = [max(round(side / factor), 1) for side in source.extent]
        self.planes = rescaled(source.planes, small)

    def follow(self, coarser: "Level") -> None:
        """Start by continuing the nearest of a coarser level's patches."""
        y, x = ((k * self.shrink / coarser.shrink).round().long() for k in (self.y, self.x))
        self.places = self._continuing(coarser, y, x)

    def improve(self, rng: torch.Generator, draws: int) -> None:
        """Move each patch to the best of its neighbours' places, some nearby, and some anywhere."""
        wanted = self._cut(self.picture())[:, self.active]
        around = [self._continuing(self, self.y + dy, self.x + dx) for dy, dx in AROUND]
        reaches = self.shrink * torch.tensor([[0.7], [2.5], [10 if self.shrink > 1 else 0.3]])
        nearby = self.places + reaches * torch.randn(
            3, len(self.places), dtype=torch.cfloat, generator=rng
        )
        anywhere = self.source.draw(self.tokens, draws, rng) if draws else nearby[:0]
        tried = torch.stack([self.places, *around, *nearby, *anywhere])

        def misfit(places: Tensor) -> Tensor:
            colours, (matte,) = self._read(places).split([3, 1])
            errors = (colours - wanted).square().mean(0) + OUTSIDE * (1 - matte)
            return (errors * self.inside).sum(1)

        misfits = torch.stack(list(map(misfit, tried)))
        away = (tried - self.home).abs() / self.source.size
        fitness = self.source.fitness[self.tokens, self.source.sight.token_at(tried)]
        costs = misfits - PART * fitness + away * (STRAY * away + PIN * self.pinned)
        best = costs.min(0).indices[None]
        self.places, self.misfits = (x.gather(0, best)[0] for x in (tried, misfits))

    def picture(self, mode: str = "bilinear") -> Tensor:
        """The patches' mean, in which those that agree with the rest count most."""
        colours, matte = self._read(self.places, mode).split([3, 1])
        taper = torch.hann_window(SIDE + 2, periodic=False)[1:-1]
        weights = taper.outer(taper).flatten() * (matte**4 + 1e-5) / (self.misfits[:, None] + 0.004)
        patches = torch.zeros(4, self.numbers.numel(), SIDE**2)
        patches[:, self.active] = torch.cat([colours * weights, weights])
        left, right, top, bottom = self.padding
        padded = self.shape[0] + top + bottom, self.shape[1] + left + right
        sums = F.fold(patches.mT.reshape(1, 4 * SIDE**2, -1), padded, SIDE, stride=STRIDE)
        sums = sums[..., top:-bottom, left:-right]
        return sums[:, :3] / sums[:, 3:].clamp(min=1e-12)

    def _continuing(self, level: "Level", y: Tensor, x: Tensor) -> Tensor:
        other = level.numbers[y.clamp(0, level.grid[0] - 1), x.clamp(0, level.grid[1] - 1)]
        onward = level.places[other] + self.turns * (self.here - level.here[other])
        return onward.where(other >= 0, self.places)

    def _cut(self, planes: Tensor) -> Tensor:
        """[channels, patches, SIDE²]"""
        patches = F.unfold(F.pad(planes, self.padding, mode="replicate"), SIDE, stride=STRIDE)
        return patches.view(planes.size(1), SIDE**2, -1).mT

    def _read(self, places: Tensor, mode: str = "bilinear") -> Tensor:
        """The source's colours and matte, for patches at these places: [4, patches, SIDE²]."""
        points = places[:, None] + self.turns[:, None] * self.offsets
        return sample(self.planes, points, self.source.extent, mode, "zeros")


def synthesise(source: Source, warp: Warp, seed: int) -> Tensor:
    """Pixels like the content's, which mean something only on its subject."""
    rng, coarser = torch.Generator().manual_seed(seed), None
    for shrink, rounds in LEVELS:
        level = Level(shrink, source, warp)
        if coarser:
            level.follow(coarser)
        for _ in range(rounds):
            level.improve(rng, draws=0 if coarser else 4)
        coarser = level
    content, drawn = warp.content, level.picture("bicubic")
    if not content.has_face:
        drawn = drawn + _shading(content)
    return drawn if source.gives_face else _with_own_face(drawn, content)


def _with_own_face(drawn: Tensor, content: Sight) -> Tensor:
    """A face of a few tokens is too small to match, so its eyes and mouth stay, in the new coat."""
    features = rescaled(content.features.maximum(2 * blur(content.features, 0.8)), drawn.shape[2:])
    grey, matte = luma(content.pixels), content.subject
    coat = blur_within(drawn - grey, matte, 5)
    return drawn.lerp(grey + coat - 0.25 * luma(coat), ((features - 0.04) / 0.08).clamp(0, 0.85))


def _shading(content: Sight) -> Tensor:
    """The light and dark that give a plain subject its form. On a marked one they are its coat."""
    grey, matte = luma(content.pixels), content.subject
    shares = matte / matte.sum()
    marks = (shares * (grey - blur_within(grey, matte, 4)).square()).sum().sqrt()
    shade = grey - (shares * grey).sum()
    return shade * SHADING / (1 + (marks / PLAIN) ** 4)
