"""A grid that can be pulled to targets, but resists bending and keeps its proportions.

Places are complex numbers, as in `warp`.
"""

import torch
from torch import Tensor

from vct.imaging.tensors import blur

RIGID = 0.3  # the weight of keeping proportions, beside that of the targets
BEND = 0.3  # and of not bending
FACE_RIGID, FACE_BEND = 30, 600  # how much more on a face, where a twist shows at once
SWELL = 1.25  # the most that a part's scale departs from the whole's


class Sheet:
    """`mass` is 1 on the subject. Across the background it is slack, so that legs can part."""

    def __init__(self, here: Tensor, mass: Tensor, face: Tensor, scale: Tensor) -> None:
        self.grid, self.here, self.scale = here.shape, here.flatten(), scale
        self.turns = torch.zeros_like(self.here)  # what a step becomes, at each token

        def held(at: Tensor, on_face: float) -> Tensor:
            return (mass[at].amin(0) + 0.01) * (1 + on_face * face[at].mean(0))

        i = torch.arange(len(mass)).view(self.grid)
        self.ends = torch.cat([_stacked(j[:-1], j[1:]) for j in (i, i.T)], 1)
        self.edges = self.here[self.ends[1]] - self.here[self.ends[0]]
        self.weights = RIGID * held(self.ends, FACE_RIGID)
        lines = torch.cat([_stacked(j[:-2], j[1:-1], j[2:]) for j in (i, i.T)], 1)
        squares = _stacked(i[:-1, :-1], i[1:, :-1], i[:-1, 1:], i[1:, 1:])
        self.energy = torch.zeros(len(mass), len(mass))
        for taps, at, weights in (
            ((-1, 1), self.ends, self.weights),
            ((1, -2, 1), lines, BEND * held(lines, FACE_BEND)),
            ((1, -1, -1, 1), squares, 2 * BEND * held(squares, FACE_BEND)),
        ):
            pairs = torch.tensor(taps).outer(torch.tensor(taps))[..., None]
            self.energy.index_put_((at[:, None], at[None]), pairs * weights, accumulate=True)

    def fit(self, targets: Tensor, trust: Tensor, stiffness: float) -> Tensor:
        """The places. They and the turns are each found from the other, in turn."""
        trust, whole = trust + 1e-4, self._whole(targets, trust)
        system = torch.linalg.cholesky(trust.diag().double() + stiffness * self.energy.double())
        if not self.turns.any():
            self.turns = whole.expand_as(targets)
        for _ in range(3):
            pulls = stiffness * self.weights * self.edges * self.turns[self.ends].mean(0)
            forces = (
                (trust * targets)
                .index_add(0, self.ends[1], pulls)
                .index_add(0, self.ends[0], -pulls)
            )
            solved = torch.cholesky_solve(torch.view_as_real(forces).double(), system)
            places = torch.view_as_complex(solved.float().contiguous())
            self.turns = self._turns(places, whole)
        return places

    def strain(self, places: Tensor) -> Tensor:
        """At each token, the square of the share by which its edges are stretched or sheared."""
        wanted = self.edges * self.turns[self.ends].mean(0)
        misses = ((places[self.ends[1]] - places[self.ends[0]]) / wanted - 1).abs().square()
        return torch.zeros(len(places)).index_add(0, self.ends.flatten(), misses.repeat(2))

    def _whole(self, targets: Tensor, trust: Tensor) -> Tensor:
        """The one turn that fits best, at about the scale that the subjects' areas suggest."""
        p, q = (x - (trust * x).sum() / trust.sum() for x in (self.here, targets))
        turn = (trust * q * p.conj()).sum() / (trust @ p.abs().square()).clamp(min=1)
        scale = turn.abs().clamp(self.scale / 1.4, self.scale * 1.4)
        return torch.polar(scale, turn.angle().clamp(-0.8, 0.8))

    def _turns(self, places: Tensor, whole: Tensor) -> Tensor:
        found = self.weights * (places[self.ends[1]] - places[self.ends[0]]) / self.edges
        planes = torch.stack([found.real, found.imag, self.weights]).repeat(1, 2)
        sums = torch.zeros(3, len(places)).index_add(1, self.ends.flatten(), planes)
        real, imaginary, weight = blur(sums.view(1, 3, *self.grid), 2.5)[0].flatten(1)
        own = torch.complex(real, imaginary) / weight / whole
        return whole * torch.polar(own.abs().clamp(1 / SWELL, SWELL), own.angle().clamp(-1, 1))


def _stacked(*indices: Tensor) -> Tensor:
    return torch.stack([x.flatten() for x in indices])
