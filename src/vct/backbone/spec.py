"""A model, and what can be known of it without loading its weights."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import xxhash
from tokenizers import Tokenizer
from torch import Tensor

from vct.backbone.downloads import find_features
from vct.backbone.features import PROBES
from vct.backbone.loras import lora_files
from vct.backbone.text import Speller
from vct.backbone.unet import unknown_options
from vct.backbone.weights import files_of, read_weights
from vct.errors import VctError, explained
from vct.files import BUNDLED, PathLike
from vct.imaging.reading import Picture
from vct.imaging.tensors import SHORTEST_SIDE, working_size
from vct.recipe import ModelIdentity
from vct.settings import PRESETS, checked

INDEX, OWN_DEFAULTS, SCHEDULE = "model_index.json", "vct.json", "scheduler/scheduler_config.json"
WEIGHT_ENDINGS = [  # best first
    ending.format(kind)
    for kind in ("safetensors", "bin")
    for ending in (
        ".fp16.{}",
        ".{}.index.fp16.json",
        ".{}.fp16.index.json",
        ".{}",
        ".{}.index.json",
    )
]
WEIGHT_STEMS = ("diffusion_pytorch_model", "model", "pytorch_model")
FAMILIES = {768: "sd1", 1024: "sd2", 768 + 1280: "sdxl"}  # by the width of a token
KINDS = "vct runs Stable Diffusion 1.x, 2.x and XL"


def best_weights(part: str, files: Collection[str]) -> str | None:
    """Of a model's files, the one to load this part from."""
    names = (f"{part}/{stem}{ending}" for ending in WEIGHT_ENDINGS for stem in WEIGHT_STEMS)
    return next((name for name in names if name in files), None)


