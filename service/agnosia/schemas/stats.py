"""The figures behind the console's charts."""

from pydantic import BaseModel, Field


class Separation(BaseModel):
    """How well a score tells known images from unknown ones, at any threshold."""

    auroc: float
    ccr_at_fpr: dict[str, float | None]
    oscr: dict[str, list[float]]


class TradeOff(BaseModel):
    edges: list[float] = Field(description="The edges of the histograms' bins.")
    known: list[float] = Field(description="The share of the known samples in each bin.")
    unknown: list[float]
    separation: Separation | None = Field(description="Null without both kinds of sample.")
    labelled: bool = Field(description="If not, the curve counts every known image as correct.")


class Interval(BaseModel):
    start: int = Field(description="In seconds since 1970.")
    requests_per_second: float
    unknown_share: float | None = Field(description="Null if there was no verdict.")


class Change(BaseModel):
    start: int = Field(description="Of the interval in which the revision first gave a verdict.")
    revision: int


class ClassCount(BaseModel):
    label: str
    known: int
    unknown: int = Field(description="Rejected images that were closest to this class.")
    former: bool = Field(False, description="Only a model from before a reload had this class.")


class Recent(BaseModel):
    """The latest verdicts of the present model and threshold."""

    verdicts: int
    unknown_share: float | None
    beyond_chance: bool = Field(description="Known images alone would not give so many unknowns.")


class Stats(BaseModel):
    intervals: list[Interval]
    changes: list[Change] = Field(description="Of the model or threshold, within the intervals.")
    revision: int = Field(description="The active one. Another model version has other revisions.")
    recent: Recent
    verdicts: int = Field(description="Since the server started.")
    unknown_share: float | None
    expected_unknown_share: float | None = Field(
        description="If all images are known. Null without known samples, or if set by hand."
    )
    expected_at_most: bool = Field(description="Whether that is a bound, and not an estimate.")
    classes: list[ClassCount]
