"""CLIP's text transformer, under transformers' names for the weights. It takes vectors, not ids."""

from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vct.backbone.layers import Linear

DEFAULTS = {
    "vocab_size": 49408,
    "hidden_size": 512,
    "intermediate_size": 2048,
    "projection_dim": 512,
    "num_hidden_layers": 12,
    "num_attention_heads": 8,
    "max_position_embeddings": 77,
    "hidden_act": "quick_gelu",
    "layer_norm_eps": 1e-5,
}
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "gelu": F.gelu,
    "gelu_pytorch_tanh": partial(F.gelu, approximate="tanh"),
}


class Layer(nn.Module):
    def __init__(self, config: SimpleNamespace) -> None:
        super().__init__()
        width, inner = config.hidden_size, config.intermediate_size
        self.heads, self.activation = config.num_attention_heads, ACTIVATIONS[config.hidden_act]
        self.layer_norm1 = nn.LayerNorm(width, config.layer_norm_eps)
        self.layer_norm2 = nn.LayerNorm(width, config.layer_norm_eps)
        self.self_attn = nn.ModuleDict(
            {f"{part}_proj": Linear(width, width) for part in ("q", "k", "v", "out")}
        )
        self.mlp = nn.ModuleDict({"fc1": Linear(width, inner), "fc2": Linear(inner, width)})

    def forward(self, x: Tensor) -> Tensor:
        y = self.layer_norm1(x)
        q, k, v = (
            self.self_attn[f"{part}_proj"](y)
            .unflatten(2, (self.heads, -1))
            .transpose(1, 2)
            .contiguous()
            for part in "qkv"
        )
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.self_attn["out_proj"](y.transpose(1, 2).flatten(2))
        return x + self.mlp["fc2"](self.activation(self.mlp["fc1"](self.layer_norm2(x))))


class Clip(nn.Module):
    def __init__(self, config: Mapping[str, Any], projects: bool = False) -> None:
        super().__init__()
        sizes = self.config = SimpleNamespace(**DEFAULTS | dict(config))
        counts = {"token": sizes.vocab_size, "position": sizes.max_position_embeddings}
        self.embeddings = nn.ModuleDict(
            {
                f"{kind}_embedding": nn.ParameterDict({"weight": torch.empty(n, sizes.hidden_size)})
                for kind, n in counts.items()
            }
        )
        layers = (Layer(sizes) for _ in range(sizes.num_hidden_layers))
        self.encoder = nn.ModuleDict({"layers": nn.Sequential(*layers)})
        self.final_layer_norm = nn.LayerNorm(sizes.hidden_size, sizes.layer_norm_eps)
        if projects:
            self.text_projection = nn.Linear(sizes.hidden_size, sizes.projection_dim, bias=False)

    @property
    def vocabulary(self) -> Tensor:
        """Each token's vector."""
        return self.get_parameter("embeddings.token_embedding.weight")

    def forward(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The last layer's input, and its normalised output."""
        x = vectors + self.get_parameter("embeddings.position_embedding.weight")
        for layer in self.encoder["layers"].children():
            before, x = x, layer(x)
        return before, self.final_layer_norm(x)
