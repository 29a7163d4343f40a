"""Filling a network from its weights, a tensor at a time and straight into its precision.

The libraries' own loaders patch PyTorch for all threads while they run, hold the whole file beside
the whole network, and make up any tensor that is missing.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from vct.files import open_tensors

READS_A_MAP = 16
OLD_VAE_NAMES = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}


class TensorFile(Mapping[str, Tensor]):
    """A safetensors file. It is mapped afresh every few reads, which frees the pages read."""

    def __init__(self, path: Path) -> None:
        with open_tensors(path) as file:
            self.path, self.names, self._reads = path, file.keys(), 0

    def __getitem__(self, name: str) -> Tensor:
        if self._reads % READS_A_MAP == 0:
            self._file = safetensors.safe_open(self.path, "pt")
        self._reads += 1
        return self._file.get_tensor(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def read_weights(path: Path) -> Mapping[str, Tensor]:
    if path.suffix == ".safetensors":
        return TensorFile(path)
    return torch.load(path, "cpu", weights_only=True, mmap=True)


def from_single_file(path: Path, part: str, network: Any) -> Mapping[str, Tensor]:
    """One network's share of a checkpoint, under diffusers' names."""
    from diffusers.loaders import single_file_utils as convert  # slow to import

    tensors = safetensors.torch.load_file(path)
    if part == "unet":
        return convert.convert_ldm_unet_checkpoint(tensors, network.config)
    if part == "vae":
        return convert.convert_ldm_vae_checkpoint(tensors, network.config)
    start = "cond_stage_model" if part == "text_encoder" else "conditioner.embedders.1"
    if any(name.startswith(f"{start}.model.") for name in tensors):
        return convert.convert_open_clip_checkpoint(network, tensors, f"{start}.model.")
    return convert.convert_ldm_clip_checkpoint(tensors)


class Weights:
    """A network's stored tensors, found under any name that its library has given them."""

    def __init__(self, tensors: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        self.tensors, self.dtype = tensors, dtype
        self.names = {_plain(name): name for name in tensors}

    def read(self, name: str, shape: torch.Size) -> Tensor:
        """A copy, in our precision. Raises ValueError."""
        if _plain(name) not in self.names:
            raise ValueError(f"it lacks the tensor {name}")
        tensor = self.tensors[self.names[_plain(name)]]
        if tensor.shape != shape:
            raise ValueError(f"{name} has the shape {list(tensor.shape)}, not {list(shape)}")
        order = memory_format(self.dtype) if tensor.ndim == 4 else torch.contiguous_format
        return tensor.to(self.dtype, memory_format=order, copy=True)

    def fill(self, network: nn.Module) -> None:
        """Make a network that was built on the meta device ready to run."""
        for name, empty in network.named_parameters():
            filled = nn.Parameter(self.read(name, empty.shape), requires_grad=False)
            torch.utils.swap_tensors(empty, filled)
        for name, ids in network.named_buffers():  # CLIP's position ids, which files may omit
            if not name.endswith("position_ids"):
                raise ValueError(f"its network has the unknown part {name}")
            torch.utils.swap_tensors(ids, torch.arange(ids.numel())[None])
        network.eval()


def memory_format(dtype: torch.dtype) -> torch.memory_format:
    """Channels-last convolves faster, but its group norm is less exact than float32 should be."""
    return torch.contiguous_format if dtype == torch.float32 else torch.channels_last


def _plain(name: str) -> str:
    name = re.sub(r"^((text|vision)_model\.)+", "", name)
    return re.sub(r"(?<=attentions\.0\.)\w+", lambda m: OLD_VAE_NAMES.get(m[0], m[0]), name)
