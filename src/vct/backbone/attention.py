"""The UNet's attention layers, opened up so that a rule can say how each one attends."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from vct.backbone.kernels import attend
from vct.backbone.layers import Linear


class Attention(nn.Module):
    name = ""  # its path in the UNet

    def __init__(self, width: int, heads: int, context_width: int) -> None:
        super().__init__()
        self.heads, self.to_q = heads, Linear(width, width, bias=False)
        self.to_k, self.to_v = (Linear(context_width, width, bias=False) for _ in "kv")
        self.to_out = nn.Sequential(Linear(width, width))

    def forward(self, x: Tensor, context: Tensor | None, rule: "Rule | None") -> Tensor:
        call = AttentionCall(self.name, self, x, context)
        heads = rule(call) if rule else None
        if heads is None:
            heads = call.plain()
        return self.to_out(heads.transpose(1, 2).flatten(2))


@dataclass(frozen=True)
class AttentionCall:
    """One layer in one pass. Projections, [batch, heads, positions, channels], come on demand."""

    name: str
    layer: Attention
    x: Tensor
    context: Tensor | None

    @property
    def is_cross(self) -> bool:
        return self.context is not None

    @property
    def positions(self) -> int:
        return self.x.size(1)

    def sample(self, k: int) -> "AttentionCall":
        """The call for one of the batch, which may still share its latent with the rest."""
        context = None if self.context is None else self.context[k : k + 1]
        return AttentionCall(self.name, self.layer, self.x[k % len(self.x)][None], context)

    def q(self) -> Tensor:
        return self._heads(self.layer.to_q(self.x))

    def k(self) -> Tensor:
        return self._heads(self.layer.to_k(self.context if self.is_cross else self.x))

    def v(self) -> Tensor:
        return self._heads(self.layer.to_v(self.context if self.is_cross else self.x))

    def plain(self) -> Tensor:
        """The output with no rule."""
        return attend(self.q(), self.k(), self.v())

    def _heads(self, x: Tensor) -> Tensor:
        """PyTorch's fused attention needs each position's channels side by side."""
        return x.contiguous().unflatten(2, (self.layer.heads, -1)).transpose(1, 2)


Rule = Callable[[AttentionCall], Tensor | None]  # a layer's output, or None for its plain one


@dataclass(frozen=True)
class Layers:
    """The names of a UNet's attention layers, by the part that they can play."""

    every: frozenset[str]
    cross: frozenset[str]
    coarse: frozenset[str]  # self-attention below the finest latent resolution
    fine_decoder: frozenset[str]  # self-attention in the decoder, above its coarsest level

    @classmethod
    def of(cls, unet: nn.Module) -> "Layers":
        names = [part.name for part in unet.modules() if isinstance(part, Attention)]
        own = [name for name in names if name.endswith("attn1")]
        levels = len(list(unet.get_submodule("up_blocks").children()))
        finest = "down_blocks.0.", f"up_blocks.{levels - 1}."
        decoder = [name for name in own if name.startswith("up_blocks")]
        return cls(
            every=frozenset(names),
            cross=frozenset(names) - set(own),
            coarse=frozenset(n for n in own if not n.startswith(finest)),
            fine_decoder=frozenset(
                n for n in decoder if n.split(".")[1] != decoder[0].split(".")[1]
            ),
        )
