"""The steps shared by recipes that train a whole network, and so must hold images out."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from agnosia.calibration.predictions import Scored
from agnosia.calibration.thresholds import samples_needed
from agnosia.errors import CalibrationError
from agnosia.imaging.decoding import Pixels
from agnosia.model.engine import Engine
from agnosia.model.precision import device_for
from agnosia.schemas.arrays import Floats, Mask
from agnosia.schemas.calibration import DEFAULT_FALSE_REJECT
from agnosia.schemas.choices import Precision
from agnosia.schemas.input_rule import InputRule
from agnosia_training.compute import distributed
from agnosia_training.data.corpus import Corpus
from agnosia_training.data.groups import duplicate_distance, hold_out
from agnosia_training.export.graph import export
from agnosia_training.export.quantisation.quantise import EXAMPLES, quantise
from agnosia_training.networks.open_set import OpenSetNetwork
from agnosia_training.options import Options, cache_folder
from agnosia_training.recipes.trained import HELD_BACKGROUND, Trained, Variant, nothing_to_hold_out

_AMPLE = 3000


class Split(NamedTuple):
    checked: Mask
    trained: Mask


def split(corpus: Corpus, sketches: Floats, options: Options) -> Split:
    """Hold out enough known images for the target, and a little background for the report."""
    known = corpus.known
    total = int(known.sum())
    needed = samples_needed(options.max_false_reject or DEFAULT_FALSE_REJECT)
    if options.max_false_reject and needed > total // 2:
        raise CalibrationError(
            f"That --max-false-reject needs {needed:,} held-out images, and so {2 * needed:,} in "
            f"all; there are {total:,}. Add images or loosen the target."
        )
    # With 20 times the images needed, the threshold uses four fifths of the rate that it may.
    count = min(max(total // 10, min(total // 5, 500)), max(20 * needed, _AMPLE))
    least = needed * 5 // 4  # Some will turn out to be near-duplicates.
    count = max(count, least if options.max_false_reject else min(least, total // 4))
    held, withheld = np.zeros((2, len(known)), bool)
    samples, labels = corpus.pick(known), corpus.labels[known]
    held[known], withheld[known] = hold_out(samples, labels, sketches[known], count, options.seed)
    if not held.any():
        raise nothing_to_hold_out()
    background = np.random.default_rng(options.seed).permutation(np.flatnonzero(~known))
    held[background[: min(len(background) // 20, 1000)]] = True
    return Split(held, ~(held | withheld))


def checkpoint_for(corpus: Corpus, options: Options, *more: object) -> Path:
    """Name the checkpoint after all that shapes the run, so that only the same run resumes it."""
    settings = options.model_dump(include={"ensemble", "made_background", "flip", "seed"})
    key = hashlib.sha256(repr((settings, corpus.classes, more)).encode())
    key.update(corpus.digests.tobytes() + corpus.labels.tobytes())
    return cache_folder() / "checkpoints" / f"{key.hexdigest()[:16]}.pt"


def finish(
    network: OpenSetNetwork,
    backbone: str,
    rule: InputRule,
    corpus: Corpus,
    pixels: Pixels,
    parts: Split,
    options: Options,
) -> Trained:
    """Export, and score the held-out images through the graph."""
    distributed.go_on_alone()
    graph, _ = export(network, options.method, rule, pixels[:: max(len(pixels) // 10, 1)])
    rows, background = parts.checked & corpus.known, parts.checked & ~corpus.known

    def score(graph: bytes, precision: Precision) -> Variant:
        engine = Engine(graph, rule, device_for(precision, options.device))
        known, others = (
            Scored.of(corpus.pick(m), engine.run(pixels[m])) for m in (rows, background)
        )
        return Variant(graph, known, {HELD_BACKGROUND: others} if background.any() else {})

    def reduce(precision: Precision) -> Variant:
        some = np.random.default_rng(0).permutation(np.flatnonzero(parts.trained))[:EXAMPLES]
        return score(quantise(graph, precision, rule, pixels[some]), precision)

    full = score(graph, "fp32")
    return Trained(
        fp32=full,
        reduce=reduce,
        rule=rule,
        backbone=backbone,
        corpus=corpus,
        seen=parts.trained,
        basis="held-out",
        rows=rows.nonzero()[0],
        duplicate_distance=duplicate_distance(full.known.sketches, corpus.labels[rows]),
    )
