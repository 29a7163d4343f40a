"""Two lengths of help: the everyday options on one screen, and all of them."""

import argparse
from functools import cache
from typing import Any, NoReturn

from vct.settings import PRESETS, Settings, bundled_defaults, resolve

EVERYDAY = {  # beside a command's own arguments, each with what there is room to say
    "reference": "the picture to take the concept from",
    "concept": "or a concept that vct learn saved",
    "vary": "a setting and its values; once or twice",
    "output": "where to write",
    "model": "lite or mini for any CPU (default: Stable Diffusion)",
    "preset": "fast (default), photo, instant or paper",
    "strength": "how much changes, from 0 to 1 (default: 0.7)",
    "stroke_size": "2 makes strokes twice as broad (default: 1)",
    "keep_colors": "take the texture without the palette",
    "mask": "only its white area changes",
    "select": "only the thing at that pixel changes",
    "prompt": "words to follow, on Stable Diffusion",
    "seed": "another seed gives another picture",
    "size": "work on N by N pixels' worth (default: the model's)",
    "overwrite": "make the output again, whatever is there",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")

    def format_help(self) -> str:
        """Brief, where there is `--help-all` for the rest."""
        actions = {action.dest: action for action in self._actions}
        if "help_all" not in actions:
            return super().format_help()
        arguments = [action for action in self._actions if not action.option_strings]
        rows = {f"{action.metavar}...": action.help for action in arguments}
        for name, text in EVERYDAY.items():
            if (action := actions.get(name)) and action.option_strings:
                value = "NAME" if name == "preset" else action.metavar or ""
                rows[f"{action.option_strings[0]} {value}".strip()] = text
        rows["--help-all"] = actions["help_all"].help
        usage = (
            f"usage: {self.prog} {arguments[0].metavar}... -o {actions['output'].metavar} [options]"
        )
        lines = [f"  {flag:<24}{text}" for flag, text in rows.items()]
        return "\n".join([usage, "", str(self.description), "", *lines, ""])


class HelpAll(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        print(argparse.ArgumentParser.format_help(parser), end="")
        parser.exit()


class Style(argparse.Action):
    """Other tools' word for the reference."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        parser.error("there is no --style: the style comes from --reference PICTURE")


def defaults_of(name: str) -> str:
    """A setting's default on each model, and where a preset departs from it."""
    texts = {}
    for model, by_preset in _defaults().items():
        usual, *_ = values = [_shown(getattr(settings, name)) for settings in by_preset]
        others = (
            f"{p} {v}"
            for p, v in zip(PRESETS, values, strict=True)
            if v != usual and (p != "photo" or name in PRESETS[p])
        )
        texts[model] = usual if name == "preset" else ", ".join([usual, *others])
    if len(set(texts.values())) == 1:
        return f"default: {texts['mini']}"
    if texts["mini"] == texts["lite"]:
        texts["mini and lite"], _ = texts.pop("mini"), texts.pop("lite")
    return "; ".join(f"{model}: {text}" for model, text in texts.items())


@cache
def _defaults() -> dict[str, list[Settings]]:
    models: dict[str, Any] = {"Stable Diffusion": {"all": {}}}
    models |= {name: bundled_defaults(name) for name in ("mini", "lite")}
    return {name: [resolve(own, {"preset": p}) for p in PRESETS] for name, own in models.items()}


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:g}" if isinstance(value, float) else str(value) or "none"
