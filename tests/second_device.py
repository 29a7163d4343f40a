"""A pretended GPU. It computes on the CPU, and refuses what a real one or Apple's would."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

DEVICE = torch.device("mps")
MAY_MIX = {
    "copy_",
    "__getitem__",
    "__setitem__",
    "view_as",
    "expand_as",
    "_has_compatible_shallow_copy_type",
    "__set__",
}


def is_there(x):
    return isinstance(x, Tensor) and hasattr(x.untyped_storage(), "is_there")


def _leaves(values):
    for x in values:
        yield from _leaves(x) if isinstance(x, list | tuple) else [x]


def _names_it(x):
    return isinstance(x, str | torch.device) and str(x) == str(DEVICE)


def _placed(x, there):
    if there and isinstance(x, Tensor):
        assert x.dtype != torch.float64, "the device has no float64"
        x.untyped_storage().is_there = True
    return x


def conv2d(x, weight, bias=None, *layout, exact=F.conv2d, **options):
    """It sums in float32 and then rounds, as a GPU does. A CPU's own float16 is very slow."""
    if x.dtype != torch.float16:
        return exact(x, weight, bias, *layout, **options)
    assert weight.dtype == x.dtype, "conv2d mixes precisions"
    bias = None if bias is None else bias.float()
    return exact(x.float(), weight.float(), bias, *layout, **options).half()


class SecondDevice(TorchFunctionMode):
    """A storage carries the mark, so that views and parameters share it."""

    products = 0  # on the device

    def __torch_function__(self, func, _types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        leaves = list(_leaves([*args, *kwargs.values()]))
        tensors = [x for x in leaves if isinstance(x, Tensor)]
        is_named, there = any(map(_names_it, leaves)), any(map(is_there, tensors))
        if not (is_named or there) or func is torch.device or name == "_parse_to":
            return func(*args, **kwargs)
        if name == "__get__" and func.__self__.__name__ in ("device", "is_cpu"):
            return DEVICE if func.__self__.__name__ == "device" else False
        assert name not in ("numpy", "__array__"), "a tensor on the device went to NumPy"
        if func is F.adaptive_avg_pool2d:
            assert not any(a % b for a, b in zip(args[0].shape[2:], args[1], strict=True))
        if is_named:
            args, kwargs = tree_map(lambda x: "cpu" if _names_it(x) else x, (args, kwargs))
        result = func(*args, **kwargs)

        if name in ("to", "cpu"):
            is_cpu = name == "cpu" or any(isinstance(x, str | torch.device) for x in leaves)
            there = is_named or (not is_cpu and is_there(tensors[-1]))
            return _placed(result.clone() if is_there(result) != there else result, there)
        if name in MAY_MIX:
            assert "item" not in name or is_there(args[0]), "an index on the device, into the CPU"
            return _placed(result, is_there(args[0]))
        assert is_named or all(is_there(x) or not x.ndim for x in tensors), f"{name} mixes devices"
        self.products += name in ("linear", "conv2d")
        for x in _leaves([result]):
            _placed(x, is_named or "device" not in kwargs)
        return result
