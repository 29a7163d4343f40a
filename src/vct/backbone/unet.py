"""Stable Diffusion's UNet, on diffusers' configuration and under its names for the weights.

The library's class takes longer to import than `mini` takes to run. This one also takes an
attention rule, and lets several contexts share one latent's work until they first matter.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from vct.backbone.attention import Attention, Rule
from vct.backbone.layers import Convolution, GroupNorm, Linear, linear

REVERSED_DEPTHS = "reverse_transformer_layers_per_block"
DEFAULTS: dict[str, Any] = {  # for what the files of 2022 leave out
    "layers_per_block": 2,
    "transformer_layers_per_block": 1,
    REVERSED_DEPTHS: None,
    "attention_head_dim": 8,  # in truth the number of heads
    "mid_block_type": "UNetMidBlock2DCrossAttn",
    "use_linear_projection": False,
    "norm_num_groups": 32,
    "norm_eps": 1e-5,
    "time_embedding_dim": None,
    "flip_sin_to_cos": True,
    "freq_shift": 0,
    "addition_embed_type": None,
}
BLOCKS = "DownBlock2D", "CrossAttnDownBlock2D", "UpBlock2D", "CrossAttnUpBlock2D"
ALLOWED: dict[str, tuple[Any, ...]] = {
    "down_block_types": BLOCKS,
    "up_block_types": BLOCKS,
    "mid_block_type": ("UNetMidBlock2DCrossAttn", "UNetMidBlock2D", None),
    "addition_embed_type": (None, "text_time"),
    "act_fn": ("silu", "swish"),
    "time_embedding_type": ("positional",),
    **dict.fromkeys(["attention_type", "resnet_time_scale_shift"], ("default",)),
    **dict.fromkeys(["conv_in_kernel", "conv_out_kernel"], (3,)),
    **dict.fromkeys(
        ["downsample_padding", "mid_block_scale_factor", "resnet_out_scale_factor"], (1,)
    ),
    **dict.fromkeys(
        [
            "center_input_sample", "class_embed_type", "cross_attention_norm",
            "dual_cross_attention", "encoder_hid_dim", "encoder_hid_dim_type", "num_class_embeds",
            "only_cross_attention", "resnet_skip_time_act", "time_cond_proj_dim",
            "time_embedding_act_fn", "timestep_post_act",
        ],
        (None, False),
    ),
}  # fmt: skip


def unknown_options(config: Mapping[str, Any]) -> list[str]:
    """What a configuration asks for that no Stable Diffusion has."""
    return [
        name
        for name, value in config.items()
        if name in ALLOWED
        and any(x not in ALLOWED[name] for x in (value if isinstance(value, list) else [value]))
    ]


class Inputs(NamedTuple):
    """What each block of a pass is given."""

    time: Tensor
    context: Tensor
    rule: Rule | None


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.norm1 = GroupNorm(config["norm_num_groups"], inputs, config["norm_eps"])
        self.conv1 = Convolution(inputs, outputs)
        self.time_emb_proj = Linear(config["time_embedding_dim"], outputs)
        self.norm2 = GroupNorm(config["norm_num_groups"], outputs, config["norm_eps"])
        self.conv2 = Convolution(outputs, outputs)
        self.conv_shortcut = nn.Identity() if inputs == outputs else Convolution(inputs, outputs, 1)

    def forward(self, x: Tensor, given: Inputs) -> Tensor:
        y = self.conv1(F.silu(self.norm1(x))) + self.time_emb_proj(given.time)[..., None, None]
        return self.conv2(F.silu(self.norm2(y))).add_(self.conv_shortcut(x))


class GatedGelu(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.proj = Linear(inputs, 2 * outputs)

    def forward(self, x: Tensor) -> Tensor:
        """As two products, since a gate that lies apart from its values is quicker to apply."""
        values, gate = zip(self.proj.weight.chunk(2), self.proj.bias.chunk(2), strict=True)
        y = F.gelu(linear(x, *gate))
        return torch.mul(y, linear(x, *values), out=None if torch.is_grad_enabled() else y)


class TransformerLayer(nn.Module):
    def __init__(self, width: int, heads: int, context_width: int) -> None:
        super().__init__()
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(width) for _ in range(3))
        self.attn1, self.attn2 = (Attention(width, heads, n) for n in (width, context_width))
        net = GatedGelu(width, 4 * width), nn.Identity(), Linear(4 * width, width)
        self.ff = nn.ModuleDict({"net": nn.Sequential(*net)})

    def forward(self, x: Tensor, given: Inputs) -> Tensor:
        x = x + self.attn1(self.norm1(x), None, given.rule)
        x = x + self.attn2(self.norm2(x), given.context, given.rule)
        return x + self.ff["net"](self.norm3(x))


class Transformer(nn.Module):
    def __init__(self, level: int, depth: int, config: Mapping[str, Any]) -> None:
        super().__init__()
        sizes = "block_out_channels", "attention_head_dim", "cross_attention_dim"
        width, heads, context_width = (_at(config[name], level) for name in sizes)
        self.norm = GroupNorm(config["norm_num_groups"], width, 1e-6)
        self.proj_in, self.proj_out = (
            Linear(width, width) if config["use_linear_projection"] else nn.Conv2d(width, width, 1)
            for _ in range(2)
        )
        self.transformer_blocks = nn.ModuleList(
            TransformerLayer(width, heads, context_width) for _ in range(depth)
        )

    def forward(self, x: Tensor, given: Inputs) -> Tensor:
        rows = self.norm(x).flatten(2).mT
        rows = linear(rows, self.proj_in.weight.flatten(1), self.proj_in.bias)
        for layer in self.transformer_blocks:
            rows = layer(rows, given)
        rows = linear(rows, self.proj_out.weight.flatten(1), self.proj_out.bias)
        return rows.unflatten(1, x.shape[2:]).movedim(3, 1) + x


class Block(nn.Module):
    """One level on the way down or up. A transformer may follow each residual layer."""

    def __init__(
        self, inputs: Sequence[int], level: int, depths: Sequence[int], config: Mapping[str, Any]
    ) -> None:
        super().__init__()
        width = config["block_out_channels"][level]
        self.attentions = nn.ModuleList(Transformer(level, depth, config) for depth in depths)
        self.resnets = nn.ModuleList(Residual(n, width, config) for n in inputs)
        self.downsamplers, self.upsamplers = nn.ModuleList(), nn.ModuleList()

    def stages(self) -> list[list[nn.Module]]:
        return [[layer, *self.attentions[k : k + 1]] for k, layer in enumerate(self.resnets)]


class Resampler(nn.Module):
    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        self.conv = Convolution(width, width, 3, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x)


class UNet(nn.Module):
    recomputes = False  # each layer in the backward pass, to save memory

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        config = self.config = DEFAULTS | dict(config)
        first = config["block_out_channels"][0]
        time = config["time_embedding_dim"] = config["time_embedding_dim"] or 4 * first
        self.conv_in = Convolution(config["in_channels"], first)
        self.time_embedding = Embedding(first, time)
        if config["addition_embed_type"]:
            self.add_embedding = Embedding(config["projection_class_embeddings_input_dim"], time)
        down, middle, up = _blocks(config)
        self.down_blocks, self.up_blocks = nn.ModuleList(down), nn.ModuleList(up)
        self.mid_block = middle
        self.conv_norm_out = GroupNorm(config["norm_num_groups"], first, config["norm_eps"])
        self.conv_out = Convolution(first, config["out_channels"])
        for name, layer in self.named_modules():
            if isinstance(layer, Attention):
                layer.name = name

    def forward(
        self,
        z: Tensor,
        t: Tensor,
        context: Tensor,
        pooled: Tensor | None = None,
        sizes: Tensor | None = None,
        rule: Rule | None = None,
    ) -> Tensor:
        """SDXL also takes `pooled` text and six `sizes`. With a rule, contexts may share a z."""
        time = self.time_embedding(self._waves(t.view(-1), self.conv_in.out_channels).to(z))
        if pooled is not None and sizes is not None:
            waves = self._waves(sizes, self.config["addition_time_embed_dim"]).to(z)
            waves = waves.flatten().expand(len(pooled), -1)
            time = time + self.add_embedding(torch.cat([pooled, waves], 1))
        given = Inputs(F.silu(time), context, rule)

        skips = [x := self.conv_in(z.contiguous(memory_format=torch.channels_last))]
        for block in cast(Sequence[Block], self.down_blocks):
            for stage in block.stages():
                skips.append(x := self._run(stage, x, given))
            for halve in block.downsamplers:
                skips.append(x := halve(x))
        for stage in self.mid_block.stages():
            x = self._run(stage, x, given)
        for block in cast(Sequence[Block], self.up_blocks):
            for stage in block.stages():
                x = self._run(stage, _joined(x, skips.pop()), given)
            for smooth in block.upsamplers:
                x = smooth(F.interpolate(x, skips[-1].shape[2:]))
        return self.conv_out(F.silu(self.conv_norm_out(x))).contiguous()

    def _run(self, layers: list[nn.Module], x: Tensor, given: Inputs) -> Tensor:
        for layer in layers:
            if self.recomputes and torch.is_grad_enabled():
                x = checkpoint(layer, x, given, use_reentrant=False, preserve_rng_state=False)
            else:
                x = layer(x, given)
        return x

    def _waves(self, values: Tensor, count: int) -> Tensor:
        """[values, count]: sines and cosines of each."""
        steps = torch.arange(count // 2, device=values.device)
        rates = (-math.log(10_000) * steps / (count // 2 - self.config["freq_shift"])).exp()
        angles = values[:, None] * rates
        waves = [angles.sin(), angles.cos()]
        return torch.cat(waves[::-1] if self.config["flip_sin_to_cos"] else waves, 1)


class Embedding(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear_1, self.linear_2 = Linear(inputs, outputs), Linear(outputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear_2(F.silu(self.linear_1(x)))


def _blocks(config: Mapping[str, Any]) -> tuple[list[Block], Block, list[Block]]:
    """On the way down, in the middle, and on the way up."""
    widths, depths = config["block_out_channels"], config["transformer_layers_per_block"]
    last, skips, down, up = len(widths) - 1, [widths[0]], [], []

    def depths_of(kind: str, depth: Any, count: int) -> list[int]:
        return [_at(depth, k) for k in range(count)] if "CrossAttn" in kind else []

    for level, kind in enumerate(config["down_block_types"]):
        count, width = _at(config["layers_per_block"], level), widths[level]
        inputs = [skips[-1]] + [width] * (count - 1)
        down.append(Block(inputs, level, depths_of(kind, _at(depths, level), count), config))
        skips += [width] * count
        if level < last:
            down[-1].downsamplers.append(Resampler(width, 2))
            skips.append(width)

    kind = config["mid_block_type"]  # distilled models have less of it, or none
    count = {"UNetMidBlock2DCrossAttn": 2, "UNetMidBlock2D": 1, None: 0}[kind]
    middle = Block([width] * count, last, depths_of(kind or "", _at(depths, last), 1), config)

    for level, kind in zip(range(last, -1, -1), config["up_block_types"], strict=True):
        count, own = _at(config["layers_per_block"], level) + 1, config[REVERSED_DEPTHS]
        inputs = [n + skips.pop() for n in [width] + [widths[level]] * (count - 1)]
        depth, width = _at(own, last - level) if own else _at(depths, level), widths[level]
        up.append(Block(inputs, level, depths_of(kind, depth, count), config))
        if level:
            up[-1].upsamplers.append(Resampler(width, 1))
    return down, middle, up


def _at(values: Any, k: int) -> Any:
    """An option is one value for all, or a list."""
    return values[k] if isinstance(values, list | tuple) else values


def _joined(x: Tensor, skip: Tensor) -> Tensor:
    return torch.cat([x.movedim(1, 3), skip.expand(len(x), -1, -1, -1).movedim(1, 3)], 3).movedim(
        3, 1
    )
