"""What every recipe is given, and what it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agnosia.calibration.thresholds import samples_needed
from agnosia.errors import AgnosiaError, DataError
from agnosia.schemas.arrays import Floats, Indexes, Mask
from agnosia.schemas.calibration import DEFAULT_FALSE_REJECT, Basis
from agnosia.schemas.choices import Device, Method, Precision
from agnosia.schemas.input_rule import InputRule
from agnosia.system.progress import Reporter
from agnosia_training.data.corpus import Corpus
from agnosia_training.export.agreement import ScoredGraph
from agnosia_training.methods.head.suspects import Suspect

# The names of the sets of unknown images that training can score.
LEFT_OUT_CLASSES = "Classes held out in turn"
HELD_BACKGROUND = "Held-out background"


@dataclass(frozen=True)
class Job:
    method: Method
    seed: int
    device: Device
    quantised: Sequence[Precision]  # The graphs to try beside fp32.
    reporter: Reporter


@dataclass(frozen=True)
class Trained:
    """Each graph has scores for the same images."""

    fp32: ScoredGraph
    quantised: Mapping[Precision, ScoredGraph | AgnosiaError]
    rule: InputRule
    backbone: str
    backbone_licence: str | None
    corpus: Corpus
    seen: Mask  # The corpus's images that the graph was trained on.
    basis: Basis
    rows: Indexes  # The corpus's images that each graph's `known` holds.
    duplicate_distance: float
    suspects: Sequence[Suspect] = ()
    heat: Mapping[str, Floats] = field(default_factory=dict)  # Cross-fitted, by sample's name.
    checkpoints: Sequence[Path] = ()  # To delete once the bundle is saved.


def nothing_to_hold_out() -> DataError:
    return DataError(
        "No class has two different images, so nothing can be held out to set a threshold. "
        f"Add images: {samples_needed(DEFAULT_FALSE_REJECT)} in all support the default promise."
    )
