"""What a picture or a concept was made from: the versioned record that both carry."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from typing import Any

from vct.errors import VctError

FORMAT_VERSION = 1
# Raise it with any release in which the same model, inputs and settings give another output.
REVISION = 2


@dataclass(frozen=True)
class ModelIdentity:
    name: str = field(compare=False)  # for people; never a local path
    family: str  # models of one family share concepts
    fingerprint: str  # of the weights

    @property
    def is_mini(self) -> bool:
        return self.family.startswith("mini-")


@dataclass(frozen=True)
class Recipe:
    """Equal recipes give the same output."""

    model: ModelIdentity
    inputs: dict[str, str]  # digests, by role: "content", "reference", "concept"
    settings: dict[str, Any]
    networks: dict[str, str] = field(default_factory=dict)  # digests of others used: "critic"
    revision: int = REVISION  # of the algorithm

    def supersedes(self, other: "Recipe", given: Collection[str]) -> bool:
        """Whether `other` asked an earlier revision for this work.

        Defaults change between revisions, so only the settings that were `given` have to agree.
        """
        return (
            other.revision < self.revision
            and (other.model, other.inputs) == (self.model, self.inputs)
            and all(other.settings.get(name) == self.settings.get(name) for name in given)
        )

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def from_json(cls, text: str) -> "Recipe":
        record = json.loads(text)
        if record["format"] != FORMAT_VERSION:
            raise VctError(f"it has format {record['format']}, which needs a newer vct")
        return cls(
            ModelIdentity(**record["model"]),
            dict(record["inputs"]),
            dict(record["settings"]),
            dict(record.get("networks", {})),
            int(record.get("revision", 1)),
        )
