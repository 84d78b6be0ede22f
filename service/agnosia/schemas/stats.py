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


class ClassCount(BaseModel):
    label: str
    known: int
    unknown: int = Field(description="Rejected images that were closest to this class.")


class Stats(BaseModel):
    intervals: list[Interval]
    verdicts: int
    unknown_share: float | None
    expected_unknown_share: float = Field(description="At most this, if all images are known.")
    classes: list[ClassCount]
