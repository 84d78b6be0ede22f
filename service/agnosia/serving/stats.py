"""The figures behind the console's charts. The page draws them, and computes none."""

import time
from collections import defaultdict

import numpy as np

from agnosia.evaluation.metrics import separation
from agnosia.model.judging import accepted
from agnosia.schemas.arrays import Mask
from agnosia.schemas.calibration import SampleScores
from agnosia.schemas.history import Revision
from agnosia.schemas.stats import Change, ClassCount, Interval, Recent, Stats, TradeOff
from agnosia.serving.metrics import INTERVAL_SECONDS, INTERVALS, Totals
from agnosia.system.imports import one_import_at_a_time

_BINS = 40
_LEAST_INTERVALS = 30
_RECENT_VERDICTS = 100  # Enough to tell a share by, and few enough to show a change at once.
_CHANCE = 1e-3  # Small, because the page asks again every few seconds.

_ByRevision = dict[int, dict[int, list[float]]]  # Interval's start, revision: known and unknown.


def _share(known: float, unknown: float) -> float | None:
    return unknown / (known + unknown) if known + unknown else None


def _correct(scores: SampleScores) -> Mask:
    return np.ones(len(scores.known), bool) if scores.correct is None else scores.correct


def correct_and_accepted(scores: SampleScores, threshold: float) -> float | None:
    """Return the height at which a threshold lies on the OSCR chart."""
    passed = _correct(scores) & accepted(scores.known, threshold)
    return float(passed.mean()) if len(passed) else None


def trade_off(scores: SampleScores) -> TradeOff:
    known, unknown = scores.known, scores.unknown
    edges = np.linspace(0, max(known.max(initial=1e-6), unknown.max(initial=0)), _BINS + 1)
    shares = [np.histogram(kind, edges)[0] / max(len(kind), 1) for kind in (known, unknown)]
    correct = _correct(scores)
    return TradeOff(
        edges=edges.tolist(),
        known=shares[0].tolist(),
        unknown=shares[1].tolist(),
        separation=separation(known, correct, unknown) if len(known) * len(unknown) else None,
        labelled=scores.correct is not None,
    )


def traffic_stats(totals: Totals, classes: list[str], revision: Revision) -> Stats:
    intervals = _intervals(totals)
    by_revision: _ByRevision = defaultdict(dict)
    for key, counts in totals.by_revision.items():
        start, number = map(int, key.split())
        if start >= intervals[0].start:
            by_revision[start][number] = counts
    present = set(classes)
    rows = [
        ClassCount(label=label, known=known, unknown=unknown, former=label not in present)
        for label, (known, unknown) in (dict.fromkeys(classes, (0, 0)) | totals.verdicts).items()
    ]
    known, unknown = sum(row.known for row in rows), sum(row.unknown for row in rows)
    return Stats(
        intervals=intervals,
        changes=_changes(by_revision, revision.id, intervals[-1].start),
        revision=revision.id,
        recent=_recent(by_revision, revision),
        verdicts=known + unknown,
        unknown_share=_share(known, unknown),
        expected_unknown_share=_expected_share(revision),
        expected_at_most=None not in (revision.max_false_reject, revision.confidence),
        classes=rows,
    )


def _intervals(totals: Totals) -> list[Interval]:
    now = time.time()
    last = int(now) // INTERVAL_SECONDS * INTERVAL_SECONDS
    first = min([*totals.intervals, last - (_LEAST_INTERVALS - 1) * INTERVAL_SECONDS])
    intervals = []
    for start in range(first, last + 1, INTERVAL_SECONDS)[-INTERVALS:]:
        requests, *verdicts = totals.intervals.get(start, (0, 0, 0))
        rate = requests / min(max(now - start, 1), INTERVAL_SECONDS)
        share = _share(*verdicts)
        intervals.append(Interval(start=start, requests_per_second=rate, unknown_share=share))
    return intervals


def _changes(by_revision: _ByRevision, active: int, now: int) -> list[Change]:
    """Find where a revision gave verdicts that gave none in the interval with verdicts before."""
    steps = [*((start, set(by_revision[start])) for start in sorted(by_revision)), (now, {active})]
    changes, before = [], {min(steps[0][1])}
    for start, numbers in steps:
        changes += [Change(start=start, revision=number) for number in sorted(numbers - before)]
        before = numbers
    return changes


def _expected_share(revision: Revision) -> float | None:
    if revision.basis == "manual":
        return None
    return revision.max_false_reject or revision.false_reject_rate


def _recent(by_revision: _ByRevision, revision: Revision) -> Recent:
    """Add up whole intervals, from the newest back, until they hold enough verdicts."""
    known = unknown = 0
    for start in sorted(by_revision, reverse=True):
        more_known, more_unknown = map(int, by_revision[start].get(revision.id, (0, 0)))
        known, unknown = known + more_known, unknown + more_unknown
        if known + unknown >= _RECENT_VERDICTS:
            break
    return Recent(
        verdicts=known + unknown,
        unknown_share=_share(known, unknown),
        beyond_chance=_is_beyond_chance(unknown, known + unknown, revision),
    )


def _is_beyond_chance(unknown: int, verdicts: int, revision: Revision) -> bool:
    expected = _expected_share(revision)
    if expected is None or unknown <= expected * verdicts:
        return False
    with one_import_at_a_time:  # Slow to import.
        from scipy.special import bdtrc

    # No error among n samples still leaves room for a rate of 3/n.
    rate = min(max(expected, 3 / revision.known_samples), 1)
    return bool(bdtrc(unknown - 1, verdicts, rate) < _CHANCE)
