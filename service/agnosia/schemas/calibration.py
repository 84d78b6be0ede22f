"""What a threshold should achieve, the scores that it rests on, and what it promises."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from agnosia.schemas.arrays import StoredFloats, StoredMask
from agnosia.schemas.choices import Precision

Basis = Literal["held-out", "cross-fitted"]
Rate = Annotated[float, Field(ge=1e-9, lt=1)]
Confidence = Annotated[float, Field(ge=0.5, le=0.999999)]
DEFAULT_FALSE_REJECT = 0.05
DEFAULT_CONFIDENCE = 0.95


class Target(BaseModel):
    """What a threshold should achieve: exactly one of the first three fields."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    max_false_reject: Rate | None = None
    max_false_accept: Rate | None = None
    threshold: Annotated[float, Field(ge=0, le=1e30)] | None = None
    confidence: Confidence | None = None

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if [self.max_false_reject, self.max_false_accept, self.threshold].count(None) != 2:
            raise ValueError("give exactly one of max_false_reject, max_false_accept and threshold")
        return self


class SampleScores(BaseModel):
    """One graph's scores on distinct images that it was not trained on."""

    basis: Basis = "held-out"
    trained_background: bool = False
    known: StoredFloats
    unknown: StoredFloats
    correct: StoredMask | None = None  # Of the known images, if they came with their classes.


class ErrorRates(BaseModel):
    """What a threshold does to a set of samples."""

    model_config = ConfigDict(allow_inf_nan=False)

    threshold: float
    false_reject_rate: float | None
    false_accept_rate: float | None


class Calibration(ErrorRates):
    """A threshold, the error rates measured on its samples, and its promise."""

    promise: str
    basis: Basis | Literal["manual"]
    max_false_reject: float | None
    max_false_accept: float | None
    confidence: float | None
    known_samples: int
    unknown_samples: int


ScoresByGraph = dict[Precision, SampleScores]
Calibrations = dict[Precision, Calibration]
