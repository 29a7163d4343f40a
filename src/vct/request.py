"""What a call asks for, read and checked before any long work."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

from PIL import Image

from vct.backbone.critic import critic_digest
from vct.backbone.spec import ModelSpec
from vct.concept import Concept
from vct.effects import NO_STYLE, without_effect
from vct.errors import VctError
from vct.files import PathLike
from vct.imaging.masks import listed
from vct.imaging.reading import Picture
from vct.paper.control import OwnRule
from vct.recipe import Recipe
from vct.settings import DECLARED, GENERAL, LEARNING, Settings

READ_THE_REFERENCE = "learn_steps", "reference_attention", "match_colors", "match_parts", "polish"
NEED_ITS_PICTURE = "reference_attention", "match_parts", "inking", "polish"
HEART_OF_PRESET = {"instant": "reference_attention", "photo": "match_colors"}
ConceptSource = Concept | PathLike
Concepts = (
    ConceptSource | Sequence[ConceptSource | tuple[ConceptSource, float]] | Mapping[Any, float]
)


@dataclass(frozen=True)
class Request:
    spec: ModelSpec
    content: Picture
    mask: Image.Image | None
    references: list[Picture]
    concepts: list[tuple[Concept, float]]
    settings: Settings
    given: tuple[str, ...] = ()  # the settings that the user chose
    attention: OwnRule | None = None

    @property
    def learns(self) -> bool:
        """Whether a concept is made from the references."""
        return bool(self.settings.makes_concept and self.settings.strength and not self.concepts)

    @property
    def trains(self) -> bool:
        """Whether making it takes optimiser steps."""
        return self.learns and self.settings.learn_steps > 0

    @property
    def notes(self) -> list[str]:
        """What the user may expect of this request in vain."""
        if not self.settings.strength:
            return []
        is_bare = all(c.palette is None and not c.references for c, _ in self.concepts)
        no_style = self.spec.identity.is_mini and is_bare and not self.references
        return (
            without_effect(self.settings, self.given, DECLARED, self.trains) + [NO_STYLE] * no_style
        )

    @cached_property
    def recipe(self) -> Recipe:
        inputs = {"content": self.content.digest}
        if self.mask:
            inputs["mask"] = Picture(self.mask).digest
        inputs |= concept_inputs(self.concepts)
        if not self.references and len(self.concepts) == 1 and self.concepts[0][0].recipe:
            inputs |= self.concepts[0][0].recipe.inputs
        inputs |= numbered("reference", [picture.digest for picture in self.references])
        if self.attention:
            inputs["attention"] = getattr(self.attention, "__name__", type(self.attention).__name__)
        networks = (
            {"critic": critic_digest()} if self.settings.polish or self.settings.inking else {}
        )
        if self.settings.match_parts:
            networks["features"] = self.spec.features_digest
        return Recipe(self.spec.identity, inputs, asdict(self.settings), networks)


def concept_recipe(spec: ModelSpec, references: Sequence[Picture], settings: Settings) -> Recipe:
    """The recipe that learning would give its concept, found without the work."""
    if not references:
        raise VctError("give a reference picture")
    if not settings.makes_concept:
        raise VctError("there is nothing to learn with learn_steps 0, as in the instant preset")
    check_length(settings.tokens, "", spec)
    values = settings.of(GENERAL, LEARNING) | {"size": spec.reference_side(settings.size)}
    del values["preset"]
    return Recipe(spec.identity, numbered("reference", [r.digest for r in references]), values)


def fitted_settings(
    spec: ModelSpec,
    references: Sequence[Picture],
    concepts: Sequence[tuple[Concept, float]],
    settings: Settings,
    options: Mapping[str, Any],
) -> Settings:
    """The settings as these inputs allow them, once all is known to suit the model."""
    if concepts:
        for concept, _ in concepts:
            check_fit(concept, spec)
        settings = settings_for([c for c, _ in concepts], bool(references), settings, options)
    elif not references:
        raise VctError("give a reference picture or a concept")
    elif not any(getattr(settings, name) for name in READ_THE_REFERENCE):
        raise VctError("with learn_steps 0, nothing uses the reference; try --preset instant")
    check_length(settings.tokens if settings.makes_concept else 0, settings.prompt, spec)
    return settings


def read_concepts(concept: Concepts | None) -> list[tuple[Concept, float]]:
    """Each concept with its share; a weight of 0 leaves it out."""
    pairs = weighted(concept, "concepts")
    total = sum(weight for _, weight in pairs)
    if pairs and (total == 0 or any(weight < 0 for _, weight in pairs)):
        raise VctError("a concept's weight is 0 or more, and one of them is above 0")
    loaded = [(c if isinstance(c, Concept) else Concept.load(c), weight) for c, weight in pairs]
    return [(concept, weight / total) for concept, weight in loaded if weight]


def weighted(given: Any, what: str) -> list[tuple[Any, float]]:
    """One thing, a list of things or of (thing, weight), or a mapping from things to weights."""
    items = listed(list(given.items()) if isinstance(given, Mapping) else given, what)
    if len(items) == 2 and isinstance(items[1], Real):
        items = [tuple(items)]
    pairs = [item if isinstance(item, tuple) else (item, 1.0) for item in items]
    if not all(isinstance(weight, Real) and math.isfinite(weight) for _, weight in pairs):
        raise VctError(f"the weights of {what} must be finite numbers")
    return [(thing, float(weight)) for thing, weight in pairs]


def numbered(role: str, digests: Sequence[str]) -> dict[str, str]:
    """A recipe's inputs: "reference", "reference 2" and so on."""
    return {f"{role} {k}" if k > 1 else role: digest for k, digest in enumerate(digests, 1)}


