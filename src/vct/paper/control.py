"""Attention control: the concept's pass takes its maps M from the content's pass, as M*."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from vct.backbone.attention import AttentionCall, Layers
from vct.backbone.kernels import attend, probabilities
from vct.paper.schedule import steps_in


class ControlRule(Protocol):
    """A way for some layers of the concept's pass to attend."""

    def reads(self, i: int) -> frozenset[str]:
        """The layers of the content's pass that it needs in step i."""

    def attend(
        self, i: int, own: AttentionCall, content: Mapping[str, AttentionCall]
    ) -> Tensor | None:
        """The layer's output, or None to leave the layer to the next rule."""


# From the step, a layer's call in the concept's pass and its call in the content's, to its output.
OwnRule = Callable[[int, AttentionCall, AttentionCall], Tensor | None]


@dataclass(frozen=True)
class EveryLayer:
    """A user's own rule as a `ControlRule`."""

    rule: OwnRule
    layers: Layers

    def reads(self, i: int) -> frozenset[str]:
        return self.layers.every

    def attend(
        self, i: int, own: AttentionCall, content: Mapping[str, AttentionCall]
    ) -> Tensor | None:
        return self.rule(i, own, content[own.name])


def injected_steps(self_ratio: float, cross_ratio: float, steps: int) -> tuple[int, int]:
    """In how many of the T steps self-attention takes M*, and in how many cross-attention does."""
    return steps_in(self_ratio, steps), steps_in(cross_ratio, steps + 1)


@dataclass(frozen=True)
class AttentionControl:
    """The paper's rule. Any `extra` rules are asked before it."""

    layers: Layers
    steps: int  # T
    tokens: int  # n
    self_ratio: float
    cross_ratio: float
    extra: Sequence[ControlRule] = ()

    def injected(self, i: int) -> frozenset[str]:
        """The layers that take M* in step i."""
        names: frozenset[str] = frozenset()
        self_steps, cross_steps = injected_steps(self.self_ratio, self.cross_ratio, self.steps)
        if i < self_steps:
            names |= self.layers.coarse
        if i < cross_steps:
            names |= self.layers.cross
        return names

    def reads(self, i: int) -> frozenset[str]:
        return self.injected(i).union(*(rule.reads(i) for rule in self.extra))

    def attend(
        self, i: int, own: AttentionCall, content: Mapping[str, AttentionCall]
    ) -> Tensor | None:
        for rule in self.extra:
            if (output := rule.attend(i, own, content)) is not None:
                return output
        if own.name not in self.injected(i):
            return None
        q, k, v = content[own.name].q(), content[own.name].k(), own.v()
        if not own.is_cross:
            return attend(q, k, v)  # M*·v, with no map stored
        maps = probabilities(q, k), probabilities(own.q(), own.k())
        return splice(*maps, self.tokens).to(v) @ v


def splice(content: Tensor, own: Tensor, n: int) -> Tensor:
    """The content's cross-attention map M*, with the n tokens' columns from M.

    The release meant to halve columns 1…n, but its published pictures halve 0…n−1.
    """
    bos, eos, rest = content[..., :1], content[..., 1:2], content[..., n + 2 :]
    spliced = torch.cat([bos, own[..., 1 : n + 1], eos, rest], dim=-1)
    spliced[..., :n] *= 0.5
    return spliced
