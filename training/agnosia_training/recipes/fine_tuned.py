"""Fit a head on the frozen backbone, then train both together."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from agnosia.model.sketches import sketch
from agnosia_training.compute.device import choose_device
from agnosia_training.data import augment, background
from agnosia_training.data.batches import balanced_order
from agnosia_training.data.corpus import Files, decode_corpus
from agnosia_training.data.tensors import BACKGROUND, Batch, to_images
from agnosia_training.export.backbone_graphs import backbone_graph
from agnosia_training.features.extractor import Extractor
from agnosia_training.methods.losses import Loss
from agnosia_training.methods.training_loop import Schedule, fit
from agnosia_training.networks.backbones import Backbone
from agnosia_training.networks.open_set import OpenSetNetwork
from agnosia_training.recipes.cross_fitting import add_closeness, prepare_validation
from agnosia_training.recipes.job import Job, Trained
from agnosia_training.recipes.whole_network import (
    HoldOutTarget,
    checkpoint_for,
    export_and_score,
    split,
)

# A gentle schedule, since the head is fixed to the frozen features. It has not been benchmarked.
_EPOCHS = 4
_LEARNING_RATE = 1e-5
_KNOWN = 12  # Images in a batch.
_REAL = 3
_BACKGROUND_WEIGHT = 0.3


def fine_tune(
    files: Files, backbone: Backbone, epochs: int | None, target: HoldOutTarget, job: Job
) -> Trained:
    device, rule, reporter = choose_device(job.device), backbone.rule, job.reporter
    extractor = Extractor(backbone_graph(backbone, reporter), rule, job.device, reporter)
    corpus, embeddings = extractor.corpus(files)
    pixels = decode_corpus(corpus, rule, reporter)
    parts = split(corpus, sketch(embeddings), target, job.seed)
    rest = corpus.only(parts.trained), embeddings[parts.trained]
    validation = add_closeness(prepare_validation(*rest, extractor.textures(), job)[0], reporter)

    network = OpenSetNetwork(backbone, validation.fit_all())  # The head stays as it was fitted.
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    known = torch.from_numpy(np.flatnonzero(corpus.known & parts.trained))
    negatives = torch.from_numpy(np.flatnonzero(~corpus.known & parts.trained))
    stored, labels = torch.from_numpy(pixels), torch.from_numpy(corpus.labels)
    order = known[balanced_order(labels[known])]
    schedule = Schedule(epochs or _EPOCHS, math.ceil(len(order) / _KNOWN), _LEARNING_RATE)

    def epoch(_: int) -> Iterator[Batch]:
        for chosen in order[torch.randperm(len(order))].tensor_split(schedule.steps):
            rows = torch.cat([chosen, negatives[torch.randperm(len(negatives))[:_REAL]]])
            images = augment.reframe(to_images(stored[rows].to(device)))
            targets = labels[rows].to(device)
            if job.method != "softmax":
                images = torch.cat([images, background.textures(images[:1])])
                targets = torch.cat([targets, targets.new_full((1,), BACKGROUND)])
            yield Batch(
                images, targets, torch.where(targets == BACKGROUND, _BACKGROUND_WEIGHT, 1.0)
            )

    reporter.say(f"Fine-tuning for {schedule.epochs} epochs on {device.type}.")
    loss = Loss(job.method, validation.settings.xi, validation.settings.magnitude_weight)
    checkpoint = checkpoint_for(corpus, extractor.key, schedule, loss, job.seed)
    fit(network, epoch, loss, schedule, seed=job.seed, checkpoint=checkpoint, reporter=reporter)
    return export_and_score(network, backbone.name, rule, corpus, pixels, parts, [checkpoint], job)
