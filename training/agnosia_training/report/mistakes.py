"""The images that a model got wrong, each beside the known image that it is most like."""

from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from agnosia.calibration.predictions import Scored
from agnosia.datasets.samples import Sample
from agnosia.evaluation.report_file import HeatOf, thumbnail_url
from agnosia.evaluation.trial import Trial
from agnosia.model.judging import accepted

_MOST_PICTURED = 24
_MOST_NAMED = 1_000


class Picture(NamedTuple):
    url: str | None
    name: str
    label: str | None


class Mistake(NamedTuple):
    name: str
    label: str | None
    closest: str
    score: float


class Card(NamedTuple):
    mistake: Mistake
    picture: Picture
    nearest: Picture | None


class Gallery(NamedTuple):
    """One kind of mistake, the worst first: a few as `cards`, and many more by name."""

    total: int
    cards: list[Card]
    others: list[Mistake]


def find_mistakes(
    trial: Trial, threshold: float, heat_of: HeatOf | None = None
) -> dict[str, Gallery]:
    """With `heat_of`, the unknown images that were caught get a gallery too, to show why."""
    known, classes = trial.known, trial.manifest.classes
    index: dict[str | None, int] = {label: number for number, label in enumerate(classes)}
    labels = np.array([index[sample.label] for sample in known.samples])
    kept = accepted(known.score, threshold)

    def picture(sample: Sample, *, with_heat: bool = False) -> Picture:
        url = thumbnail_url(sample, trial.manifest.input, heat_of if with_heat else None)
        return Picture(url, _short(sample), sample.label)

    def nearest(scored: Scored, row: int, label: int) -> Picture | None:
        rows = np.flatnonzero(labels == label)
        apart = np.linalg.norm(known.sketches[rows] - scored.sketches[row], axis=1)
        others = (known.samples[other] for other in rows[np.argsort(apart)])
        return next((picture(one) for one in others if one is not scored.samples[row]), None)

    def gallery(parts: list[Scored], *, rejected: bool = False, own_class: bool = False) -> Gallery:
        """An image is compared with its own class, or else with the one that it was closest to."""
        scored = Scored.join(parts)
        order = np.argsort(scored.score if rejected else -scored.score)[:_MOST_NAMED].tolist()
        named: list[Mistake] = []
        cards: list[Card] = []
        for row in order:
            sample, closest = scored.samples[row], scored.closest[row]
            mistake = Mistake(_short(sample), sample.label, classes[closest], scored.score[row])
            if len(cards) < _MOST_PICTURED:
                like = nearest(scored, row, index[sample.label] if own_class else closest)
                cards.append(Card(mistake, picture(sample, with_heat=rejected), like))
            else:
                named.append(mistake)
        return Gallery(len(scored.score), cards, named)

    galleries = {
        "misnamed": gallery([known.only(kept & (known.closest != labels))]),
        "rejected": gallery([known.only(~kept)], rejected=True, own_class=True),
    }
    if passed := [one.only(accepted(one.score, threshold)) for one in trial.unknown.values()]:
        galleries["accepted"] = gallery(passed)
    if heat_of and trial.unknown:
        caught = [one.only(~accepted(one.score, threshold)) for one in trial.unknown.values()]
        galleries["caught"] = gallery(caught, rejected=True)
    return galleries


def _short(sample: Sample) -> str:
    """Name a file with its folder only, as a report may be passed on."""
    return "/".join(PurePath(sample.name).parts[-2:])
