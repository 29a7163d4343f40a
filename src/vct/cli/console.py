"""What the terminal shows: our progress and messages, and none of the libraries' chatter."""

import argparse
import gc
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

import vct
from vct.settings import DEFAULT_MODEL


def say(message: str) -> None:
    tqdm.write(printable(message), file=sys.stderr)


def printable(text: str) -> str:
    """One line, in which a file's name or contents cannot command the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


@contextmanager
def plain_warnings() -> Iterator[None]:
    said = set()

    def show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if category is vct.VctWarning and str(message) not in said:
            said.add(str(message))
            say(f"vct: {message}")

    with warnings.catch_warnings():
        warnings.showwarning = show
        logging.disable(logging.ERROR)
        try:
            yield
        finally:
            logging.disable(logging.NOTSET)


def model_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """Those of `vct.load`."""
    return {
        "model": DEFAULT_MODEL if args.model is None else args.model,
        "device": args.device,
        "safety_checker": args.safety_checker,
        "config": args.model_config,
        "lora": args.lora,
        "features": args.features,
    }


def load_translator(args: argparse.Namespace) -> "vct.Translator":
    with importing():
        return vct.load(**model_arguments(args))


def announce(translator: "vct.Translator", settings: vct.Settings) -> None:
    say(f"{translator.model.name} on {translator.device}, in {settings.dtype}")


@contextmanager
def importing() -> Iterator[None]:
    """The libraries make many lasting objects, which the collector need not walk."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def bars() -> Iterator[Any]:
    """A progress callback that draws each stage, with the time left."""
    bar: tqdm[Any] | None = None

    def draw(progress: vct.Progress) -> None:
        nonlocal bar
        bar = new_bar(progress.stage, progress.total) if bar is None else bar
        bar.update(progress.done - bar.n)
        if progress.done == progress.total:
            bar.close()
            bar = None

    try:
        yield draw
    finally:
        if bar is not None:
            bar.close()


def new_bar(title: str, total: int, **more: Any) -> "tqdm[Any]":
    return tqdm(
        desc=title,
        total=total,
        leave=False,
        mininterval=0.2 if sys.stderr.isatty() else 10,
        position=None if sys.stderr.isatty() else 0,  # a log has no rows to move between
        bar_format="{desc:<11} {n_fmt}/{total_fmt} |{bar:24}| {remaining} left",
        **more,
    )
