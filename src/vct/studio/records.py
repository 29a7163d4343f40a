"""What the HTTP API takes and gives. A finished `Job` is also what the history stores."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Id = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
Name = Annotated[str, Field(max_length=255)]
Values = dict[str, bool | int | float | str]
Status = Literal["queued", "running", "done", "failed", "cancelled"]


class Asked(BaseModel):
    """A misspelt field is an error."""

    model_config = ConfigDict(extra="forbid")


class Input(Asked):
    """An uploaded picture."""

    id: Id
    name: Name = Field("picture", description="a label, which downloads are named after")
    mask: Id | None = Field(None, description="another upload, whose white area is chosen")

    @property
    def uploads(self) -> list[str]:
        return [self.id, self.mask] if self.mask else [self.id]


class SavedConcept(Asked):
    id: Name
    name: Name = "concept"


class Source(Asked):
    """A reference or a concept, and the model and settings to use it with."""

    model: Name | None = Field(None, description="default: the one that the studio started with")
    reference: Input | None = None
    concept: SavedConcept | None = None
    settings: Values = Field({}, description="those that differ from the preset's")


class Order(Source):
    content: Input


class Saving(Source):
    name: Name


class Job(BaseModel):
    format: Literal[1] = 1
    id: Id
    order: Order
    settings: Values = Field(description="the order's, with every default filled in")
    created: float = Field(description="in seconds since 1970")
    status: Status = "queued"
    error: str = ""
    notes: list[str] = []
    seconds: float = 0
    size: tuple[int, int] = Field(default=(0, 0), description="the result's width and height")
    starred: bool = False


class Star(Asked):
    starred: bool


class Label(Asked):
    name: Name


class Point(Asked):
    """As shares of the width and the height, from the top left."""

    x: float = Field(ge=0, le=1)
    y: float = Field(ge=0, le=1)


class Upload(BaseModel):
    id: Id
    width: int
    height: int


class Running(BaseModel):
    id: str
    stage: str = "starting"
    done: int = 0
    total: int = 1
    sketches: int = Field(default=0, description="how many it has drawn of its result")


class Activity(BaseModel):
    stamp: str = Field(description="changes with anything here")
    lists: str = Field(description="changes with the jobs or the shelf")
    running: Running | None


class ShelfEntry(BaseModel):
    id: str
    name: str
    family: str | None = Field(description="of the models that it works on, if it says")
    holds_reference: bool
    exports: list[str] = Field(description="its files for diffusers, A1111 and ComfyUI")


class Setting(BaseModel):
    name: str
    group: str
    help: str
    kind: Literal["bool", "int", "float", "str"]
    span: tuple[float, float] | None
    choices: list[str] | None = None


class ModelFacts(BaseModel):
    name: str
    family: str
    knows_words: bool
    presets: dict[str, Values] = Field(description="every setting's default")


class About(BaseModel):
    models: list[str] = Field(description="the first is the default")
    settings: list[Setting]
    has_password: bool


class Problem(BaseModel):
    detail: str
