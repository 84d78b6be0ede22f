"""New samples of one kind, known or unknown, keep the stored scores of the other."""

from collections.abc import Sized
from typing import Literal

from agnosia.errors import CalibrationError
from agnosia.schemas.calibration import ScoresByGraph
from agnosia.schemas.left_out import LeftOut, listing

Kind = Literal["known", "unknown"]

_FIELDS_OF: dict[Kind, tuple[str, ...]] = {
    "known": ("known", "correct", "basis"),
    "unknown": ("unknown", "trained_background"),
}


def missing_kind(known: Sized | None, unknown: Sized | None) -> Kind | None:
    """Tell which kind of sample was not given."""
    return "known" if not known else "unknown" if not unknown else None


def complete_from_stored(
    new: ScoresByGraph, stored: ScoresByGraph, kept: Kind | None, left_out: LeftOut
) -> tuple[ScoresByGraph, Kind | None]:
    """Add the stored scores of the `kept` kind, and return that kind if there were any.

    A graph that has no stored scores to add is dropped, as its threshold would rest on less.
    """
    needed = "unknown" if kept == "known" else "known"
    if not len(getattr(new["fp32"], needed)):
        notes = listing(left_out.notes())
        raise CalibrationError(f"None of the {needed} samples can be used.{notes}")
    if kept is None or not len(getattr(stored["fp32"], kept)):
        return new, None
    return {
        precision: scores.model_copy(
            update={field: getattr(stored[precision], field) for field in _FIELDS_OF[kept]}
        )
        for precision, scores in new.items()
        if precision in stored
    }, kept
