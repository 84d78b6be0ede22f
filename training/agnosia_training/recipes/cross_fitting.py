"""The steps shared by recipes that fit only a head, and so can cross-validate it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from torch import nn

from agnosia.errors import AgnosiaError, TrainingError
from agnosia.imaging.decoding import decode_all
from agnosia.model.precision import TOLERANCE, device_for
from agnosia.model.sketches import sketch
from agnosia.schemas.arrays import Floats, Indexes
from agnosia.schemas.choices import Method, Precision
from agnosia.system.progress import Reporter
from agnosia_training.data.corpus import Corpus
from agnosia_training.data.folds import NO_FOLD, cut_into_folds
from agnosia_training.data.groups import duplicate_distance, group_each_class
from agnosia_training.data.tensors import BACKGROUND
from agnosia_training.export.agreement import FEWEST_IMAGES, ScoredGraph
from agnosia_training.export.backbone_graphs import quantised_backbone_graph
from agnosia_training.export.graph import export, join
from agnosia_training.features.extractor import Extractor, whole_images
from agnosia_training.methods.head.settings import LIKENESS_ONLY, settings_for_breadth
from agnosia_training.methods.head.suspects import Suspect, find_suspects
from agnosia_training.methods.head.validation import CrossFitted, FoldHead, Validation, cross_fit
from agnosia_training.networks.backbones import Backbone, JoinedBackbones, licence_of
from agnosia_training.networks.open_set import OpenSetNetwork
from agnosia_training.recipes.job import LEFT_OUT_CLASSES, Job, Trained, nothing_to_hold_out

# A head that misses a fifth of a small set scores lower than the served one, which would lower the
# threshold. In a large set it does not, and fits cost more.
_FOLDS_IF_SMALL, _FOLDS_IF_LARGE, _SMALL_SET = 10, 5, 400
_SCREENING_FOLDS = 5


class HeldOutHeads(Protocol):
    """Heads that were each fitted without some images."""

    def score(self, embeddings: Floats) -> CrossFitted:
        """Score those images, given a graph's embedding of every image in the corpus."""


@dataclass(frozen=True)
class FoldHeads:
    heads: list[FoldHead]
    method: Method

    def score(self, embeddings: Floats) -> CrossFitted:
        return cross_fit(self.heads, embeddings, self.method)


@dataclass(frozen=True)
class FrozenModel:
    """A head on a frozen backbone. `embeddings` are the extractor's, of the corpus."""

    backbone: Backbone
    extractor: Extractor
    corpus: Corpus
    embeddings: Floats
    head: nn.Module
    without_images: HeldOutHeads
    without_classes: HeldOutHeads | None
    suspects: Sequence[Suspect] = ()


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


def export_and_score(model: FrozenModel, job: Job) -> Trained:
    """Join the head to the extractor's graph, and to quantised versions of that."""
    backbone, extractor, corpus = model.backbone, model.extractor, model.corpus
    rule, some = backbone.rule, slice(None, None, max(len(corpus.samples) // 10, 1))
    pixels, _ = decode_all((sample.source for sample in corpus.samples[some]), rule)
    network = OpenSetNetwork(backbone, model.head)
    exported = export(network, job.method, rule, pixels, extractor.graph)
    sketches = sketch(whole_images(model.embeddings))
    full, rows = _score(model, exported.graph, model.embeddings, sketches)

    quantised: dict[Precision, ScoredGraph | AgnosiaError] = {}
    # Static INT8 moves a transformer's embedding too far, and the other half would gain little.
    wanted = [p for p in job.quantised if p != "int8" or not isinstance(backbone, JoinedBackbones)]
    for precision in wanted if len(rows) >= FEWEST_IMAGES else ():
        try:
            graph = quantised_backbone_graph(extractor.graph, precision, rule, corpus, job.reporter)
            device = device_for(precision, job.device)
            other = Extractor(graph, rule, device, job.reporter, quantised=True)
            whole = join(graph, exported.head)
            if precision == "fp16" and other.device == "cpu":
                # A CPU computes fp16 in float32. A pass over every image would only repeat fp32's.
                _check_alike(other.embeddings(corpus.samples[some]), sketches[some])
                quantised[precision] = replace(full, graph=whole)
            else:
                rounded = other.embeddings(corpus.samples)
                quantised[precision], _ = _score(model, whole, rounded, sketches)
        except AgnosiaError as error:
            quantised[precision] = error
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
        suspects=model.suspects,
    )


def _check_alike(embeddings: Floats, expected_sketches: Floats) -> None:
    moved = np.linalg.norm(sketch(whole_images(embeddings)) - expected_sketches, axis=1).max()
    if not moved <= TOLERANCE["fp16"]:
        raise TrainingError(f"It moves an image's embedding by {moved:.1%} of its length.")


def _score(
    model: FrozenModel, graph: bytes, embeddings: Floats, sketches: Floats
) -> tuple[ScoredGraph, Indexes]:
    corpus = model.corpus
    known, unknown = model.without_images.score(embeddings), {}
    if model.without_classes:
        absent = model.without_classes.score(embeddings)
        samples = corpus.pick(absent.rows)
        unknown[LEFT_OUT_CLASSES] = absent.with_samples(samples, sketches[absent.rows])
    scored = known.with_samples(corpus.pick(known.rows), sketches[known.rows])
    return ScoredGraph(graph, scored, unknown), known.rows
