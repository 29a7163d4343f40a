"""Every setting, declared once, and the presets that are values of them."""

import json
import re
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields, replace
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

from vct.errors import VctError
from vct.files import BUNDLED

DEFAULT_MODEL = "stable-diffusion-v1-5/stable-diffusion-v1-5"

PRESETS: dict[str, dict[str, Any]] = {
    "fast": {},
    "paper": {
        "dtype": "float32",
        "learn_steps": 200,
        "learn_batch": 4,
        "learn_rate": 2e-3,
        "anneal": False,
        "steps": 50,
        "content_iterations": 20,
        "reuse_passes": 0.0,
        "guidance_until": 1.0,
    },
    "instant": {
        "learn_steps": 0,
        "guidance": 1.0,
        "guidance_until": 1.0,
        "self_attention": 0.0,
        "cross_attention": 0.0,
        "reference_attention": 1.0,
        "reuse_passes": 1.0,
    },
    "photo": {"learn_steps": 0, "match_colors": True, "redraw": "never"},
}

GENERAL, LEARNING, TRANSLATION = "general", "learning", "translation"
LONGEST_TEXT = 2000


def _setting(
    group: str, default: Any, text: str, span: tuple[float, float] | None = None, **more: Any
) -> Any:
    return field(default=default, metadata={"group": group, "help": text, "span": span, **more})


