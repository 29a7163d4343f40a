"""The UNet's attention layers, opened up so that a rule can say how each one attends."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from diffusers import UNet2DConditionModel
from diffusers.models.attention_processor import Attention
from torch import Tensor

from vct.backbone.kernels import attend
from vct.errors import VctError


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
        """The call for one latent of the batch."""
        context = None if self.context is None else self.context[k : k + 1]
        return AttentionCall(self.name, self.layer, self.x[k : k + 1], context)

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
        return x.unflatten(2, (self.layer.heads, -1)).transpose(1, 2)


Rule = Callable[[AttentionCall], Tensor | None]  # a layer's output, or None for its plain one


@dataclass(frozen=True)
class Layers:
    """A UNet's attention layers, and their names by the part that they can play."""

    names: dict[Attention, str]
    cross: frozenset[str]
    coarse: frozenset[str]  # self-attention below the finest latent resolution
    fine_decoder: frozenset[str]  # self-attention in the decoder, above its coarsest level

    @classmethod
    def of(cls, unet: UNet2DConditionModel) -> "Layers":
        names = {part: name for name, part in unet.named_modules() if isinstance(part, Attention)}
        own = [name for name in names.values() if name.endswith("attn1")]
        finest = "down_blocks.0.", f"up_blocks.{len(unet.up_blocks) - 1}."
        decoder = [name for name in own if name.startswith("up_blocks")]
        return cls(
            names,
            cross=frozenset(names.values()) - set(own),
            coarse=frozenset(n for n in own if not n.startswith(finest)),
            fine_decoder=frozenset(
                n for n in decoder if n.split(".")[1] != decoder[0].split(".")[1]
            ),
        )


@dataclass
class Processor:
    """What diffusers calls in place of a layer's attention."""

    names: dict[Attention, str]
    rule: Rule | None = None
    was_called: bool = False

    def __call__(
        self,
        attn: Attention,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: None = None,
    ) -> Tensor:
        self.was_called = True
        call = AttentionCall(self.names[attn], attn, hidden_states, encoder_hidden_states)
        heads = self.rule(call) if self.rule else None
        if heads is None:
            heads = call.plain()
        return attn.to_out[0](heads.transpose(1, 2).flatten(2))


def use_own_kernels(layers: Layers) -> None:
    """For good, since gradient checkpointing runs a layer again after its pass has ended."""
    for layer in layers.names:
        layer.set_processor(Processor(layers.names))


@contextmanager
def control_attention(layers: Layers, rule: Rule) -> Iterator[None]:
    """Apply `rule` to the passes inside the block."""
    processor = Processor(layers.names, rule)
    originals = {layer: layer.processor for layer in layers.names}
    try:
        for layer in originals:
            layer.set_processor(processor)
        yield
    finally:
        for layer, original in originals.items():
            layer.set_processor(original)
    if not processor.was_called:
        raise VctError("attention control reached no layer of this model")
