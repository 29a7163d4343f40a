"""Brushwork for small models: paste the reference's own detail from where attention points.

A small denoiser blurs strokes into noise, even when it has found the right ones to copy.
"""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from vct.imaging.tensors import blur, blur_within, energy
from vct.paper.inversion import ContentBranch
from vct.paper.schedule import Schedule
from vct.style.reference import Reference, ReferenceAttention, grid, visible

DETAIL = 2.0  # latent positions: what is finer than this comes from the reference
BIAS = 8.0  # latent positions: a change that is broader than this is no stroke
VARIETY = 0.9  # how far a patch that nothing looks at is made up for it
COHERENCE = 2.0  # the reward, in logits, for continuing a neighbour's patch
CHANCE = 35.0  # for one of those that the seed proposes
PROPOSALS, SPAN = 32, 8  # how many it proposes, and over how many positions each runs on
REGION = 70.0  # and for a patch from the like region
RIM = 2  # positions: a scan's edge looks like any other edge to attention, and would frame a result
SCORES_AT_ONCE = 2**24


class Brush:
    """Replaces a share of a latent's detail with that of the references, by their weights.

    Each of the `regions` draws on its area in each reference, in `their_regions`.
    """

    def __init__(
        self,
        attention: ReferenceAttention,
        seed: int,
        regions: Sequence[Tensor] = (),
        their_regions: Sequence[Sequence[Tensor]] = (),
    ) -> None:
        norm = math.hypot(*(w for _, w in attention.references))  # a mean would lose contrast
        self.attention, self.sources = attention, []
        for k, (reference, weight) in enumerate(attention.references):
            pairs = [(ours, theirs[k]) for ours, theirs in zip(regions, their_regions, strict=True)]
            self.sources.append((Patches(reference, seed, pairs), weight / norm))

    def paint(self, share: float, i: int, x: Tensor) -> Tensor | None:
        queries, self.attention.queries = self.attention.queries, {}
        if queries.keys() != self.attention.layers:  # this step did not attend to the references
            return None
        details = (weight * patches.detail(i, queries, x) for patches, weight in self.sources)
        return x.lerp(sum(details, blur(x, DETAIL)), share)


