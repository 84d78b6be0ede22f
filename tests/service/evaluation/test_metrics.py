import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from agnosia.evaluation.metrics import auroc, ccr_at, oscr

tied_scores = st.lists(st.integers(0, 8), min_size=1, max_size=40).map(np.float32)


def test_ties_are_one_step_and_the_curve_ends_at_the_accuracy():
    known, correct = np.float32([4, 3, 3, 2, 1]), np.array([True, True, False, True, True])
    curve = oscr(known, correct, np.float32([3, 3, 1, 0]))
    assert curve.fpr.tolist() == [0, 0.5, 0.75, 1]
    assert curve.ccr.tolist() == [0.2, 0.6, 0.8, 0.8]
    assert ccr_at(curve, 0.25, 4) == 0.2
    assert ccr_at(curve, 0.5, 4) == 0.6


def test_no_figure_is_given_below_one_unknown_image():
    curve = oscr(np.float32([2]), np.array([True]), np.ones(100, np.float32))
    assert ccr_at(curve, 0.001, 100) is None
    assert ccr_at(curve, 0.01, 100) == 1


@given(tied_scores, tied_scores, st.floats(0, 1))
def test_ccr_is_the_best_that_any_threshold_gives(known, unknown, fpr):
    correct = np.arange(len(known)) % 3 > 0
    allowed = [t for t in range(-1, 9) if (unknown > t).mean() <= fpr * (1 + 1e-9)]
    best = max((correct & (known > t)).mean() for t in allowed)
    assert ccr_at(oscr(known, correct, unknown), fpr, len(unknown)) in (None, best)


@given(tied_scores, tied_scores)
def test_auroc_agrees_with_scikit_learn(known, unknown):
    truth = [1] * len(known) + [0] * len(unknown)
    assert auroc(known, unknown) == pytest.approx(roc_auc_score(truth, [*known, *unknown]))
