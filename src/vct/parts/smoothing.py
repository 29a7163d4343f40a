"""The small pictures that colours are moved in, and smoothing that stops at their edges."""

import math

import numpy as np
import torch
from torch import Tensor

from vct.imaging.tensors import rescaled, working_size

SIDE = 224  # of the square whose area they have, at most
EDGE, HAZE = 1.5, 5  # steps in CIELAB: one that stops smoothing, and a clear picture's mean one
FIRM, GENTLE = 3000, 80  # strengths: how far values spread where there is no edge


class Smoother:
    """Weighted least squares: spreads values over a picture until its edges stop them."""

    def __init__(self, lab: Tensor, strength: float) -> None:
        from scipy import sparse  # slow to import
        from scipy.sparse.linalg import splu

        index = np.arange(lab[0, 0].numel()).reshape(lab.shape[2:])
        a, b = (
            np.r_[index[rows].ravel(), index[:, rows].ravel()]
            for rows in (slice(-1), slice(1, None))
        )
        colours = lab[0].flatten(1).T.double().numpy()
        steps = np.linalg.norm(colours[a] - colours[b], axis=1)
        edge = EDGE * np.clip(steps.mean() / HAZE, 0.25, 1)  # in haze, a small step is an edge
        weights = strength * np.exp(-steps / edge)
        pairs = sparse.coo_array((weights, (a, b)), (index.size,) * 2)
        system = sparse.diags_array(1 + pairs.sum(0) + pairs.sum(1)) - pairs - pairs.T
        self.factors = splu(system.tocsc(), "MMD_AT_PLUS_A", options={"SymmetricMode": True})

    def __call__(self, planes: Tensor) -> Tensor:
        solved = self.factors.solve(planes[0].flatten(1).T.double().numpy())
        return torch.from_numpy(solved).T.float().reshape(planes.shape)


def shrunk(planes: Tensor, like: Tensor) -> Tensor:
    """To the size at which the colours of the picture `like` are moved."""
    side = min(SIDE, math.isqrt(like[0, 0].numel()))
    width, height = working_size((like.size(3), like.size(2)), side, 1)
    return rescaled(planes, (height, width))
