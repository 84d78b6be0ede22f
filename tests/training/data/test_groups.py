from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from agnosia.datasets.samples import Sample
from agnosia_training.data import groups as grouping
from agnosia_training.data.folds import NO_FOLD, cut_into_folds
from agnosia_training.data.groups import capture_times, distinct, group_each_class, hold_out


def scattered(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 16)).astype(np.float32)


def cut(sketches, folders=None, times=None):
    samples = [Sample("", b"", "a", str(folder)) for folder in folders or [""] * len(sketches)]
    times = np.full(len(sketches), np.nan) if times is None else np.array(times, float)
    with patch.multiple(grouping, capture_times=lambda _: times, duplicate_distance=lambda *_: 0.1):
        classes = group_each_class(samples, np.zeros(len(sketches), int), sketches)
    return cut_into_folds(classes, sketches, 5)


def folds_of(*arguments, **options):
    return cut(*arguments, **options).by_scene


def kept_together(folds, groups):
    return len(set(zip(groups, folds, strict=True))) == len(set(groups)) and len(set(folds)) > 1


@given(st.integers(0, 99), st.integers(2, 20))
def test_subfolders_sittings_and_lookalikes_each_stay_in_one_fold(seed, count):
    groups = np.repeat(np.arange(count), 4).tolist()
    apart = scattered(len(groups), seed)
    assert kept_together(folds_of(apart, folders=groups), groups)
    assert kept_together(
        folds_of(apart, times=np.array(groups) * 3600 + np.arange(len(groups)) * 10), groups
    )
    assert kept_together(folds_of(scattered(count, seed)[groups] + apart * 0.001), groups)


@given(st.integers(0, 99), st.integers(3, 12))
def test_many_shots_or_altered_copies_of_a_scene_stay_in_one_fold(seed, shots):
    random, scenes = np.random.default_rng(seed), np.repeat(np.arange(10), shots)
    embeddings = random.normal(size=(10, 200))[scenes] + 0.6 * random.normal(
        size=(len(scenes), 200)
    )
    folds = cut(embeddings.astype(np.float32))
    assert folds.clumped
    assert kept_together(folds.by_scene, scenes.tolist())


@given(st.integers(0, 99), st.integers(10, 150))
def test_independent_images_are_dealt_evenly(seed, count):
    folds = cut(np.random.default_rng(seed).normal(size=(count, 200)).astype(np.float32))
    assert not folds.clumped
    assert np.ptp(np.bincount(folds.by_scene)) <= 1


def test_one_sitting_in_one_subfolder_is_still_cut_into_folds():
    assert len(set(folds_of(scattered(30), ["day"] * 30, np.arange(30)))) == 5


def test_a_class_of_copies_has_no_fold():
    assert set(folds_of(scattered(1).repeat(6, 0))) == {NO_FOLD}


def test_a_burst_counts_once():
    times = np.array([0, 0, 1, 2, 100, np.nan, np.nan])
    assert distinct(scattered(7), np.zeros(7, int), times, 0.1).sum() == 4


def test_capture_times_come_from_exif(tmp_path):
    for name, text in (
        ("a", "2024:05:01 10:00:00"),
        ("b", "2024:05:01 10:00:07"),
        ("c", "0000:00:00"),
    ):
        exif = Image.Exif()
        exif.get_ifd(0x8769)[0x9003] = text
        Image.new("RGB", (8, 8)).save(tmp_path / f"{name}.jpg", exif=exif)
    first, second, third = capture_times([Sample("", f) for f in sorted(tmp_path.iterdir())])
    assert (second - first, np.isnan(third)) == (7, True)


def test_copies_of_held_out_images_are_kept_from_training():
    which = np.repeat(np.arange(200), 2)
    sketches = scattered(200)[which] + scattered(400, 1) * 0.001
    sample, withheld = hold_out(
        [Sample("", np.zeros((1, 1), np.uint8))] * 400, which % 2, sketches, 40, seed=0
    )
    assert np.bincount(which[sample] % 2).tolist() == [20, 20]
    assert set(which[sample]).isdisjoint(which[~withheld])
