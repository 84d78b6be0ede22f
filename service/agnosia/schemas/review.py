"""The review queue's requests and answers."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

LARGEST_ID = 2**31 - 1


class KeptImage(BaseModel):
    id: int
    created_at: datetime
    unknown: bool
    closest: str
    score: float
    threshold: float
    exported: bool = Field(False, description="Whether an export has held it, as it is labelled.")


class Group(BaseModel):
    images: list[KeptImage]


class LabelledGroup(Group):
    label: str | None = Field(description="Null for background.")


class Review(BaseModel):
    keep: int
    groups: list[Group] = Field(description="Undecided images by likeness, the largest first.")
    labelled: list[LabelledGroup]
    regrouping: int = Field(
        0, description="Images of earlier models that are still grouped apart. Ask again."
    )


class Decision(BaseModel):
    """A class, background, or with neither, undecided."""

    model_config = ConfigDict(extra="forbid")

    label: str | None = Field(None, max_length=255, description="A known class or a new one.")
    background: bool = False

    @property
    def decided(self) -> bool:
        return self.background or self.label is not None

    @model_validator(mode="after")
    def _at_most_one(self) -> Self:
        if self.background and self.label is not None:
            raise ValueError("give label or background, not both")
        return self


class Images(BaseModel):
    model_config = ConfigDict(extra="forbid")

    images: list[Annotated[int, Field(ge=1, le=LARGEST_ID)]] = Field(max_length=30_000)


class Selection(Images):
    expect: Decision | None = Field(
        None, description="Change nothing, and answer 409, if an image is now labelled otherwise."
    )


class Labelling(Selection, Decision):
    """With neither `label` nor `background`, the images become undecided again."""


class Changed(BaseModel):
    images: int = Field(description="How many were still in the queue.")


class Labelled(Changed):
    spelled: str | None = Field(None, description="The label, if it was not stored as given.")


class ExportList(BaseModel):
    """The file at an export's root. It lets training tell which earlier exports are outdated."""

    exported_at: float = Field(description="In seconds since 1970.")
    folders: dict[str, str] = Field(description="Each labelled image's folder, by its digest.")