@dataclass(frozen=True)
class Settings:
    """The defaults here are the `fast` preset on Stable Diffusion."""

    preset: str = _setting(GENERAL, "fast", "the values to start from", choices=tuple(PRESETS))
    seed: int = _setting(GENERAL, 0, "the same seed gives the same picture", (0, 2**63 - 1))
    size: int = _setting(
        GENERAL,
        512,
        "work on a square's worth of pixels; in tiles above the model's own",
        (64, 4096),
    )
    dtype: str = _setting(
        GENERAL,
        "auto",
        "precision; auto is half where the device gains from it",
        choices=("auto", "float32", "float16", "bfloat16"),
    )

    tokens: int = _setting(LEARNING, 3, "token vectors in the concept", (1, 75))
    init: str = _setting(LEARNING, "", "words that the tokens start from")
    learn_steps: int = _setting(LEARNING, 90, "optimiser steps; 0 learns nothing", (0, 100_000))
    learn_batch: int = _setting(LEARNING, 2, "samples in a step", (1, 256))
    learn_rate: float = _setting(LEARNING, 6e-3, "the tokens' learning rate", (0, 1))
    anneal: bool = _setting(LEARNING, True, "for short runs: even timesteps, and falling rates")
    rec_weight: float = _setting(LEARNING, 1.0, "weight of the reconstruction loss L_rec", (0, 100))
    learn_noise: float = _setting(
        LEARNING, 1.0, "share of the noise schedule to learn on, from its clean end", (0.01, 1)
    )
    crop: int = _setting(LEARNING, 0, "learn on crops with this side; 0 is whole", (0, 1024))
    flip: bool = _setting(LEARNING, True, "mirror half of the samples")
    adapter_rank: int = _setting(
        LEARNING, 0, "rank of an adapter learned with the tokens; 0 is none", (0, 128)
    )
    adapter_rate: float = _setting(LEARNING, 1e-4, "the adapter's learning rate", (0, 1))
    keep_reference: bool = _setting(
        LEARNING, False, "store the reference in the concept, to attend to and polish by"
    )

    strength: float = _setting(
        TRANSLATION, 0.7, "how much changes: 0 returns the content, 1 is the most", (0, 1)
    )
    stroke_size: float = _setting(
        TRANSLATION, 1.0, "the breadth of the reference's strokes: 2 is twice as broad", (0.25, 4)
    )
    keep_colors: bool = _setting(TRANSLATION, False, "take the texture without the palette")
    prompt: str = _setting(TRANSLATION, "", "words to follow alongside the concept")
    steps: int = _setting(TRANSLATION, 20, "diffusion steps", (2, 500))
    guidance: float = _setting(TRANSLATION, 7.5, "how hard the concept pulls", (0, 30))
    guidance_from: float = _setting(
        TRANSLATION, 0.0, "share of steps before guidance starts", (0, 1)
    )
    guidance_until: float = _setting(TRANSLATION, 0.7, "share of steps after which it ends", (0, 1))
    self_attention: float = _setting(
        TRANSLATION, 0.9, "share of steps that keep the content's self-attention", (0, 1)
    )
    cross_attention: float = _setting(
        TRANSLATION, 0.2, "share of steps that keep the content's cross-attention", (0, 1)
    )
    content_iterations: int = _setting(
        TRANSLATION, 0, "most pivotal tuning iterations a step; 0 is direct inversion", (0, 1000)
    )
    residuals: bool = _setting(
        TRANSLATION, True, "direct inversion's correction; without it, plain DDIM inversion"
    )
    reuse_passes: float = _setting(
        TRANSLATION, 0.65, "share of steps that invert with the content branch's own pass", (0, 1)
    )
    depth: float = _setting(
        TRANSLATION, 1.0, "share of the noise schedule to invert and redraw", (0.05, 1)
    )
    match_colors: bool = _setting(
        TRANSLATION, False, "give the content the reference's palette first"
    )
    match_parts: bool = _setting(
        TRANSLATION, False, "first give each part of the content what the reference's like part has"
    )
    redraw: str = _setting(
        TRANSLATION,
        "always",
        "when to invert and fuse; with art, a photograph whose parts matched is left as it is",
        choices=("always", "art", "never"),
    )
    inking: bool = _setting(
        TRANSLATION,
        False,
        "after a print or a drawing, keep fields flat, paper bare and lines clean",
    )
    grain: float = _setting(
        TRANSLATION, 0.0, "fresh noise for flat areas, which lets texture grow there", (0, 2)
    )
    hold_edges: bool = _setting(TRANSLATION, False, "hold the result to the content's edges")
    edge_slack: float = _setting(TRANSLATION, 1.0, "how loosely those edges are held", (0, 5))
    reference_attention: float = _setting(
        TRANSLATION, 0.0, "share of steps in which the decoder attends to the reference", (0, 1)
    )
    invert_reference: bool = _setting(
        TRANSLATION, True, "attend to the reference at each step's noise level, not clean"
    )
    content_queries: float = _setting(
        TRANSLATION, 0.75, "the content's share in the queries put to the reference", (0, 1)
    )
    sharpen: float = _setting(TRANSLATION, 1.5, "factor on reference attention's logits", (0, 10))
    patches: float = _setting(
        TRANSLATION, 0.0, "share of fine detail pasted from where reference attention looks", (0, 1)
    )
    polish: int = _setting(
        TRANSLATION, 0, "steps that fit the result's texture to the reference's", (0, 2000)
    )
    spare_faces: float = _setting(
        TRANSLATION, 0.0, "how far bold strokes are kept off faces that look at the camera", (0, 1)
    )

    def __post_init__(self) -> None:
        for name in DECLARED:
            object.__setattr__(self, name, checked(name, getattr(self, name)))

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Settings":
        """The settings that a file carries; one that this version lacks is an error."""
        return cls(**{name: checked(name, value) for name, value in record.items()})

    @property
    def strength_scale(self) -> float:
        """The factor that `strength` puts on every source of change: 1 at its default."""
        return self.strength / Settings.strength

    @property
    def guidance_scale(self) -> float:
        """The paper's w."""
        return self.guidance * self.strength_scale

    @property
    def makes_concept(self) -> bool:
        """One that keeps its reference serves even with its tokens as they start."""
        return bool(self.learn_steps or self.keep_reference)

    @property
    def inverts_directly(self) -> bool:
        return self.residuals and not self.content_iterations

    @property
    def for_inversion(self) -> tuple[object, ...]:
        """All that an inversion of the content takes from these settings."""
        if self.inverts_directly:
            return self.steps, self.depth, "direct", self.reuse_passes
        if self.content_iterations:
            return self.steps, self.depth, "tuned", self.content_iterations, self.guidance_scale
        return self.steps, self.depth, "plain"

    def of(self, *groups: str) -> dict[str, Any]:
        """The values in these groups, by name."""
        return {n: getattr(self, n) for n, f in DECLARED.items() if f.metadata["group"] in groups}


