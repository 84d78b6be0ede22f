import time

import pytest

from agnosia.schemas.history import Revision
from agnosia.serving.metrics import Totals
from agnosia.serving.stats import traffic_stats


def stats(digits, traffic, **changes):
    """`traffic` is (seconds ago, revision, known, unknown). Revision 2 is active."""
    now = int(time.time()) // 10 * 10
    totals = Totals(
        intervals={now - ago: [0, *counts] for ago, _, *counts in traffic},
        by_revision={f"{now - ago} {revision}": counts for ago, revision, *counts in traffic},
    )
    fields = dict(digits.calibration) | {"id": 2, "precision": "fp32"} | changes
    return traffic_stats(totals, digits.classes, Revision.model_construct(**fields)), now


def test_a_long_calm_past_does_not_hide_the_latest_traffic(digits):
    figures, _ = stats(digits, [(600, 2, 5000, 40), (20, 2, 3, 60), (10, 2, 2, 55)])
    assert (figures.recent.verdicts, figures.recent.beyond_chance) == (120, True)
    assert figures.changes == []


def test_another_revisions_verdicts_are_not_recent_and_each_change_is_marked(digits):
    traffic = [(90, 2, 5, 0), (60, 2, 5, 0), (60, 3, 0, 50), (30, 3, 0, 50), (10, 2, 9, 1)]
    figures, now = stats(digits, traffic)
    assert (figures.recent.verdicts, figures.recent.beyond_chance) == (20, False)
    assert [(now - one.start, one.revision) for one in figures.changes] == [(60, 3), (10, 2)]


@pytest.mark.parametrize(
    ("changes", "expected", "at_most"),
    [
        ({}, 0.01, True),
        ({"confidence": None}, 0.01, False),
        ({"max_false_reject": None, "false_reject_rate": 0.2}, 0.2, False),
        ({"max_false_reject": None, "false_reject_rate": None}, None, False),
        ({"max_false_reject": None, "basis": "manual"}, None, False),
    ],
)
def test_only_a_promise_is_a_bound(digits, changes, expected, at_most):
    figures, _ = stats(digits, [(10, 2, 0, 50)], **changes)
    assert (figures.expected_unknown_share, figures.expected_at_most) == (expected, at_most)
    assert figures.recent.beyond_chance == (expected is not None)
