"""Let validation decide whether a second backbone is worth its cost when serving."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from agnosia.errors import DataError
from agnosia.schemas.arrays import Indexes
from agnosia.schemas.input_rule import InputRule
from agnosia_training.data.corpus import Corpus
from agnosia_training.export.backbone_graphs import backbone_graph
from agnosia_training.features.extractor import Extractor
from agnosia_training.methods.head.validation import Validation
from agnosia_training.networks.backbones import Backbone
from agnosia_training.networks.pretrained import load_backbone
from agnosia_training.recipes.job import Job

# In area under the OSCR curve. On the benchmark suite, smaller gains did not carry over to the
# test images. A gain must also exceed its own standard error.
_LEAST_GAIN = 0.01
_GOOD_ENOUGH = 1 - 2 * _LEAST_GAIN
_TRIAL_IMAGES, _TRIAL_CLASSES = 200, 20  # They bound the trial's cost.


class SecondBackbone(NamedTuple):
    backbone: Backbone
    extractor: Extractor


def try_second_backbone(
    name: str, rule: InputRule, corpus: Corpus, validation: Validation, job: Job
) -> SecondBackbone | None:
    """Return the backbone if, joined to the first, it rejects left-out classes clearly better."""
    rows, say = _trial_rows(validation, corpus), job.reporter.say
    alone = replace(
        validation,
        embeddings=validation.embeddings[rows],
        labels=validation.labels[rows],
        folds=validation.folds[rows],
        trusted=validation.trusted[rows],
    )
    if len(np.unique(alone.labels)) < 2:  # No class can be left out.
        return None
    before = alone.open_set_areas()
    if before.mean() >= _GOOD_ENOUGH:
        say(f"Second backbone: not needed. In validation one scores {before.mean():.3f} out of 1.")
        return None
    try:
        backbone = load_backbone(name, rule)
    except DataError as error:
        say(f"Second backbone: not tried. {error}")
        return None

    extractor = Extractor(backbone_graph(backbone, job.reporter), rule, job.device, job.reporter)
    after = replace(
        alone,
        embeddings=np.dstack([alone.embeddings, extractor.embeddings(corpus.pick(rows))[:, None]]),
        textures=np.hstack([alone.textures, extractor.textures()]),
    ).open_set_areas()
    gains = after - before
    figures = f"In validation two score {after.mean():.3f} out of 1, and one {before.mean():.3f}."
    if len(gains) < 2 or gains.mean() < max(_LEAST_GAIN, gains.std(ddof=1) / len(gains) ** 0.5):
        say(f"Second backbone: not used, as it gives no clear gain. {figures}")
        return None
    say(
        f"Second backbone: {backbone.name} is used too. {figures} Classifying takes several times "
        f"as long; to keep to one, name it with --backbone."
    )
    return SecondBackbone(backbone, extractor)


def _trial_rows(validation: Validation, corpus: Corpus) -> Indexes:
    """Draw equally many images from each of some classes that can be cut into folds.

    Digests are hashes, so their order is random, and a retraining draws images that are cached.
    """
    rows = np.argsort(corpus.digests)
    rows = rows[(validation.trusted & (validation.folds >= 0))[rows]]
    classes = list(dict.fromkeys(validation.labels[rows].tolist()))[:_TRIAL_CLASSES]
    each = _TRIAL_IMAGES // len(classes)
    return np.concatenate([rows[validation.labels[rows] == label][:each] for label in classes])