DECLARED: dict[str, Field[Any]] = {f.name: f for f in fields(Settings)}

_KINDS: dict[type, tuple[type, str]] = {
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    bool: (bool, "true or false"),
    str: (str, "text"),
}


def checked(name: str, value: Any) -> Any:
    """`value` in the setting's own type, or an error that says what the setting takes."""
    if name not in DECLARED:
        meant = ["reference"] if name == "style" else get_close_matches(name, DECLARED, 1)
        hint = "".join(f"; did you mean {near}?" for near in meant)
        raise VctError(f"there is no setting {name!r}{hint}")
    kind, about = type(getattr(Settings, name)), DECLARED[name].metadata
    accepted, wanted = _KINDS[kind]
    fits = isinstance(value, accepted) and isinstance(value, bool) == (kind is bool)
    if span := about["span"]:
        fits, wanted = fits and span[0] <= value <= span[1], f"{wanted} from {span[0]} to {span[1]}"
    if choices := about.get("choices"):
        fits, wanted = fits and value in choices, f"one of {', '.join(choices)}"
    if fits and kind is str:
        value = " ".join(value.split())  # one line, as the tokenizer reads it anyway
        fits = len(value) <= LONGEST_TEXT and not re.search("[\0-\x1f\ud800-\udfff]", value)
        wanted = f"plain text of at most {LONGEST_TEXT} characters"
    if not fits:
        raise VctError(f"{name} must be {wanted}, not {value!r:.80}")
    return kind(value)


def bundled_defaults(model: str) -> dict[str, Any]:
    """The values of "mini" or "lite", under "all" or a preset's name."""
    mini = json.loads((BUNDLED / "mini" / "vct.json").read_bytes())["defaults"]
    changes = (
        json.loads((BUNDLED / "lite" / "changes.json").read_bytes()) if model == "lite" else {}
    )
    return {name: mini.get(name, {}) | changes.get(name, {}) for name in mini | changes}


def with_papers_learning(model_defaults: Mapping[str, Any]) -> dict[str, Any]:
    """`fast` learns as `paper` does, unless the model has its own way to learn."""
    papers = {
        n: v for n, v in PRESETS["paper"].items() if DECLARED[n].metadata["group"] == LEARNING
    }
    own = model_defaults["all"] | model_defaults.get("fast", {})
    fast = {} if own.keys() & papers.keys() else papers
    return {**model_defaults, "fast": fast | model_defaults.get("fast", {})}


def resolve(
    model_defaults: Mapping[str, Any], options: Mapping[str, Any], earlier: Settings | None = None
) -> Settings:
    """Options override the model's values for the preset, which override the preset's own.

    `earlier` settings take the place of those two. If the options name another preset, they keep
    only what neither preset has a say in.
    """
    given = {name: checked(name, value) for name, value in options.items()}
    preset = given.get("preset", (earlier or Settings).preset)
    start = Settings(
        **{**PRESETS[preset], **model_defaults["all"], **model_defaults.get(preset, {})}
    )
    if earlier is None:
        return replace(start, **given)
    if earlier.dtype != "float32":  # which half precision is fast depends on the device
        earlier = replace(earlier, dtype="auto")
    changed = (preset, earlier.preset) if preset != earlier.preset else ()
    reset = (name for p in changed for name in (*PRESETS[p], *model_defaults.get(p, ())))
    return replace(earlier, **{name: getattr(start, name) for name in reset} | given)
