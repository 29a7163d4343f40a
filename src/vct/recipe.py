"""What a picture or a concept was made from: the versioned record that both carry."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from vct.errors import VctError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class ModelIdentity:
    name: str = field(compare=False)  # for people; never a local path
    family: str  # models of one family share concepts
    fingerprint: str  # of the weights


@dataclass(frozen=True)
class Recipe:
    """Equal recipes give the same output."""

    model: ModelIdentity
    inputs: dict[str, str]  # digests, by role: "content", "reference", "concept"
    settings: dict[str, Any]

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def from_json(cls, text: str) -> "Recipe":
        record = json.loads(text)
        if record["format"] != FORMAT_VERSION:
            raise VctError(f"it has format {record['format']}, which needs a newer vct")
        return cls(
            ModelIdentity(**record["model"]), dict(record["inputs"]), dict(record["settings"])
        )
