"""Redraw a picture with the concept of one reference picture."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from vct.errors import FlaggedError, VctError, VctWarning
from vct.progress import Progress
from vct.settings import Settings

if TYPE_CHECKING:
    from vct.concept import Concept
    from vct.evaluation.scores import Scorer as Scorer
    from vct.evaluation.sweeps import Sweep
    from vct.result import Result, read_recipe
    from vct.translator import Translator, load

__all__ = [  # without Scorer, which needs an extra
    "Concept",
    "FlaggedError",
    "Progress",
    "Result",
    "Settings",
    "Sweep",
    "Translator",
    "VctError",
    "VctWarning",
    "load",
    "read_recipe",
]

# PyTorch's switch for huge pages on Linux, which spares large tensors most of their page faults.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

# Imported on first use, so that `vct --help` does not wait for PyTorch.
_HOMES = {
    "Concept": "vct.concept",
    "Result": "vct.result",
    "Scorer": "vct.evaluation.scores",
    "Sweep": "vct.evaluation.sweeps",
    "Translator": "vct.translator",
    "load": "vct.translator",
    "read_recipe": "vct.result",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'vct' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
