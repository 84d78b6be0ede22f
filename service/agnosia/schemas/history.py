"""Revisions of a model's threshold, and the sample sets that they rest on."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from agnosia.schemas.calibration import Calibration, Calibrations, ErrorRates, ScoresByGraph
from agnosia.schemas.choices import Precision
from agnosia.schemas.left_out import LeftOut


class RevisionEntry(BaseModel):
    id: int
    active: bool
    model_version: str
    created_at: datetime
    source: Literal["bundle", "admin"]
    sample_set: int
    carried_from: int | None = Field(
        None, description="The earlier model version's revision whose target this one took over."
    )


class Revision(RevisionEntry, Calibration):
    """A revision, with the threshold of the graph that this server runs it on."""

    precision: Precision


class StoredRevision(RevisionEntry):
    """A revision, with a threshold for fp32 and for each other graph that scored its samples."""

    calibrations: Calibrations

    def at(self, precision: Precision) -> Revision:
        precision = precision if precision in self.calibrations else "fp32"
        entry = self.model_dump(exclude={"calibrations"})
        return Revision(**entry, **dict(self.calibrations[precision]), precision=precision)


class SampleSet(BaseModel):
    """The scoring of uploaded samples: its progress, then its outcome."""

    id: int = 0
    model_version: str
    status: Literal["running", "done", "failed"] = "running"
    total: int
    scored: int = 0
    known_samples: int = 0
    unknown_samples: int = 0
    left_out: LeftOut = LeftOut()
    kept: Literal["known", "unknown"] | None = Field(
        None, description="The kind that was not uploaded, and keeps the earlier set's scores."
    )
    error: str | None = None

    def finished(
        self, scores: ScoresByGraph, left_out: LeftOut, kept: str | None = None
    ) -> SampleSet:
        known, unknown = scores["fp32"].known, scores["fp32"].unknown
        counts = {"known_samples": len(known), "unknown_samples": len(unknown)}
        outcome = {"status": "done", "scored": self.total, "left_out": left_out, "kept": kept}
        return self.model_copy(update=counts | outcome)

    def failed(self, error: str) -> SampleSet:
        return self.model_copy(update={"status": "failed", "error": error})


class Recalibration(Calibration):
    """The new revision. After a dry run, `id` is null and `active` is false."""

    id: int | None = None
    active: bool = False
    model_version: str
    precision: Precision
    created_at: datetime | None = None
    sample_set: int | None
    left_out: LeftOut
    correct_and_accepted: float | None = Field(
        None, description="Of the known samples. Those without a class count as correct."
    )
    before: ErrorRates = Field(description="The previous threshold, on the same samples.")