@dataclass(frozen=True)
class ModelSpec:
    name: str
    folder: Path  # in diffusers' layout
    checkpoint: Path | None = None  # one file that holds the weights in the folder's stead
    changes: tuple[tuple[str, Any], ...] = ()  # to the folder's noise schedule
    loras: tuple[tuple[Path, float], ...] = ()
    checks_safety: bool = False  # if the model has a checker
    own_defaults: dict[str, Any] | None = None  # in place of the folder's
    features: PathLike | None = None  # a folder in place of the hub's DINOv2

    def has(self, file: str) -> bool:
        return (self.folder / file).is_file()

    def config(self, file: str) -> dict[str, Any]:
        with explained(f"cannot read {self.folder / file}", OSError, ValueError):
            if not isinstance(values := json.loads((self.folder / file).read_bytes()), dict):
                raise ValueError("it is not a JSON object")
            return values

    def class_name(self, part: str) -> str | None:
        return self.config(INDEX).get(part, [None, None])[1]

    @cached_property
    def encoders(self) -> list[str]:
        return [part for part in ("text_encoder", "text_encoder_2") if self.class_name(part)]

    @cached_property
    def networks(self) -> list[str]:
        """The parts whose weights are needed."""
        parts = ["unet", "vae", *self.encoders]
        if self.checks_safety and self.class_name("safety_checker"):
            parts.append("safety_checker")
        return parts

    def weights(self, part: str) -> Path:
        if self.checkpoint:
            return self.checkpoint
        name = best_weights(part, [f"{part}/{f.name}" for f in (self.folder / part).glob("*")])
        if name is None:
            raise VctError(f"the model {self.name} has no weights in {self.folder / part}")
        return self.folder / name

    def tensors(self, part: str) -> Mapping[str, Tensor]:
        return read_weights(self.weights(part))

    def speller(self, part: str) -> Speller:
        with explained(f"cannot load {self.folder / part}", Exception):
            if self.folder.is_relative_to(BUNDLED):  # whose form we know, so that it starts quickly
                ours = Tokenizer.from_file(str(self.folder / part / "tokenizer.json"))
                names = self.config(f"{part}/tokenizer_config.json")
                ids = (ours.get_vocab()[names[f"{x}_token"]] for x in ("bos", "eos", "pad"))
                return Speller(ours, *ids)
            from transformers import CLIPTokenizer  # slow to import

            theirs = CLIPTokenizer.from_pretrained(self.folder / part)
            if len(theirs) < 256:  # without its files, the library makes up an empty one
                raise ValueError("it has no vocabulary")
            return Speller.of(theirs)

    def digest_weights(self, state: xxhash.xxh3_128) -> None:
        for path in dict.fromkeys(map(self.weights, ("unet", "vae", *self.encoders))):
            for file in files_of(path):
                _digest_file(file, state)

    @property
    def files(self) -> list[Path]:
        """All that loading may read."""
        parts = [file for part in self.config(INDEX) for file in (self.folder / part).glob("*")]
        single = [self.checkpoint, self.checkpoint.with_suffix(".yaml")] if self.checkpoint else []
        added = [file for path, _ in self.loras for file in lora_files(path)]
        added += [self.features_file] if self.features else []
        return [self.folder / INDEX, self.folder / OWN_DEFAULTS, *parts, *single, *added]

    def check_kind(self) -> None:
        """Refuse a model that the method cannot run on."""
        if not self.has(INDEX):
            raise VctError(f"{self.folder} is not a diffusers model: it has no {INDEX}")
        kind = self.config(INDEX).get("_class_name", "model of an unknown kind")
        if (
            self.class_name("unet") != "UNet2DConditionModel"
            or self.class_name("text_encoder") != "CLIPTextModel"
            or self.class_name("text_encoder_2") not in (None, "CLIPTextModelWithProjection")
            or self.class_name("vae") not in ("AutoencoderKL", "PatchCodec")
        ):
            raise VctError(f"{self.name} is a {kind}; {KINDS}")
        unet = self.config("unet/config.json")
        if unet.get("in_channels") != unet.get("out_channels"):
            raise VctError(f"{self.name} is an inpainting or editing model; use its base model")
        if unknown := unknown_options(unet):
            raise VctError(f"{self.name} is a {kind} whose UNet has another {unknown[0]}; {KINDS}")
        if "sigma_data" in self.schedule:
            raise VctError(f"{self.name} has an EDM noise schedule; {KINDS}")
        if self.schedule.get("prediction_type", "epsilon") not in ("epsilon", "v_prediction"):
            raise VctError(f"{self.name} predicts neither epsilon nor v; {KINDS}")

    @cached_property
    def schedule(self) -> dict[str, Any]:
        return self.config(SCHEDULE) | dict(self.changes)

    @cached_property
    def scale(self) -> int:
        """Pixels to a latent position, along a side."""
        vae = self.config("vae/config.json")
        return vae.get("patch_size") or 2 ** (len(vae["block_out_channels"]) - 1)

    @cached_property
    def resolution(self) -> int:
        """The side of the square that the model was trained on."""
        return self.config("unet/config.json")["sample_size"] * self.scale

    def reference_side(self, size: int) -> int:
        """References are never tiled: a larger result has more strokes, not larger ones."""
        return min(size, self.resolution)

    def reference_size(self, reference: Picture, size: int, stroke: float = 1) -> tuple[int, int]:
        """Finer strokes come from a smaller reference, and broader ones from a smaller canvas."""
        side = max(round(min(stroke, 1) * self.reference_side(size)), SHORTEST_SIDE)
        return working_size(reference.rgb.size, side, self.scale)

    @cached_property
    def token_widths(self) -> tuple[int, ...]:
        return tuple(self.config(f"{part}/config.json")["hidden_size"] for part in self.encoders)

    @cached_property
    def most_tokens(self) -> int:
        return self.config("text_encoder/config.json")["max_position_embeddings"] - 2

    @cached_property
    def empty_is_zero(self) -> bool:
        """Whether the model's own pipeline takes zeros for an absent prompt."""
        return len(self.encoders) > 1 and self.config(INDEX).get(
            "force_zeros_for_empty_prompt", True
        )

    @property
    def knows_words(self) -> bool:
        return self._own.get("knows_words", True)

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The model's own settings, under "all" or a preset's name."""
        own, implied = self.own_defaults or self._own.get("defaults", {}), {"size": self.resolution}
        if self.empty_is_zero:  # the content's cross-attention is then uniform: nothing to keep
            implied["cross_attention"] = 0
        return own | {"all": implied | own.get("all", {})}

    @cached_property
    def identity(self) -> ModelIdentity:
        shares = [share for _, share in self.loras]
        state = xxhash.xxh3_128(json.dumps([self.schedule, shares], sort_keys=True).encode())
        self.digest_weights(state)
        for lora, _ in self.loras:
            weights, *options = lora_files(lora)
            _digest_file(weights, state)
            state.update(b"".join(file.read_bytes() for file in options))
        width = sum(self.token_widths)
        family = self._own.get("family") or FAMILIES.get(width, f"clip-{width}")
        name = " + ".join([self.name, *(lora.stem for lora, _ in self.loras)])
        return ModelIdentity(name, family, state.hexdigest())

    @cached_property
    def features_file(self) -> Path:
        return find_features(self.features)

    @cached_property
    def features_digest(self) -> str:
        """Of DINOv2 and the probes that read it."""
        state = xxhash.xxh3_128()
        for file in (self.features_file, PROBES):
            _digest_file(file, state)
        return state.hexdigest()

    @cached_property
    def _own(self) -> dict[str, Any]:
        own = self.config(OWN_DEFAULTS) if self.has(OWN_DEFAULTS) else {}
        try:
            _check_own(own)
        except VctError as error:
            raise VctError(f"cannot use {self.folder / OWN_DEFAULTS}: {error}") from None
        return own


def _check_own(own: dict[str, Any]) -> None:
    kinds = {"family": str, "knows_words": bool, "defaults": dict}
    for name, value in own.items():
        if name in kinds and not isinstance(value, kinds[name]):
            raise VctError(f"its {name} cannot be {value!r:.80}")
    for preset, values in own.get("defaults", {}).items():
        if preset not in ("all", *PRESETS) or not isinstance(values, dict):
            raise VctError(
                f"its defaults hold settings under all, {', '.join(PRESETS)}; see {preset}"
            )
        for name, value in values.items():
            checked(name, value)


def _digest_file(path: Path, state: xxhash.xxh3_128) -> None:
    with explained(f"cannot read {path}", OSError), path.open("rb") as file:
        hashlib.file_digest(file, lambda: state)
