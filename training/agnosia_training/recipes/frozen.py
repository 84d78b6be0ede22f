"""Fit a head on a frozen pretrained backbone: the recipe for photos."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from agnosia.calibration.predictions import Scored
from agnosia.imaging.decoding import decode_all
from agnosia.model.sketches import sketch
from agnosia.schemas.arrays import Floats, Mask
from agnosia.schemas.choices import Precision
from agnosia.system.progress import Reporter
from agnosia_training.compute import distributed
from agnosia_training.compute.device import choose_device
from agnosia_training.data.corpus import Corpus, Files
from agnosia_training.data.groups import (
    FOLDS,
    NO_FOLD,
    capture_times,
    duplicate_distance,
    grouped_folds,
)
from agnosia_training.export.graph import export, join
from agnosia_training.features.extractor import Extractor
from agnosia_training.methods.head.fit import HeadSettings
from agnosia_training.methods.head.validation import SEARCH_FITS, Answers, Validation, answers
from agnosia_training.networks.open_set import OpenSetNetwork
from agnosia_training.networks.pretrained import Pretrained
from agnosia_training.options import Options
from agnosia_training.recipes.trained import LOOK_ALIKES, Trained, Variant, nothing_to_hold_out


@dataclass(frozen=True)
class FittedHead:
    head: nn.Module
    settings: HeadSettings
    # From a graph's `pooled` output for each image, the answers for known images and look-alikes.
    cross_fit: Callable[[Floats], tuple[Answers, Answers | None]]


def train_head(files: Files, backbone: Pretrained, options: Options, reporter: Reporter) -> Trained:
    choose_device("cpu")  # The head is small. The backbone runs in ONNX Runtime.
    extractor = Extractor(backbone, backbone.rule, options.device, reporter)
    corpus, embeddings = extractor.corpus(files)
    distributed.go_on_alone()
    fitted = choose_and_fit(corpus, embeddings, extractor.textures(), options, reporter)
    return finish(backbone, backbone.name, extractor, corpus, embeddings[:, 0], fitted, options)


def choose_and_fit(
    corpus: Corpus, embeddings: Floats, textures: Floats, options: Options, reporter: Reporter
) -> FittedHead:
    """Search for the head's settings, cross-validate them, and fit the head on everything."""
    with reporter.task("Cross-validating", SEARCH_FITS + 2 * FOLDS + 1) as advance:
        validation = validation_for(corpus, embeddings, textures, options, advance)
        settings = search(validation, reporter)
        known = validation.fit_each(validation.image_rounds(), settings)
        absent = validation.fit_each(validation.class_rounds(), settings)
        head = validation.fit(everything(corpus), settings)[0]

    def cross_fit(pooled: Floats) -> tuple[Answers, Answers | None]:
        look_alikes = answers(absent, pooled, options.method) if absent else None
        return answers(known, pooled, options.method), look_alikes

    return FittedHead(head, settings, cross_fit)


def everything(corpus: Corpus) -> Mask:
    return np.ones(len(corpus.samples), bool)


def search(validation: Validation, reporter: Reporter) -> HeadSettings:
    settings, how = validation.search()
    reporter.say(
        f"Head: ξ = {settings.xi:g}, λ = {settings.weight:g}, γ = {settings.sharpness:g} ({how})."
    )
    return settings


def validation_for(
    corpus: Corpus,
    embeddings: Floats,
    textures: Floats,
    options: Options,
    advance: Callable[[int], None],
) -> Validation:
    samples, labels = corpus.pick(corpus.known), corpus.labels[corpus.known]
    sketches = sketch(embeddings[corpus.known, 0])
    distance = duplicate_distance(sketches, labels)
    folds = np.full(len(corpus.labels), NO_FOLD)
    folds[corpus.known] = grouped_folds(samples, labels, capture_times(samples), sketches, distance)
    if (folds == NO_FOLD).all():
        raise nothing_to_hold_out()
    kind = {name: number for number, name in enumerate(corpus.background_classes)}
    kinds = np.array([kind.get(sample.label or "", -1) for sample in corpus.samples])
    made = torch.from_numpy(textures)
    return Validation(
        embeddings, corpus.labels, folds, kinds, made, options.method, options.seed, advance
    )


def finish(
    backbone: nn.Module,
    name: str,
    extractor: Extractor,
    corpus: Corpus,
    pooled: Floats,
    fitted: FittedHead,
    options: Options,
) -> Trained:
    """Join the head to the backbone's graph. `pooled` is that graph's output for each image."""
    some = corpus.samples[:: max(len(corpus.samples) // 10, 1)]
    pixels, _ = decode_all((sample.source for sample in some), extractor.rule)
    network = OpenSetNetwork(backbone, fitted.head)
    exported = export(network, options.method, extractor.rule, pixels, extractor.graph)
    sketches = sketch((pooled if pooled.ndim == 2 else pooled[:, 0]).astype(np.float32))

    def variant(graph: bytes, known: Answers, others: Answers | None) -> Variant:
        def scored(own: Answers) -> Scored:
            return own.with_samples(corpus.pick(own.rows), sketches[own.rows])

        return Variant(graph, scored(known), {LOOK_ALIKES: scored(others)} if others else {})

    def reduce(precision: Precision) -> Variant:
        reduced = extractor.reduced(precision, corpus)
        own = reduced.embeddings(corpus.samples).reshape(pooled.shape)
        return variant(join(reduced.graph, exported.head), *fitted.cross_fit(own))

    known, look_alikes = fitted.cross_fit(pooled)
    return Trained(
        fp32=variant(exported.graph, known, look_alikes),
        reduce=reduce,
        rule=extractor.rule,
        backbone=name,
        corpus=corpus,
        seen=everything(corpus),
        basis="cross-fitted",
        rows=known.rows,
        duplicate_distance=duplicate_distance(sketches[corpus.known], corpus.labels[corpus.known]),
    )