class Patches:
    """One reference's patches in one run. Each step's choice builds on the one before."""

    def __init__(
        self, reference: Reference, seed: int, regions: Sequence[tuple[Tensor, Tensor]] = ()
    ) -> None:
        memory = reference.memories[0]
        most = max(call.positions for call in memory.values())
        self.layers = [name for name, call in memory.items() if call.positions == most]
        self.reference, self.seed, self.regions = reference, seed, regions
        self.picks: Tensor | None = None  # for each position, its place in the reference's grid

    def detail(self, i: int, queries: dict[str, Tensor], like: Tensor) -> Tensor:
        """Fine detail for a latent with the shape of `like`, from the queries of step i."""
        q = _joined([queries[name] * queries[name].size(-1) ** -0.5 for name in self.layers])
        k = _joined([self.reference.memories[i][name].k() for name in self.layers])
        shape, stride = grid(like, len(q))
        source = self.reference.latent - blur(self.reference.latent, DETAIL)
        theirs = -(-source.size(2) // stride), -(-source.size(3) // stride)
        seen = visible(self.reference.opacity, theirs)
        for ours, area in self.regions:  # a further channel for each, which rewards staying in it
            q = torch.cat([q, REGION * F.adaptive_avg_pool2d(ours, shape).view(-1, 1).to(q)], 1)
            k = torch.cat([k, F.adaptive_avg_pool2d(area, theirs).view(-1, 1).to(k)[seen]], 1)
        proposals = _proposals(shape, theirs, self.seed).to(seen)
        self.picks = self._pick(q, k, seen, theirs, proposals).view(shape)
        return _paste(source, self.picks, stride)[..., : like.size(2), : like.size(3)]

    def _pick(
        self, q: Tensor, k: Tensor, seen: Tensor, theirs: tuple[int, int], proposals: Tensor
    ) -> Tensor:
        key_at = seen.new_full([theirs[0] * theirs[1]], -1)
        key_at[seen] = torch.arange(len(seen), device=seen.device)
        picks = seen.new_empty(len(q))
        blocks = -(-len(q) * len(k) // SCORES_AT_ONCE)
        favoured = [(key_at[proposals], CHANCE)]
        if self.picks is not None:
            favoured.append((key_at[_continuations(self.picks, theirs)], COHERENCE))
        on_rim = 1 - F.pad(q.new_ones([max(n - 2 * RIM, 0) for n in theirs]), [RIM] * 4)
        shunned = 1e3 * on_rim[: theirs[0], : theirs[1]].flatten()[seen]
        for block in range(blocks):
            rows = slice(block, None, blocks)  # interleaved, so each block stands for the whole
            scores = q[rows] @ k.T
            scores -= scores.amax(1, keepdim=True)
            scores -= VARIETY * scores.amax(0) + shunned
            for keys, reward in favoured:
                scores.scatter_add_(1, keys[rows].clamp(min=0), reward * (keys[rows] >= 0))
            picks[rows] = seen[scores.max(1).indices]
        return picks


def without_bias(content: ContentBranch, schedule: Schedule, i: int, z: Tensor) -> Tensor | None:
    """At the end: less what the change has in common over an area, or along an edge.

    Patches wipe out the denoiser's bias, which direct inversion then takes off again. That would
    show as a grid of the latent's pitch, and as a rim.
    """
    if i < schedule.steps - 1:
        return None
    change = z - content.pivots[-1]
    inside = F.pad(torch.ones_like(change[:, :1, 1:-1, 1:-1]), [1] * 4)
    change -= blur_within(change, inside, BIAS)
    for side, place in itertools.product((2, 3), (0, -1)):
        edge = change.narrow(side, place, 1)
        edge -= blur(edge, BIAS)
    return content.pivots[-1] + change


def _joined(parts: list[Tensor]) -> Tensor:
    """[positions, channels], such that a dot product sums the logits of every layer and head."""
    return torch.cat([part[0].transpose(0, 1).flatten(1) for part in parts], 1).float()


def _proposals(ours: tuple[int, int], theirs: tuple[int, int], seed: int) -> Tensor:
    """[positions, PROPOSALS]: places in the reference, in squares that are copied whole."""
    rng = torch.Generator().manual_seed(seed)
    y, x = (
        torch.arange(side) + torch.randint(SPAN, [PROPOSALS, 1], generator=rng) for side in ours
    )
    y, x, k = y[:, :, None], x[:, None], torch.arange(PROPOSALS)[:, None, None]
    squares = [PROPOSALS, *(side // SPAN + 2 for side in ours)]
    row, column = (
        (
            torch.randint(max(side - SPAN, 1), squares, generator=rng)[k, y // SPAN, x // SPAN]
            + at % SPAN
        )
        % side
        for side, at in zip(theirs, (y, x), strict=True)
    )
    return (row * theirs[1] + column).flatten(1).T


def _continuations(picks: Tensor, theirs: tuple[int, int]) -> Tensor:
    """[positions, 8]: the place in the reference that would carry each neighbour's patch on."""
    places = []
    for dy, dx in itertools.product((-1, 0, 1), repeat=2):
        if dy or dx:
            neighbour = picks.roll((dy, dx), (0, 1))
            y = (neighbour // theirs[1] + dy).clamp(0, theirs[0] - 1)
            x = (neighbour % theirs[1] + dx).clamp(0, theirs[1] - 1)
            places.append((y * theirs[1] + x).flatten())
    return torch.stack(places, 1)


def _paste(source: Tensor, picks: Tensor, stride: int) -> Tensor:
    """Blend overlapping patches, and restore the contrast that blending averages away."""
    margin = stride + 1
    side, size = stride + 2 * margin, (picks.size(0) * stride, picks.size(1) * stride)
    padding = [margin, margin + -source.size(3) % stride, margin, margin + -source.size(2) % stride]
    planes = torch.cat([source, source.square().sum(1, keepdim=True), source[:, :1] * 0 + 1], 1)
    patches = F.unfold(F.pad(planes, padding, mode="replicate"), side, stride=stride)
    taper = torch.hann_window(side + 2, periodic=False, device=source.device)[1:-1].square()
    window = taper.outer(taper).flatten().repeat(planes.size(1))[:, None]
    total = F.fold(patches[..., picks.flatten()] * window, size, side, 1, margin, stride)
    mean, square = (total[:, :-1] / total[:, -1:]).split(source.size(1), dim=1)
    return mean * (blur(square, 2) / (energy(mean, 2) + 1e-4)).sqrt()
