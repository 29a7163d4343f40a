"""The parts of `mini`, and the style encoder that only training uses."""

import torch
from diffusers import DDIMScheduler, UNet2DConditionModel
from tokenizers.pre_tokenizers import ByteLevel
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from training.designs import Design
from vct.backbone.codecs import PatchCodec

CONTEXT, MOST_TOKENS = 64, 7
WORDS = ("painting", "photo", "pattern")


def make_unet(design: Design) -> UNet2DConditionModel:
    """Attention at the coarsest level, and in the decoder at the next, where it costs most."""
    return UNet2DConditionModel(
        sample_size=512 // design.patch,
        in_channels=design.channels,
        out_channels=design.channels,
        block_out_channels=design.widths,
        layers_per_block=1,
        down_block_types=("DownBlock2D", "DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=(1, 1, 2),  # diffusers reads this as the number of heads
        cross_attention_dim=CONTEXT,
        norm_num_groups=8,
        use_linear_projection=True,
        time_embedding_dim=128,
    )


def make_scheduler() -> DDIMScheduler:
    """Stable Diffusion's noise schedule, with v-prediction."""
    return DDIMScheduler(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        prediction_type="v_prediction",
        clip_sample=False,
        set_alpha_to_one=False,
        steps_offset=1,
    )


def make_text_encoder() -> tuple[CLIPTokenizer, CLIPTextModel]:
    """A one-layer CLIP whose tokenizer spells anything in bytes and has `WORDS` whole."""
    alphabet = sorted(ByteLevel.alphabet())
    merges = [
        (word[:k], word[k] + "</w>" * (k == len(word) - 1))
        for word in WORDS
        for k in range(1, len(word))
    ]
    merges = list(dict.fromkeys(merges))
    tokens = [*alphabet, *(c + "</w>" for c in alphabet), *(a + b for a, b in merges)]
    vocab = {token: i for i, token in enumerate([*tokens, "<|startoftext|>", "<|endoftext|>"])}
    tokenizer = CLIPTokenizer(vocab=vocab, merges=merges, model_max_length=16)
    config = CLIPTextConfig(
        vocab_size=len(vocab),
        hidden_size=CONTEXT,
        intermediate_size=2 * CONTEXT,
        projection_dim=CONTEXT,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=16,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return tokenizer, CLIPTextModel(config)


@torch.no_grad()
def fit_codec(pixels: Tensor, patch: int, channels: int) -> PatchCodec:
    """Principal components of patches, half whitened, and the least-squares way back."""
    codec = PatchCodec({"patch_size": patch, "latent_channels": channels}).requires_grad_(False)
    patches = F.pixel_unshuffle(pixels, patch).permute(0, 2, 3, 1).flatten(0, 2)
    variances, components = torch.linalg.eigh(patches.T.cov())
    basis = (components * variances**-0.25).T.flip(0)[:channels]
    codec.analysis.weight.copy_(basis.view(channels, 3, patch, patch))
    codec.analysis.state_dict()["bias"].copy_(-basis @ patches.mean(0))

    # The noise teaches the decoder to forgive a generated latent's small errors.
    z = codec.analysis(pixels)
    z = F.pad(z + 0.02 * torch.randn_like(z), [1] * 4, mode="replicate")
    around = F.pad(F.unfold(z, 3).transpose(1, 2).flatten(0, 1), (0, 1), value=1).double()
    solution = torch.linalg.solve(around.T @ around, around.T @ patches.double())
    codec.synthesis.load_state_dict(
        {"weight": solution[:-1].T.reshape(-1, channels, 3, 3), "bias": solution[-1]}
    )
    return codec


class StyleEncoder(nn.Module):
    """Sums a crop up as token vectors, which makes the space of tokens continuous."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(channels, 64, 3, stride=2), nn.SiLU(), nn.Conv2d(64, 96, 3), nn.SiLU()
        )
        self.head = nn.Sequential(
            nn.Linear(2 * (96 + channels), 192), nn.SiLU(), nn.Linear(192, MOST_TOKENS * CONTEXT)
        )

    def forward(self, z: Tensor) -> Tensor:
        moments = [m for x in (z, self.features(z)) for m in torch.std_mean(x.float(), (2, 3))]
        vectors = self.head(torch.cat(moments, 1)).unflatten(1, (MOST_TOKENS, CONTEXT))
        return 0.03 * F.rms_norm(vectors.float(), [CONTEXT])  # the size of a word's vector
