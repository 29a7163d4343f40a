"""The entry point and the grammar. Nothing slow is imported, so help comes at once."""

import argparse
import os
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from vct.cli.help import Parser, Style
from vct.cli.options import add_model, add_output, add_settings, point, varied, weighted
from vct.errors import VctError, cause
from vct.evaluation import KINDS
from vct.settings import DECLARED, GENERAL, LEARNING, TRANSLATION

SEVERAL: dict[str, Any] = {"nargs": "+", "type": Path}
REPEATED: dict[str, Any] = {"action": "append", "default": []}
EXTENDED: dict[str, Any] = {**SEVERAL, "action": "extend", "default": []}


def main(argv: list[str] | None = None) -> int:
    args = parse(argv)
    from vct.cli import commands, console  # help and usage errors need none of it

    try:
        with console.plain_warnings():
            status = getattr(commands, args.command)(args)
            sys.stdout.flush()
            return status
    except (VctError, MemoryError) as error:
        console.say(f"vct: {error if isinstance(error, VctError) else cause(error)}")
        return 1
    except BrokenPipeError:  # as after `| head`; Python would try once more as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        console.say("vct: interrupted")
        return 130


def parse(argv: list[str] | None) -> argparse.Namespace:
    """The arguments; the settings that were given are gathered in `options`."""
    parser = Parser(prog="vct", description="Redraw a picture with the concept of a reference.")
    parser.add_argument("--version", action="version", version=version("visual-concept-translator"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for grammar, text in COMMANDS.items():
        name = grammar.__name__.lstrip("_")
        grammar(commands.add_parser(name, help=text, description=text, allow_abbrev=False))
    args = parser.parse_args(argv)
    if args.command in ("translate", "sweep") and not (args.reference or args.concept):
        commands.choices[args.command].error("give --reference PICTURE or --concept FILE")
    if (
        args.command == "translate"
        and args.workers is not None
        and not (args.ray and args.workers > 0)
    ):
        commands.choices["translate"].error("--workers goes with --ray, and is 1 or more")
    if (
        args.command == "translate"
        and not (args.mask or args.select)
        and (args.invert_mask or args.save_mask)
    ):
        commands.choices["translate"].error("--invert-mask and --save-mask need --mask or --select")
    args.options = {name: value for name, value in vars(args).items() if name in DECLARED}
    return args


def _translate(parser: Parser) -> None:
    add = parser.add_argument
    add("content", **SEVERAL, metavar="CONTENT", help="files or folders")
    add("--reference", **REPEATED, type=Path, metavar="PICTURE", help="to learn from; repeatable")
    add("--concept", **REPEATED, type=weighted, metavar="FILE[:WEIGHT]", help="repeat it to blend")
    add("--style", action=Style, nargs="?", help=argparse.SUPPRESS)
    add("--mask", type=Path, metavar="PICTURE", help="only its white area changes")
    add(
        "--select",
        action="append",
        type=point,
        metavar="X,Y",
        help="only the thing there changes; repeatable",
    )
    add("--invert-mask", action="store_true", help="change all but the mask or the selection")
    add("--save-mask", type=Path, metavar="PICTURE", help="write the mask that is used")
    _reference_mask(parser)
    add("--settings-from", type=Path, metavar="RESULT", help="start from a result's settings")
    add_output(parser, "FILE_OR_FOLDER")
    add("--recursive", action="store_true", help="take subfolders too, and mirror them")
    add("--json", action="store_true", help="print a line of JSON for each picture")
    add("--ray", nargs="?", const="local", metavar="ADDRESS", help="run on Ray, here or a cluster")
    add("--workers", type=int, metavar="N", help="on Ray (default: one a GPU, else one a machine)")
    add_settings(parser, GENERAL, TRANSLATION, LEARNING)


def _learn(parser: Parser) -> None:
    parser.add_argument("reference", **SEVERAL, metavar="REFERENCE", help="files or folders")
    _reference_mask(parser)
    add_output(parser, "CONCEPT.safetensors")
    add_settings(parser, GENERAL, LEARNING)


def _reference_mask(parser: Parser) -> None:
    text = "learn from its white area only; one for each reference, or a folder that pairs by name"
    parser.add_argument("--reference-mask", **REPEATED, type=Path, metavar="PICTURE", help=text)

    text = "learn from the thing at this pixel only; repeatable"
    parser.add_argument("--reference-select", action="append", type=point, metavar="X,Y", help=text)
    text = "learn from all but the reference's mask or selection"
    parser.add_argument("--invert-reference-mask", action="store_true", help=text)


def _sweep(parser: Parser) -> None:
    add = parser.add_argument
    add("content", **SEVERAL, metavar="CONTENT", help="files or folders")
    add("--reference", **EXTENDED, metavar="PICTURE", help="files or folders; each is tried alone")
    add("--concept", **EXTENDED, metavar="FILE", help="concepts learned before")
    add("--style", action=Style, nargs="?", help=argparse.SUPPRESS)
    add("--vary", **REPEATED, type=varied, metavar="NAME=A,B,C", help="a setting; once or twice")
    add_output(parser, "GRID")
    add("--results", type=Path, metavar="FOLDER", help="also save each cell at its full size")
    add("--cell", type=int, default=320, metavar="N", help="a cell's side (default: %(default)s)")
    add_settings(parser, GENERAL, TRANSLATION, LEARNING)


def _evaluate(parser: Parser) -> None:
    add = parser.add_argument
    add("result", **SEVERAL, metavar="RESULT", help="files or folders")
    for role in ("content", "reference"):
        add(f"--{role}", **EXTENDED, required=True, metavar="PICTURE", help="files or folders")
    add("--json", type=Path, metavar="FILE", help="write the scores")
    add("--sheet", type=Path, metavar="PICTURE", help="draw a contact sheet")
    add("--device", default="auto", help="cuda, cuda:N, mps or cpu (default: the best)")
    add_output(parser, None)


def _pattern(parser: Parser) -> None:
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("picture", type=Path, metavar="PICTURE", help="any photograph")
    parser.add_argument(
        "--seed", type=int, default=0, help="chooses palette, direction and spacing"
    )
    add_output(parser, "REFERENCE.png")


def _studio(parser: Parser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="any but loopback needs a password in VCT_PASSWORD")
    add("--port", type=int, help="default: the first free one from 7860")
    add("--shelf", type=Path, metavar="FOLDER", help="where saved concepts are kept")
    add("--history", type=Path, metavar="FOLDER", help="where results and their inputs are kept")
    text = "beyond it the oldest results go, unless starred (default: %(default)s)"
    add("--history-limit", type=float, default=5, metavar="GB", help=text)
    add_model(parser, checks_safety=True)


def _check(parser: Parser) -> None:
    add_output(parser, "FOLDER")
    add_model(parser, checks_safety=True)
    add = parser.add_argument
    add("--size", type=int, default=argparse.SUPPRESS, metavar="N", help="default: the model's own")
    text = "this share of each preset's steps, for a trial"
    add("--shorten", type=float, default=1, metavar="SHARE", help=text)


def _export(parser: Parser) -> None:
    parser.add_argument("concept", type=Path, metavar="CONCEPT")
    add_output(parser, "FOLDER")


def _inspect(parser: Parser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a result or a concept")
    parser.add_argument("--json", action="store_true", help="print JSON")


COMMANDS = {
    _translate: "redraw pictures with a reference's concept",
    _learn: "learn a concept from references and save it",
    _studio: "work in the browser",
    _sweep: "draw a grid of references by contents, or of settings by value",
    _evaluate: "score results for structure, palette and texture",
    _check: "try the defaults on a model's weights, and write a report",
    _pattern: "make a reference whose right answer is known, for evaluate",
    _export: "write a concept as files for diffusers, A1111 and ComfyUI",
    _inspect: "show what a result or a concept holds",
}
