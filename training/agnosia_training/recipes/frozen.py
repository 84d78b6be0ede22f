"""Fit a head on a frozen pretrained backbone, or on two: the recipe for photos."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from agnosia.model.precision import device_for
from agnosia.model.sketches import sketch
from agnosia.schemas.choices import Precision
from agnosia_training.compute import distributed
from agnosia_training.compute.device import choose_device
from agnosia_training.data.corpus import Corpus, Files
from agnosia_training.export.agreement import ScoredGraph, compare
from agnosia_training.export.backbone_graphs import (
    backbone_graph,
    check_backbone_graph,
    quantised_backbone_graph,
)
from agnosia_training.export.graph import concatenate_backbones, export_head, join
from agnosia_training.features.extractor import Extractor
from agnosia_training.methods.head.suspects import Suspect
from agnosia_training.methods.head.validation import Heads, Validation
from agnosia_training.networks.backbones import Backbone, ConvolutionalBackbone, JoinedBackbones
from agnosia_training.recipes.cross_fitting import (
    add_closeness,
    as_trained,
    check_fp16,
    each_precision,
    prepare_validation,
    scored_graph,
    set_suspects_aside,
    some_pixels,
)
from agnosia_training.recipes.job import Job, Trained
from agnosia_training.recipes.second_backbone import try_second_backbone


@dataclass(frozen=True)
class FrozenModel:
    """Heads on a frozen backbone. `validation` holds the extractor's embeddings of the corpus."""

    backbone: Backbone
    extractor: Extractor
    corpus: Corpus
    validation: Validation
    heads: Heads
    suspects: Sequence[Suspect]


def fit_frozen(files: Files, backbone: Backbone, second_name: str | None, job: Job) -> FrozenModel:
    """`second_name` names a backbone to join to the first, if validation shows a clear gain."""
    choose_device("cpu")  # The head is small. The backbone runs in ONNX Runtime.
    rule, reporter = backbone.rule, job.reporter
    extractor = Extractor(backbone_graph(backbone, reporter), rule, job.device, reporter)
    corpus, embeddings = extractor.corpus(files)
    distributed.go_on_alone()
    unscreened, photo_folds = prepare_validation(corpus, embeddings, extractor.textures(), job)
    unscreened = add_closeness(unscreened, reporter)
    validation, suspects = set_suspects_aside(unscreened, photo_folds)

    if second_name and (second := try_second_backbone(second_name, rule, corpus, validation, job)):
        embeddings = np.hstack([embeddings, second.extractor.embeddings(corpus.samples)])
        textures = np.hstack([validation.textures, second.extractor.textures()])
        validation, suspects = set_suspects_aside(unscreened.on(embeddings, textures), photo_folds)
        backbone = JoinedBackbones(backbone, second.backbone)
        graph = concatenate_backbones(extractor.graph, second.extractor.graph)
        extractor = Extractor(graph, rule, job.device, reporter)

    reporter.say("Fitting and cross-validating the head.")
    return FrozenModel(backbone, extractor, corpus, validation, validation.fit_heads(), suspects)


def export_and_score(model: FrozenModel, job: Job) -> Trained:
    """Join the head to the extractor's graph, and make the quantised graphs."""
    backbone, corpus, rule = model.backbone, model.corpus, model.backbone.rule
    embeddings, pixels = model.validation.embeddings[:, 0], some_pixels(corpus, rule)
    check_backbone_graph(model.extractor.graph, backbone, pixels)
    head = export_head(model.heads.served, job.method, embeddings)
    sketches, answers = sketch(embeddings), model.heads.cross_fit(embeddings, job.method)
    full = scored_graph(join(model.extractor.graph, head), corpus, sketches, *answers)
    rows = answers[0].rows

    def reduced(precision: Precision, *, pruned: bool = False) -> Extractor:
        graph = quantised_backbone_graph(
            model.extractor.graph, precision, rule, corpus, job.reporter, pruned=pruned
        )
        device = device_for(precision, job.device)
        return Extractor(graph, rule, device, job.reporter, quantised=True)

    def in_fp16() -> ScoredGraph:
        extractor = reduced("fp16")
        graph = join(extractor.graph, head)
        if extractor.device == "cpu":
            check_fp16(extractor.embed_pixels(pixels), model.extractor.embed_pixels(pixels))
            return replace(full, graph=graph)
        rounded = model.heads.cross_fit(extractor.embeddings(corpus.samples), job.method)
        return scored_graph(graph, corpus, sketches, *rounded)

    def in_int8(*, pruned: bool) -> ScoredGraph:
        """Heads of its own take up whatever rounding and pruning do to every image alike."""
        extractor = reduced("int8", pruned=pruned)
        rounded = extractor.embeddings(corpus.samples)
        heads = model.validation.on(rounded, extractor.textures()).fit_heads()
        graph = join(extractor.graph, export_head(heads.served, job.method, rounded))
        scored = scored_graph(graph, corpus, sketches, *heads.cross_fit(rounded, job.method))
        return replace(scored, refitted=True, pruned=pruned)

    def quantise(precision: Precision) -> ScoredGraph:
        if precision == "fp16":
            return in_fp16()
        if _may_prune(model):
            smaller = in_int8(pruned=True)
            if (quality := compare(full, smaller, corpus.labels[rows])).close:
                return smaller
            job.reporter.say(f"Pruning: not used, as {quality}.")
        return in_int8(pruned=False)

    quantised = each_precision(quantise, len(rows), job)
    trained = as_trained(full, quantised, backbone, rule, corpus, rows, sketches)
    return replace(trained, suspects=model.suspects)


def _may_prune(model: FrozenModel) -> bool:
    """Broad classes need all of a backbone's channels. With one class, no loss would show."""
    narrow = not model.validation.settings.floor
    convolutional = isinstance(model.backbone, ConvolutionalBackbone)
    return narrow and convolutional and len(model.corpus.classes) > 1
