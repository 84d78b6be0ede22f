import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from agnosia.calibration.duplicates import originals
from agnosia.model.sketches import sketch


@given(st.integers(0, 1000), st.integers(1, 1200))
def test_near_copies_lead_back_to_their_first_appearance(seed, count):
    random = np.random.default_rng(seed)
    which = random.integers(300, size=count)
    rows = random.normal(size=(300, 64))[which] + random.normal(0, 0.01, (count, 64))
    first = [np.argmax(which == one) for one in which]
    assert originals(sketch(rows.astype(np.float32)), 0.2).tolist() == first


def test_a_slow_drift_is_not_one_long_chain_of_duplicates():
    line = np.arange(10, dtype=np.float32)[:, None] * np.float32([[0.1, 0]])
    assert originals(line, 0.15).tolist() == [0, 0, 2, 2, 4, 4, 6, 6, 8, 8]
