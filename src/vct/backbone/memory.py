"""glibc's allocator. Memory that goes back to the system is slow to come again."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

from vct.backbone.switches import shared

GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3

KEEPING = {M_MMAP_THRESHOLD: 2**25, M_TRIM_THRESHOLD: 2**31 - 1, M_TOP_PAD: 2**26}
USUAL = {M_TRIM_THRESHOLD: 2**26, M_TOP_PAD: 2**17}  # where glibc settles among large blocks


@shared
@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """So that each pass can use what the last one freed."""
    _set(KEEPING)
    try:
        yield
    finally:
        _set(USUAL)


def return_freed_memory() -> None:
    if GLIBC:
        GLIBC.malloc_trim(0)


def _set(options: dict[int, int]) -> None:
    if GLIBC:
        for option, value in options.items():
            GLIBC.mallopt(option, value)
