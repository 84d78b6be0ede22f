"""The photo head, on made embeddings: each class is a cloud around its own centre."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from agnosia.evaluation.metrics import auroc
from agnosia_training.data.tensors import BACKGROUND
from agnosia_training.methods.head.settings import HeadSettings, settings_for_breadth
from agnosia_training.methods.head.suspects import find_suspects
from agnosia_training.methods.head.validation import Validation
from agnosia_training.methods.scores import scores

WIDTH = 200
CENTRES = np.random.default_rng(1000).normal(size=(7, WIDTH))
SHARED, LOOK_ALIKE, UNRELATED = 2 * CENTRES[4], CENTRES[0] + 0.35 * CENTRES[5], 2 * CENTRES[6]


def cloud(centre, count, seed, spread=1.0, shared=SHARED):
    points = shared + centre + spread * np.random.default_rng(seed).normal(size=(count, WIDTH))
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)


def validation(classes, each=30, background=None, spread=1.0):
    embeddings = np.concatenate([cloud(CENTRES[c], each, c, spread) for c in range(classes)])
    labels = np.repeat(np.arange(classes), each)
    settings, folds = settings_for_breadth(embeddings, labels), np.arange(len(labels)) % 5
    if background is not None:
        embeddings = np.concatenate([embeddings, background])
        labels = np.r_[labels, [BACKGROUND] * len(background)]
        folds = np.r_[folds, [-1] * len(background)]
    textures, trusted = cloud(0, 10, 99, shared=0), np.ones(len(labels), bool)
    return Validation(
        embeddings[:, None], labels, folds, trusted, textures, "objectosphere", settings, 0
    )


def score(head, embeddings):
    return scores(head(torch.from_numpy(embeddings)), "objectosphere")[2].numpy()


@pytest.mark.parametrize("classes", [1, 2, 4])
@pytest.mark.parametrize(("each", "spread"), [(5, 1), (30, 1), (30, 2.5)])
def test_unrelated_things_score_low_even_in_a_classs_direction(classes, each, spread):
    head = validation(classes, each, spread=spread).fit_all()
    known = score(head, cloud(CENTRES[0], 200, 10, spread))
    unrelated = score(head, cloud(CENTRES[0], 200, 11, spread, shared=UNRELATED))
    assert (unrelated > np.quantile(known, 0.05)).mean() <= 0.01


def test_only_broad_classes_lean_on_closeness():
    assert validation(3).settings == HeadSettings()
    assert validation(3, spread=2.5).settings == HeadSettings(closeness_power=5, floor=1)


def test_five_examples_of_a_look_alike_at_least_halve_its_acceptance():
    def accepted(background):
        head = validation(3, background=background).fit_all()
        threshold = np.quantile(score(head, cloud(CENTRES[0], 300, 10)), 0.05)
        return (score(head, cloud(LOOK_ALIKE, 300, 11)) > threshold).mean()

    assert accepted(cloud(LOOK_ALIKE, 5, 12)) <= accepted(None) / 2 > 0.1


def test_wrong_labels_are_found_and_do_no_harm_once_set_aside():
    clean = validation(4)
    assert find_suspects(clean) == []
    labels = clean.labels.copy()
    labels[[3, 40, 41, 100]] = [2, 0, 3, 1]
    suspects = find_suspects(spoilt := replace(clean, labels=labels))
    assert sorted(suspects) == [(3, 0, True), (40, 1, True), (41, 1, True), (100, 3, True)]

    mended = replace(spoilt, trusted=labels == clean.labels)
    areas = [
        auroc(score(head, cloud(CENTRES[0], 300, 10)), score(head, cloud(LOOK_ALIKE, 300, 11)))
        for head in (clean.fit_all(), mended.fit_all())
    ]
    assert areas[1] == pytest.approx(areas[0], abs=0.01)


def test_classes_that_cannot_be_told_apart_keep_most_of_their_images():
    alike = replace(validation(1, each=100), labels=np.arange(100) // 5 % 2)
    assert len(find_suspects(alike)) <= 20
