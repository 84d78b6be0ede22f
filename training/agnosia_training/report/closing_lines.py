"""The few plain lines with which training ends."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import pdist, squareform

from agnosia.calibration.thresholds import percent, samples_needed
from agnosia.evaluation.trial import Trial
from agnosia.schemas.calibration import DEFAULT_FALSE_REJECT
from agnosia.schemas.left_out import listing
from agnosia_training.data.corpus import Corpus
from agnosia_training.methods.head.suspects import Suspect
from agnosia_training.recipes.job import LEFT_OUT_CLASSES

_MOST = 0.5
_HOW_TO_MEASURE = (
    "To measure them, put some in a folder and run "
    "`agnosia evaluate BUNDLE --known NEW_IMAGES --unknown FOLDER`."
)


def summarise(trial: Trial) -> list[str]:
    result = trial.evaluate()
    calibration, lines = result.calibration, []
    if leaky := [u for u in result.unknown if u.false_accept_rate > _MOST]:
        lines.append(
            f"Warning: this model will let most unknown things through. It accepted "
            f"{leaky[0].false_accept_rate:.0%} of the {leaky[0].name.lower()}. Give examples of "
            "what it should reject as --background, add more images of each class, or let it "
            "reject more known images, as with --max-false-reject 0.15."
        )

    how = "by cross-validation on" if calibration.basis == "cross-fitted" else "on"
    lines.append(
        "Accuracy: with one class, an image is either that class or unknown."
        if len(trial.manifest.classes) == 1
        else f"Accuracy: {result.accuracy:.1%}, {how} {result.images:,} held-out images."
    )
    lines.append(f"Promise: {calibration.promise}")
    needed = samples_needed(DEFAULT_FALSE_REJECT, calibration.confidence)
    if calibration.known_samples < needed:
        lines.append(
            f"Promising {percent(DEFAULT_FALSE_REJECT)} needs {needed} distinct held-out images, "
            f"and there are {calibration.known_samples}. A burst or a near-duplicate counts once."
        )

    if estimate := next((u for u in result.unknown if u.name == LEFT_OUT_CLASSES), None):
        lines.append(
            f"Unknown things: with each class left out in turn, {estimate.false_accept_rate:.0%} "
            "of its images were accepted. That measures only things as different as your classes "
            f"are from each other{_closest_pair(trial)}. Closer look-alikes are unmeasured, and "
            f"most of them may be accepted. {_HOW_TO_MEASURE}"
        )
    else:
        lines.append(
            "Unknown things: unmeasured, since an estimate takes three classes, a frozen backbone "
            f"and no local novelty. Most look-alikes may be accepted. {_HOW_TO_MEASURE}"
        )

    lines += [
        f"Mostly rejected: {c.label} ({c.false_reject_rate:.0%} of {c.images:,} images). "
        "Add more, and more varied, images of it."
        for c in result.classes
        if c.false_reject_rate >= _MOST
    ]
    if unchecked := sorted(set(trial.manifest.classes) - {c.label for c in result.classes}):
        lines.append(f"Too few images that can be held out to check: {', '.join(unchecked)}.")
    return lines


def name_suspects(suspects: Sequence[Suspect], corpus: Corpus) -> list[str]:
    entries = []
    for row, likelier, clear in suspects:
        sample = corpus.samples[row]
        doubt = (
            f"unlike the rest of {sample.label}"
            if likelier is None
            else f"filed as {sample.label}, looks like {corpus.classes[likelier]}"
        )
        entries.append(f"{sample.name}: {doubt}{' (not learnt from)' * clear}")
    return [f"Suspect labels, to check. No file was moved:{listing(entries)}"] if entries else []


def _closest_pair(trial: Trial) -> str:
    labels = np.array([sample.label for sample in trial.known.samples])
    if len(classes := np.unique(labels)) < 2:
        return ""
    means = [trial.known.sketches[labels == label].mean(0) for label in classes]
    distances = squareform(pdist(means)) + np.diag(np.full(len(classes), np.inf))
    first, second = classes[[*np.unravel_index(distances.argmin(), distances.shape)]]
    return f", and the closest pair is {first} and {second}"
