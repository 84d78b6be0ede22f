"""Fit a head on a frozen pretrained backbone: the recipe for photos."""

from dataclasses import dataclass

import numpy as np
import torch

from agnosia.arrays import Floats
from agnosia.duplicates import sketch
from agnosia.images import decode_all
from agnosia.progress import Reporter
from agnosia.scoring import Scored
from agnosia_training.data.corpus import Corpus, Files
from agnosia_training.data.features import Extractor
from agnosia_training.data.groups import (
    FOLDS,
    NO_FOLD,
    capture_times,
    duplicate_distance,
    grouped_folds,
)
from agnosia_training.device import choose_device
from agnosia_training.export import export
from agnosia_training.head.fit import Examples, HeadSettings, fit_head
from agnosia_training.head.validation import SEARCH_FITS, Answers, Validation
from agnosia_training.networks.open_set import Head, OpenSetNetwork
from agnosia_training.networks.pretrained import Pretrained
from agnosia_training.options import Options
from agnosia_training.recipes.trained import LOOK_ALIKES, Trained, nothing_to_hold_out


@dataclass(frozen=True)
class FittedHead:
    head: Head
    settings: HeadSettings
    known: Answers
    look_alikes: Answers | None
    duplicate_distance: float


def train_head(files: Files, backbone: Pretrained, options: Options, reporter: Reporter) -> Trained:
    choose_device("cpu")  # The head is small. The backbone runs in ONNX Runtime.
    extractor = Extractor(backbone, options.device, reporter)
    corpus, embeddings = extractor.corpus(files)
    fitted = choose_and_fit(corpus, embeddings, extractor.textures(), options, reporter)

    some = corpus.samples[:: max(len(corpus.samples) // 10, 1)]
    pixels, _ = decode_all((sample.source for sample in some), backbone.rule)
    network = OpenSetNetwork(backbone, fitted.head)
    graph = export(network, options.method, backbone.rule, pixels, extractor.graph)

    def scored(answers: Answers) -> Scored:
        samples, sketches = corpus.pick(answers.rows), sketch(embeddings[answers.rows, 0])
        return Scored(samples, answers.closest, answers.score, answers.magnitude, sketches)

    return Trained(
        graph=graph,
        rule=backbone.rule,
        backbone=backbone.name,
        corpus=corpus,
        seen=np.ones(len(corpus.samples), bool),
        basis="cross-fitted",
        rows=fitted.known.rows,
        known=scored(fitted.known),
        duplicate_distance=fitted.duplicate_distance,
        unknown={LOOK_ALIKES: scored(fitted.look_alikes)} if fitted.look_alikes else {},
    )


def choose_and_fit(
    corpus: Corpus, embeddings: Floats, textures: Floats, options: Options, reporter: Reporter
) -> FittedHead:
    """Search for the head's settings, cross-validate them, and fit the head on everything."""
    samples, labels = corpus.pick(corpus.known), corpus.labels[corpus.known]
    sketches = sketch(embeddings[corpus.known, 0])
    distance = duplicate_distance(sketches, labels)
    folds = np.full(len(corpus.labels), NO_FOLD)
    folds[corpus.known] = grouped_folds(samples, labels, capture_times(samples), sketches, distance)
    if (folds == NO_FOLD).all():
        raise nothing_to_hold_out()
    kind = {name: number for number, name in enumerate(corpus.background_classes)}
    kinds = np.array([kind.get(sample.label or "", -1) for sample in corpus.samples])

    examples = Examples(torch.from_numpy(embeddings), torch.from_numpy(corpus.labels))
    with reporter.task("Cross-validating", SEARCH_FITS + 2 * FOLDS) as advance:
        validation = Validation(
            embeddings,
            corpus.labels,
            folds,
            kinds,
            torch.from_numpy(textures),
            options.method,
            options.seed,
            advance,
        )
        settings, how = validation.search()
        known, look_alikes = validation.cross_fitted(settings), validation.look_alikes(settings)
    reporter.say(
        f"Head: ξ = {settings.xi:g}, λ = {settings.weight:g}, γ = {settings.sharpness:g} ({how})."
    )
    head = fit_head(examples, validation.textures, options.method, settings, options.seed)
    return FittedHead(head, settings, known, look_alikes, distance)
