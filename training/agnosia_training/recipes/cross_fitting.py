"""The steps shared by recipes that fit only a head, and so can cross-validate it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from agnosia.errors import AgnosiaError, TrainingError
from agnosia.imaging.decoding import Pixels
from agnosia.model.precision import TOLERANCE
from agnosia.model.sketches import sketch
from agnosia.schemas.arrays import Floats, Indexes
from agnosia.schemas.choices import Precision
from agnosia.schemas.input_rule import InputRule
from agnosia.system.progress import Reporter
from agnosia_training.data.corpus import Corpus, decode_again
from agnosia_training.data.folds import NO_FOLD, cut_into_folds
from agnosia_training.data.groups import duplicate_distance, group_each_class
from agnosia_training.data.tensors import BACKGROUND
from agnosia_training.export.agreement import FEWEST_IMAGES, ScoredGraph
from agnosia_training.methods.head.settings import LIKENESS_ONLY, settings_for_breadth
from agnosia_training.methods.head.suspects import Suspect, find_suspects
from agnosia_training.methods.head.validation import CrossFitted, Validation
from agnosia_training.networks.backbones import Backbone, licence_of
from agnosia_training.recipes.job import LEFT_OUT_CLASSES, Job, Trained, nothing_to_hold_out

# A head that misses a fifth of a small set scores lower than the served one, which would lower the
# threshold. In a large set it does not, and fits cost more.
_FOLDS_IF_SMALL, _FOLDS_IF_LARGE, _SMALL_SET = 10, 5, 400
_SCREENING_FOLDS = 5
_CHECKED_IMAGES = 10


def prepare_validation(
    corpus: Corpus, embeddings: Floats, textures: Floats, job: Job
) -> tuple[Validation, Indexes]:
    """Cut the images into folds. Also return folds that keep only copies and known groups whole."""
    classes = group_each_class(corpus.samples, corpus.labels, sketch(embeddings))
    count = _FOLDS_IF_SMALL if corpus.known.sum() <= _SMALL_SET else _FOLDS_IF_LARGE
    folds = cut_into_folds(classes, embeddings, count)
    if (folds.by_scene == NO_FOLD).all():
        raise nothing_to_hold_out()
    job.reporter.say(
        "Validation: many photos look like shots of one scene, so whole scenes are held out."
        if folds.clumped
        else "Validation: only copies, bursts and subfolders are held out together, since the "
        "other photos look independent."
    )
    trusted = np.ones(len(embeddings), bool)
    validation = Validation(
        embeddings[:, None],
        corpus.labels,
        folds.by_scene,
        trusted,
        textures,
        job.method,
        LIKENESS_ONLY,
        job.seed,
    )
    return validation, folds.by_photo


def add_closeness(validation: Validation, reporter: Reporter) -> Validation:
    """Choose an Objectosphere head's settings from the data. Other methods' scores ignore ‖F‖."""
    if validation.method != "objectosphere":
        return validation
    known = validation.labels != BACKGROUND
    settings = settings_for_breadth(validation.embeddings[known, 0], validation.labels[known])
    reporter.say(
        "Score: the classes are broad, so an image's distance from its class counts most."
        if settings.floor
        else "Score: the classes are narrow, so likeness to the training images counts most."
    )
    return replace(validation, settings=settings)


def set_suspects_aside(validation: Validation, folds: Indexes) -> tuple[Validation, list[Suspect]]:
    """Look for wrong labels. Folds of whole scenes would make every hard scene a suspect."""
    fewer = np.where(folds == NO_FOLD, NO_FOLD, folds % _SCREENING_FOLDS)
    suspects = find_suspects(replace(validation, folds=fewer))
    trusted = validation.trusted.copy()
    trusted[[suspect.row for suspect in suspects if suspect.clear]] = False
    return replace(validation, trusted=trusted), suspects


def some_pixels(corpus: Corpus, rule: InputRule) -> Pixels:
    """Decode a few images from all over the corpus, to check a graph on."""
    step = max(len(corpus.samples) // _CHECKED_IMAGES, 1)
    return decode_again(corpus.samples[::step][:_CHECKED_IMAGES], rule)


def scored_graph(
    graph: bytes,
    corpus: Corpus,
    sketches: Floats,
    known: CrossFitted,
    left_out_classes: CrossFitted | None = None,
) -> ScoredGraph:
    sets = [
        answers.with_samples(corpus.pick(answers.rows), sketches[answers.rows])
        for answers in filter(None, (known, left_out_classes))
    ]
    return ScoredGraph(graph, sets[0], dict(zip([LEFT_OUT_CLASSES], sets[1:], strict=False)))


def each_precision(
    quantise: Callable[[Precision], ScoredGraph], scored_images: int, job: Job
) -> dict[Precision, ScoredGraph | AgnosiaError]:
    """Make each graph that the job asks for, or give the reason why that failed."""
    graphs: dict[Precision, ScoredGraph | AgnosiaError] = {}
    for precision in job.quantised if scored_images >= FEWEST_IMAGES else ():
        try:
            graphs[precision] = quantise(precision)
        except AgnosiaError as error:
            graphs[precision] = error
    return graphs


def check_fp16(embeddings: Floats, in_fp32: Floats) -> None:
    """A CPU computes fp16 in float32, so a pass over every image would only repeat fp32's."""
    moved = np.linalg.norm(sketch(embeddings) - sketch(in_fp32), axis=1).max()
    if not moved <= TOLERANCE["fp16"]:
        raise TrainingError(f"It moves an image's embedding by {moved:.1%} of its length.")


def as_trained(
    full: ScoredGraph,
    quantised: dict[Precision, ScoredGraph | AgnosiaError],
    backbone: Backbone,
    rule: InputRule,
    corpus: Corpus,
    rows: Indexes,
    sketches: Floats,
) -> Trained:
    return Trained(
        fp32=full,
        quantised=quantised,
        rule=rule,
        backbone=backbone.name,
        backbone_licence=licence_of(backbone),
        corpus=corpus,
        seen=np.ones(len(corpus.samples), bool),
        basis="cross-fitted",
        rows=rows,
        duplicate_distance=duplicate_distance(sketches[corpus.known], corpus.labels[corpus.known]),
    )
