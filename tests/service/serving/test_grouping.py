import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from agnosia.serving.grouping import divide, group_by_likeness


def kinds(count, each, apart, seed=0):
    """Sketches in turn of `count` kinds. Two of a kind lie 0.6 apart, and their centres `apart`."""
    random = np.random.default_rng(seed)
    centres = random.normal(0, apart / 16, (count, 128))
    return np.float32(np.tile(centres, (each, 1)) + random.normal(0, 0.6 / 16, (count * each, 128)))


def test_look_alikes_within_the_group_distance_are_told_apart_once_there_are_many():
    groups = group_by_likeness(kinds(7, 50, apart=0.6))
    assert sorted(sorted(set(rows % 7)) for rows in groups) == [[kind] for kind in range(7)]


def test_one_kind_stays_one_group_and_strays_stay_apart():
    sketches = np.concatenate([kinds(1, 300, apart=1), kinds(3, 1, apart=2, seed=1)])
    assert sorted(map(len, group_by_likeness(sketches))) == [1, 1, 1, 300]


@given(st.lists(st.integers(0, 3), min_size=2, max_size=30))
def test_any_images_split_in_two_even_identical_ones(picks):
    sketches = kinds(4, 1, apart=1)[picks]
    assert len(divide(sketches, 2)) == 2
    for groups in (divide(sketches, 2), group_by_likeness(sketches)):
        assert sorted(np.concatenate(groups)) == [*range(len(picks))]
