"""Filling a network from its weights, a tensor at a time and straight into its precision.

The libraries' own loaders patch PyTorch for all threads while they run, hold the whole file beside
the whole network, and make up any tensor that is missing.
"""

import json
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, cast

import safetensors.torch
import torch
from torch import Tensor, nn

from vct.backbone.layers import Convolution, Linear, suits_products
from vct.errors import explained
from vct.files import open_tensors
from vct.pickles import read_pickle

READS_A_MAP = 16
PICKLES = ".bin", ".ckpt", ".pt", ".pth"
OLD_VAE_NAMES = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}


class TensorFile(Mapping[str, Tensor]):
    """A safetensors file. It is mapped afresh every few reads, which frees the pages read."""

    def __init__(self, path: Path) -> None:
        with open_tensors(path) as file:
            self.path, self.names, self._reads = path, dict.fromkeys(file.keys()), 0

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.names:
            raise KeyError(name)
        if self._reads % READS_A_MAP == 0:
            self._file = safetensors.safe_open(self.path, "pt")
        self._reads += 1
        return self._file.get_tensor(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def read_weights(path: Path) -> Mapping[str, Tensor]:
    """From safetensors, from a pickle, or from the shards that an index lists."""
    if path.suffix == ".json":
        return ChainMap(*(cast(Any, read_weights(shard)) for shard in files_of(path)))
    if path.suffix not in PICKLES:
        return TensorFile(path)
    stored = read_pickle(path, is_checkpoint=True)
    stored = stored.get("state_dict", stored)
    return {name: tensor for name, tensor in stored.items() if isinstance(tensor, Tensor)}


def files_of(weights: Path) -> list[Path]:
    """Those that hold the tensors."""
    if weights.suffix != ".json":
        return [weights]
    with explained(
        f"cannot read {weights}", OSError, ValueError, LookupError, TypeError, AttributeError
    ):
        names = json.loads(weights.read_bytes())["weight_map"].values()
        return [weights.with_name(name) for name in sorted(set(names))]


def from_single_file(path: Path, part: str, network: Any) -> Mapping[str, Tensor]:
    """One network's share of a checkpoint, under diffusers' names."""
    from diffusers.loaders import single_file_utils as convert  # slow to import

    tensors = (
        dict(read_weights(path)) if path.suffix in PICKLES else safetensors.torch.load_file(path)
    )
    if part == "unet":
        return convert.convert_ldm_unet_checkpoint(tensors, network.config)
    if part == "vae":
        return convert.convert_ldm_vae_checkpoint(tensors, network.config)
    start = "cond_stage_model" if part == "text_encoder" else "conditioner.embedders.1"
    if any(name.startswith(f"{start}.model.") for name in tensors):
        return convert.convert_open_clip_checkpoint(network, tensors, f"{start}.model.")
    first = "cond_stage_model.transformer.", "conditioner.embedders.0.transformer."
    return {
        name.removeprefix(start): tensor  # the oldest files have no "text_model." after it
        for name, tensor in tensors.items()
        for start in first
        if name.startswith(start)
    }


class Weights:
    """A network's stored tensors, found under any name that its library has given them."""

    def __init__(
        self, tensors: Mapping[str, Tensor], device: torch.device, dtype: torch.dtype
    ) -> None:
        self.tensors, self.device, self.dtype = tensors, device, dtype
        self.names = {_plain(name): name for name in tensors}

    def read(self, name: str, shape: torch.Size, as_stored: bool = False) -> Tensor:
        """A copy, in our precision or in the half precision of the file. Raises ValueError."""
        if _plain(name) not in self.names:
            raise ValueError(f"it lacks the tensor {name}")
        tensor = self.tensors[self.names[_plain(name)]]
        if tensor.shape != shape:
            raise ValueError(f"{name} has the shape {list(tensor.shape)}, not {list(shape)}")
        dtype = tensor.dtype if as_stored and tensor.element_size() == 2 else self.dtype
        order = (
            torch.channels_last if tensor.ndim == 4 and not as_stored else torch.contiguous_format
        )
        return tensor.to(self.device, dtype, memory_format=order, copy=True)

    def fill(self, network: nn.Module) -> None:
        """Make a network that was built on the meta device ready to run."""
        widened_in_use = {
            f"{name}.weight"
            for name, layer in network.named_modules()
            if isinstance(layer, Convolution | Linear) and layer.widens
            if suits_products(self.device, self.dtype)
        }
        for name, empty in network.named_parameters():
            filled = self.read(name, empty.shape, name in widened_in_use)
            torch.utils.swap_tensors(empty, nn.Parameter(filled, requires_grad=False))
        for name, ids in network.named_buffers():  # CLIP's position ids, which files may omit
            if not name.endswith("position_ids"):
                raise ValueError(f"its network has the unknown part {name}")
            torch.utils.swap_tensors(ids, torch.arange(ids.numel(), device=self.device)[None])
        network.eval()


def _plain(name: str) -> str:
    name = re.sub(r"^((text|vision)_model\.)+", "", name)
    return re.sub(r"(?<=attentions\.0\.)\w+", lambda m: OLD_VAE_NAMES.get(m[0], m[0]), name)