def concept_inputs(concepts: Sequence[tuple[Concept, float]]) -> dict[str, str]:
    return numbered("concept", [f"{concept.digest} x {share:g}" for concept, share in concepts])


def check_fit(concept: Concept, spec: ModelSpec) -> None:
    ours, width = spec.identity, sum(spec.token_widths)
    if concept.recipe and (theirs := concept.recipe.model).family != ours.family:
        raise VctError(
            f"the concept was learned on {theirs.name} (family {theirs.family}) "
            f"and does not work on {ours.name} (family {ours.family})"
        )
    if concept.vectors.size(1) != width:
        raise VctError(
            f"the concept is for another family of models: its vectors have "
            f"{concept.vectors.size(1)} numbers, and those of {ours.name} have {width}"
        )


def check_length(tokens: int, prompt: str, spec: ModelSpec) -> None:
    if prompt and not spec.knows_words:
        raise VctError(f"{spec.name} knows no words, so it cannot follow a prompt")
    tokens += len(spec.speller("tokenizer").spell(prompt)) if prompt else 0
    if tokens > spec.most_tokens:
        counted = "the concept and the prompt have" if prompt else "the concept has"
        raise VctError(f"{spec.name} reads at most {spec.most_tokens} tokens; {counted} {tokens}")


def settings_for(
    concepts: Sequence[Concept], has_reference: bool, settings: Settings, options: Mapping[str, Any]
) -> Settings:
    """Defaults that finished concepts rule out give way. Options that they rule out are errors."""
    longest = max(concepts, key=lambda concept: len(concept.vectors))
    learned = {"tokens": len(longest.vectors)} | (longest.recipe.settings if longest.recipe else {})
    fixed = {name: learned.get(name, getattr(Settings, name)) for name in settings.of(LEARNING)}
    for name, value in fixed.items():
        if options.get(name, value) != value:
            raise VctError(f"{name} is a setting for learning, and the concept is already learned")
    if has_reference and not (
        settings.reference_attention or settings.polish or settings.match_parts
    ):
        raise VctError(
            "a reference beside a concept needs --preset instant, --reference-attention or --polish"
        )
    held = {"match_colors": any(concept.palette is not None for concept in concepts)}
    held |= dict.fromkeys(NEED_ITS_PICTURE, any(concept.references for concept in concepts))
    for name in (name for name in held if not (held[name] or has_reference)):
        if options.get(name) or name == HEART_OF_PRESET.get(settings.preset):
            raise VctError(f"{name} needs the reference, which the concept does not hold")
        fixed[name] = type(getattr(settings, name))()
    return replace(settings, **fixed)
