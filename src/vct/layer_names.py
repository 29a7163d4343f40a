"""A UNet's layers under the names of Stability's own code, which SDXL's LoRAs go by."""

import re
from collections.abc import Collection

WITHIN_RESIDUALS = {
    "norm1": "in_layers.0",
    "conv1": "in_layers.2",
    "time_emb_proj": "emb_layers.1",
    "norm2": "out_layers.0",
    "conv2": "out_layers.3",
    "conv_shortcut": "skip_connection",
}
OUTSIDE_BLOCKS = {
    "conv_in": "input_blocks.0.0",
    "conv_norm_out": "out.0",
    "conv_out": "out.2",
    "time_embedding.linear_1": "time_embed.0",
    "time_embedding.linear_2": "time_embed.2",
    "add_embedding.linear_1": "label_emb.0.0",
    "add_embedding.linear_2": "label_emb.0.2",
}
IN_A_BLOCK = r"(down|mid|up)_blocks?\.(?:(\d+)\.)?(\w+)\.(\d+)\.(.+)"


def original_names(layers: Collection[str]) -> dict[str, str]:
    """By diffusers' names. `layers` has to have some of each residual layer and transformer."""
    per_level = len({name.split(".")[3] for name in layers if name.startswith("up_blocks.0.res")})
    names = {name: OUTSIDE_BLOCKS[name] for name in layers if name in OUTSIDE_BLOCKS}
    for found in filter(None, (re.fullmatch(IN_A_BLOCK, name) for name in layers)):
        way, level, kind, index, rest = found.groups()
        first, k = per_level * int(level or 0), int(index)
        inner = f"0.{WITHIN_RESIDUALS.get(rest)}" if kind == "resnets" else f"1.{rest}"
        if way == "mid":
            name = f"middle_block.{inner if kind != 'resnets' else f'{2 * k}{inner[1:]}'}"
        elif kind == "downsamplers":
            name = f"input_blocks.{first + per_level}.0.op"
        elif kind == "upsamplers":
            attends = any(other.startswith(f"up_blocks.{level}.att") for other in layers)
            name = f"output_blocks.{first + per_level - 1}.{2 if attends else 1}.conv"
        elif way == "down":
            name = f"input_blocks.{first + k + 1}.{inner}"
        else:
            name = f"output_blocks.{first + k}.{inner}"
        names[found[0]] = name
    return names
