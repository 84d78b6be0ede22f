"""What every recipe returns."""

from collections.abc import Callable
from dataclasses import dataclass

from agnosia.calibration.predictions import Scored
from agnosia.calibration.thresholds import samples_needed
from agnosia.errors import DataError
from agnosia.schemas.arrays import Indexes, Mask
from agnosia.schemas.calibration import DEFAULT_FALSE_REJECT, Basis
from agnosia.schemas.choices import Precision
from agnosia.schemas.input_rule import InputRule
from agnosia_training.data.corpus import Corpus

LOOK_ALIKES = "Classes held out in turn"
HELD_BACKGROUND = "Held-out background"


@dataclass(frozen=True)
class Variant:
    """A graph, and its scores on images that took no part in giving them."""

    graph: bytes
    known: Scored
    unknown: dict[str, Scored]


@dataclass(frozen=True)
class Trained:
    fp32: Variant
    reduce: Callable[[Precision], Variant]  # Scores the same images.
    rule: InputRule
    backbone: str
    corpus: Corpus
    seen: Mask  # The corpus's images that the graph was trained on.
    basis: Basis
    rows: Indexes  # The corpus's images that `known` holds.
    duplicate_distance: float


def nothing_to_hold_out() -> DataError:
    return DataError(
        "No class has two different images, so nothing can be held out to set a threshold. "
        f"Add images: {samples_needed(DEFAULT_FALSE_REJECT)} in all support the default promise."
    )
