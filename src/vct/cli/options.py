"""The options that several commands share: the output, the model, and the settings."""

import argparse
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from vct.cli.help import HelpAll, defaults_of
from vct.errors import VctError
from vct.settings import DECLARED, DEFAULT_MODEL, TRANSLATION, Settings, checked

TRUTHS = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}


def add_output(parser: argparse.ArgumentParser, kind: str | None) -> None:
    if kind:
        parser.add_argument("-o", "--output", required=True, metavar=kind, help="where to write")
    parser.add_argument(
        "--overwrite", action="store_true", help="make the output again, whatever is there"
    )


def add_model(parser: argparse.ArgumentParser, checks_safety: bool) -> None:
    add = parser.add_argument_group("model").add_argument
    add(
        "--model",
        metavar="MODEL",
        help=f"mini, lite, a hub id, a folder or a checkpoint file (default: {DEFAULT_MODEL})",
    )
    add("--model-config", metavar="MODEL", help="a folder or hub id that describes a single file")
    add("--features", metavar="FOLDER", help="facebook/dinov2-small, for matching parts offline")
    add("--lora", action="append", type=weighted, metavar="FILE[:WEIGHT]", help="add your own LoRA")
    add("--device", default="auto", help="cuda, cuda:N, mps or cpu (default: the best)")
    parser.set_defaults(safety_checker=checks_safety)
    if checks_safety:
        text = "do not run the model's safety checker"
        add("--no-safety-checker", dest="safety_checker", action="store_false", help=text)


def add_settings(parser: argparse.ArgumentParser, *groups: str) -> None:
    add_model(parser, TRANSLATION in groups)
    for group in groups:
        section = parser.add_argument_group(f"{group} settings")
        for name, field in DECLARED.items():
            if field.metadata["group"] == group:
                flag = "--" + name.replace("_", "-")
                section.add_argument(flag, default=argparse.SUPPRESS, **_describe(name))
    parser.epilog = "Stable Diffusion's defaults are those of 1.5. An option overrides a preset."
    text = "every option, with each model's defaults"
    parser.add_argument("--help-all", action=HelpAll, nargs=0, help=text)


def _describe(name: str) -> dict[str, Any]:
    default, about = DECLARED[name].default, DECLARED[name].metadata
    text = f"{about['help']} ({defaults_of(name)})"
    if isinstance(default, bool):
        return {"help": text, "action": argparse.BooleanOptionalAction}
    metavar = {int: "N", float: "X"}.get(type(default)) or "|".join(about.get("choices", ["TEXT"]))
    return {"help": text, "type": lambda typed: _value(name, typed), "metavar": metavar}


def _value(name: str, text: str) -> Any:
    value: Any = text
    with suppress(ValueError, KeyError, AttributeError):  # `checked` says what is wrong
        kind = type(getattr(Settings, name))
        value = TRUTHS[text.lower()] if kind is bool else kind(text)
    try:
        return checked(name, value)
    except VctError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def varied(text: str) -> tuple[str, list[Any]]:
    """NAME=VALUE,VALUE,…"""
    name, equals, values = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write it like strength=0.4,0.7,1, not {text!r}")
    name = name.strip().replace("-", "_")
    return name, list(dict.fromkeys(_value(name, value.strip()) for value in values.split(",")))


def weighted(text: str) -> tuple[Path, float]:
    """FILE or FILE:WEIGHT"""
    file, _, weight = text.rpartition(":")
    with suppress(ValueError):
        if file and not os.access(text, os.F_OK):
            return Path(file), float(weight)
    return Path(text), 1.0


def point(text: str) -> tuple[int, int]:
    """X,Y"""
    if not (found := re.fullmatch(r"\(?\s*(\d{1,9})\s*,\s*(\d{1,9})\s*\)?", text.strip())):
        raise argparse.ArgumentTypeError(
            f"write whole pixels from the top left, like 320,240, not {text!r}"
        )
    return int(found[1]), int(found[2])
