"""What every recipe returns."""

from dataclasses import dataclass, field

from agnosia.arrays import Indexes, Mask
from agnosia.calibration import DEFAULT_FALSE_REJECT, Basis, samples_needed
from agnosia.errors import DataError
from agnosia.images import InputRule
from agnosia.scoring import Scored
from agnosia_training.data.corpus import Corpus

LOOK_ALIKES = "Classes held out in turn"
HELD_BACKGROUND = "Held-out background"


@dataclass(frozen=True)
class Trained:
    graph: bytes
    rule: InputRule
    backbone: str
    corpus: Corpus
    seen: Mask  # The corpus's images that the graph was trained on.
    basis: Basis
    rows: Indexes  # The corpus's images that `known` holds.
    known: Scored
    duplicate_distance: float
    unknown: dict[str, Scored] = field(default_factory=dict)


def nothing_to_hold_out() -> DataError:
    return DataError(
        "No class has two different images, so nothing can be held out to set a threshold. "
        f"Add images: {samples_needed(DEFAULT_FALSE_REJECT)} in all support the default promise."
    )
