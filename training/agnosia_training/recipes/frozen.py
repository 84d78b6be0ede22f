"""Fit a head on a frozen pretrained backbone, or on two: the recipe for photos."""

from dataclasses import replace

import numpy as np

from agnosia_training.compute import distributed
from agnosia_training.compute.device import choose_device
from agnosia_training.data.corpus import Files
from agnosia_training.export.backbone_graphs import backbone_graph
from agnosia_training.export.graph import concatenate_backbones
from agnosia_training.features.extractor import Extractor
from agnosia_training.networks.backbones import Backbone, JoinedBackbones
from agnosia_training.recipes.cross_fitting import (
    FoldHeads,
    FrozenModel,
    add_closeness,
    prepare_validation,
    set_suspects_aside,
)
from agnosia_training.recipes.job import Job
from agnosia_training.recipes.second_backbone import try_second_backbone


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
        unscreened = replace(unscreened, embeddings=embeddings[:, None], textures=textures)
        validation, suspects = set_suspects_aside(unscreened, photo_folds)
        backbone = JoinedBackbones(backbone, second.backbone)
        graph = concatenate_backbones(extractor.graph, second.extractor.graph)
        extractor = Extractor(graph, rule, job.device, reporter)

    reporter.say("Fitting and cross-validating the head.")
    without_classes = validation.fit_without_each_class()
    return FrozenModel(
        backbone,
        extractor,
        corpus,
        embeddings,
        head=validation.fit_all(),
        without_images=FoldHeads(validation.fit_without_each_fold(), job.method),
        without_classes=FoldHeads(without_classes, job.method) if without_classes else None,
        suspects=suspects,
    )
