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


class Group(BaseModel):
    images: list[KeptImage]


class LabelledGroup(Group):
    label: str | None = Field(description="Null for background.")


class Review(BaseModel):
    keep: int
    groups: list[Group] = Field(description="Undecided images by likeness, the largest first.")
    labelled: list[LabelledGroup]


class Selection(BaseModel):
    model_config = ConfigDict(extra="forbid")

    images: list[Annotated[int, Field(ge=1, le=LARGEST_ID)]] = Field(max_length=30_000)


class Labelling(Selection):
    """With neither `label` nor `background`, the images become undecided again."""

    label: str | None = Field(None, max_length=255, description="A known class or a new one.")
    background: bool = False

    @model_validator(mode="after")
    def _at_most_one(self) -> Self:
        if self.background and self.label is not None:
            raise ValueError("give label or background, not both")
        return self


class Changed(BaseModel):
    images: int = Field(description="How many were still in the queue.")
