import numpy as np
import pytest

from agnosia.calibration.predictions import Scored
from agnosia.evaluation.metrics import auroc
from agnosia_training.export.agreement import ScoredGraph, compare

COUNT = 400
LABELS = np.zeros(COUNT, int)


def graph(known, unknown, **facts):
    sets = [Scored(LABELS, scores, scores, scores, [], scores) for scores in (known, unknown)]
    return ScoredGraph(b"", sets[0], {"others": sets[1]}, **facts)


@pytest.mark.parametrize(
    ("shift", "refitted", "close"), [(0, True, True), (0, False, False), (0.3, True, False)]
)
def test_a_refitted_head_may_differ_but_not_be_worse(shift, refitted, close):
    random = np.random.default_rng(0)
    shared = random.normal([[2], [0]], 1, (2, COUNT))
    full, other = (shared + random.normal(0, 0.35, shared.shape) for _ in range(2))
    other[1] += shift
    agreement = compare(graph(*full), graph(*other, refitted=refitted), LABELS)
    assert agreement.auroc_lost.size == pytest.approx(auroc(*full) - auroc(*other), abs=1e-5)
    assert agreement.close == close
    assert not agreement._replace(pruned=True).close
