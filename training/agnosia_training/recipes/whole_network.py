"""The steps shared by recipes that train a whole network, and so must hold images out."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from agnosia.calibration.predictions import Scored
from agnosia.calibration.thresholds import samples_needed
from agnosia.errors import AgnosiaError, CalibrationError
from agnosia.imaging.decoding import Pixels
from agnosia.model.engine import Engine
from agnosia.model.precision import device_for
from agnosia.schemas.arrays import Floats, Mask
from agnosia.schemas.calibration import DEFAULT_CONFIDENCE, DEFAULT_FALSE_REJECT
from agnosia.schemas.choices import Device, Precision
from agnosia.schemas.input_rule import InputRule
from agnosia_training.compute import distributed
from agnosia_training.compute.cache import cache_folder, cache_key
from agnosia_training.data.corpus import Corpus
from agnosia_training.data.groups import duplicate_distance, hold_out
from agnosia_training.export.agreement import FEWEST_IMAGES, ScoredGraph
from agnosia_training.export.graph import export
from agnosia_training.export.quantisation.quantise import EXAMPLES, quantise
from agnosia_training.networks.backbones import licence_of
from agnosia_training.networks.open_set import OpenSetNetwork
from agnosia_training.recipes.job import HELD_BACKGROUND, Job, Trained, nothing_to_hold_out

_AMPLE = 3000  # Held-out images beyond which the default threshold hardly moves.


class HoldOutTarget(NamedTuple):
    """The promise that the held-out images must support, as far as the user named one."""

    max_false_reject: float | None = None
    confidence: float | None = None


class Split(NamedTuple):
    held_out: Mask
    trained: Mask


def split(corpus: Corpus, sketches: Floats, target: HoldOutTarget, seed: int) -> Split:
    """Hold out enough known images for the target, and a little background for the report."""
    known = corpus.known
    total = int(known.sum())
    needed = samples_needed(
        target.max_false_reject or DEFAULT_FALSE_REJECT, target.confidence or DEFAULT_CONFIDENCE
    )
    if target.max_false_reject and needed > total // 2:
        raise CalibrationError(
            f"That --max-false-reject needs {needed:,} held-out images, and so {2 * needed:,} in "
            f"all; there are {total:,}. Add images or loosen the target."
        )
    # With 20 times the images needed, the threshold uses four fifths of the rate that it may.
    count = min(max(total // 10, min(total // 5, 500)), max(20 * needed, _AMPLE))
    least = needed * 5 // 4  # Some will turn out to be near-duplicates.
    count = max(count, least if target.max_false_reject else min(least, total // 4))
    held, withheld = np.zeros((2, len(known)), bool)
    samples, labels = corpus.pick(known), corpus.labels[known]
    held[known], withheld[known] = hold_out(samples, labels, sketches[known], count, seed)
    if not held.any():
        raise nothing_to_hold_out()
    background = np.random.default_rng(seed).permutation(np.flatnonzero(~known))
    held[background[: min(len(background) // 20, 1000)]] = True
    return Split(held, ~(held | withheld))


def checkpoint_for(corpus: Corpus, *settings: object) -> Path:
    """Name the checkpoint after all that shapes the run, so that only the same run resumes it."""
    described = repr((corpus.classes, settings)).encode()
    key = cache_key(described, corpus.digests.tobytes(), corpus.labels.tobytes())
    return cache_folder() / "checkpoints" / f"{key}.pt"


def export_and_score(
    network: OpenSetNetwork,
    backbone: str,
    rule: InputRule,
    corpus: Corpus,
    pixels: Pixels,
    parts: Split,
    checkpoints: Sequence[Path],
    job: Job,
) -> Trained:
    """Export, and score the held-out images through each graph."""
    distributed.go_on_alone()
    graph, _ = export(network, job.method, rule, pixels[:: max(len(pixels) // 10, 1)])
    rows = np.flatnonzero(parts.held_out & corpus.known)
    held_out, held_pixels = corpus.only(parts.held_out), pixels[parts.held_out]
    full = _score(graph, rule, job.device, held_out, held_pixels)

    examples = np.random.default_rng(0).permutation(np.flatnonzero(parts.trained))[:EXAMPLES]
    quantised: dict[Precision, ScoredGraph | AgnosiaError] = {}
    for precision in job.quantised if len(rows) >= FEWEST_IMAGES else ():
        try:
            smaller = quantise(graph, precision, rule, pixels[examples])
            device = device_for(precision, job.device)
            quantised[precision] = _score(smaller, rule, device, held_out, held_pixels)
        except AgnosiaError as error:
            quantised[precision] = error
    return Trained(
        fp32=full,
        quantised=quantised,
        rule=rule,
        backbone=backbone,
        backbone_licence=licence_of(network),
        corpus=corpus,
        seen=parts.trained,
        basis="held-out",
        rows=rows,
        duplicate_distance=duplicate_distance(full.known.sketches, corpus.labels[rows]),
        checkpoints=checkpoints,
    )


def _score(
    graph: bytes, rule: InputRule, device: Device, corpus: Corpus, pixels: Pixels
) -> ScoredGraph:
    scored = Scored.of(corpus.samples, Engine(graph, rule, device).run(pixels))
    unknown = {} if corpus.known.all() else {HELD_BACKGROUND: scored.only(~corpus.known)}
    return ScoredGraph(graph, scored.only(corpus.known), unknown)
