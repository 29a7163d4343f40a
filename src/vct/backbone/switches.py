"""Switches that hold for the whole process, while several threads may be at work."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

Switch = Callable[[], AbstractContextManager[None]]


def shared(switch: Switch) -> Switch:
    """The first thread in enters `switch`, and the last one out leaves it."""
    lock, entered, users = threading.Lock(), ExitStack(), 0

    @contextmanager
    def counted() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                entered.enter_context(switch())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    entered.close()

    return counted
