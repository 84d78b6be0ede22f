"""The few plain lines with which training ends."""

from agnosia.calibration.thresholds import percent, samples_needed
from agnosia.evaluation.trial import Trial
from agnosia.schemas.calibration import DEFAULT_FALSE_REJECT
from agnosia_training.recipes.trained import LOOK_ALIKES


def summarise(trial: Trial) -> list[str]:
    result = trial.evaluate()
    calibration = result.calibration
    how = "by cross-validation on" if calibration.basis == "cross-fitted" else "on"
    lines = [f"Accuracy: {result.accuracy:.1%}, {how} {result.images:,} held-out images."]
    if len(trial.manifest.classes) == 1:
        lines = ["Accuracy: with one class, an image is either that class or unknown."]
    lines.append(f"Promise: {calibration.promise}")
    if calibration.known_samples < (needed := samples_needed(DEFAULT_FALSE_REJECT)):
        lines.append(
            f"Promising {percent(DEFAULT_FALSE_REJECT)} needs {needed} distinct held-out images, "
            f"and there are {calibration.known_samples}. A burst or a near-duplicate counts once."
        )

    if estimate := next((u for u in result.unknown if u.name == LOOK_ALIKES), None):
        lines.append(
            f"Look-alikes: expect about {estimate.false_accept_rate:.0%} of unknown things that "
            "resemble your classes to be accepted (estimated by leaving out classes in turn)."
        )
    else:
        lines.append(
            "Look-alikes: no estimate, which takes three classes and a frozen backbone. "
            "Measure it with `agnosia evaluate --unknown`."
        )

    lines += [
        f"Mostly rejected: {c.label} ({c.false_reject_rate:.0%} of {c.images:,} images). "
        "Add more, and more varied, images of it."
        for c in result.classes
        if c.false_reject_rate >= 0.5
    ]
    if unchecked := sorted(set(trial.manifest.classes) - {c.label for c in result.classes}):
        lines.append(f"Too few images that can be held out to check: {', '.join(unchecked)}.")
    return lines
