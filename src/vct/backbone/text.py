"""Text encoders, with free vectors standing where words would."""

from typing import Any, NamedTuple

import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional as F

from vct.backbone.clip import Clip


class Speller(NamedTuple):
    """A tokenizer, and the ids that open, close and pad a prompt."""

    tokenizer: Tokenizer
    bos: int
    eos: int
    pad: int

    @classmethod
    def of(cls, theirs: Any) -> "Speller":
        """From one of transformers' tokenizers, whose last call may have left it padding."""
        tokenizer = Tokenizer.from_str(theirs.backend_tokenizer.to_str())
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return cls(tokenizer, theirs.bos_token_id, theirs.eos_token_id, theirs.pad_token_id)

    def spell(self, words: str) -> list[int]:
        return self.tokenizer.encode(words, add_special_tokens=False).ids


class TextEncoder:
    """Turns token vectors into the UNet's context, without touching the vocabulary."""

    def __init__(self, speller: Speller, model: Clip) -> None:
        self.speller, self.model, self.clips = speller, model, [model]
        self.width: int = model.config.hidden_size

    def statistics(self) -> tuple[Tensor, Tensor]:
        """The deviation and the mean of the vocabulary's vectors."""
        pairs = (torch.std_mean(clip.vocabulary.float(), 0) for clip in self.clips)
        stds, means = zip(*pairs, strict=True)
        return torch.cat(stds), torch.cat(means)

    def look_up(self, words: str) -> Tensor:
        """The vectors of the tokens that spell `words`, [m, width]."""
        ids = self.speller.spell(words)
        return torch.cat([clip.vocabulary[ids] for clip in self.clips], 1).float()

    def embed(self, vectors: Tensor) -> Tensor:
        """Encode `BOS, v_1…v_n, EOS, padding`: [batch, n, width] to [batch, length, width]."""
        return self.run(vectors)[1]

    def empty(self) -> Tensor:
        """∅, the empty prompt's context."""
        return self.embed(torch.empty(1, 0, self.width))

    def conditions(self, context: Tensor, size: tuple[int, int]) -> tuple[Tensor, ...]:
        """A context as the UNet's arguments, for a picture of this height and width."""
        return (context,)

    def run(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        (batch, n, _), (_, bos, eos, pad) = vectors.shape, self.speller
        ids = [bos, eos] + [pad] * (self.model.config.max_position_embeddings - n - 2)
        rows = self.model.vocabulary[ids].expand(batch, -1, -1)
        return self.model(torch.cat([rows[:, :1], vectors.to(rows), rows[:, 1:]], 1))


class TwinEncoder(TextEncoder):
    """SDXL's two encoders, side by side in each vector.

    The pooled output rides in an extra last row, so that a context is one tensor in every family.
    """

    def __init__(self, first: TextEncoder, second: TextEncoder, empty_is_zero: bool) -> None:
        super().__init__(first.speller, first.model)
        self.twins, self.empty_is_zero = (first, second), empty_is_zero
        self.clips, self.width = first.clips + second.clips, first.width + second.width

    def embed(self, vectors: Tensor) -> Tensor:
        halves = zip(self.twins, vectors.split([t.width for t in self.twins], 2), strict=True)
        (first, _), (second, last) = (twin.run(half) for twin, half in halves)
        pooled = self.clips[1].text_projection(last[:, 1 + vectors.size(1)])  # at EOS
        pooled = F.pad(pooled, (0, self.width - pooled.size(1)))
        return torch.cat([torch.cat([first, second], 2), pooled[:, None]], 1)

    def empty(self) -> Tensor:
        return super().empty() * (not self.empty_is_zero)

    def conditions(self, context: Tensor, size: tuple[int, int]) -> tuple[Tensor, ...]:
        pooled = context[:, -1, : self.clips[1].config.projection_dim]
        return context[:, :-1], pooled, torch.tensor([*size, 0, 0, *size], device=context.device)
