"""Fit a head on the frozen backbone, then train both together."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from agnosia.model.sketches import sketch
from agnosia.system.progress import Reporter
from agnosia_training.compute.device import choose_device
from agnosia_training.data import augment, background
from agnosia_training.data.batches import balanced_order
from agnosia_training.data.corpus import Files, decode_corpus
from agnosia_training.data.tensors import BACKGROUND, Batch, to_images
from agnosia_training.features.extractor import Extractor
from agnosia_training.methods.losses import Loss
from agnosia_training.methods.training_loop import Schedule, fit
from agnosia_training.networks.open_set import OpenSetNetwork
from agnosia_training.networks.pretrained import Pretrained
from agnosia_training.options import Options
from agnosia_training.recipes.frozen import choose_and_fit
from agnosia_training.recipes.holdout import checkpoint_for, finish, split
from agnosia_training.recipes.trained import Trained

_EPOCHS = 4
_LEARNING_RATE = 1e-5
_KNOWN = 12  # Images in a batch.
_REAL = 3
_BACKGROUND_WEIGHT = 0.3


def fine_tune(files: Files, backbone: Pretrained, options: Options, reporter: Reporter) -> Trained:
    device = choose_device(options.device)
    extractor = Extractor(backbone, backbone.rule, options.device, reporter)
    corpus, embeddings = extractor.corpus(files)
    pixels = decode_corpus(corpus, backbone.rule, reporter)
    parts = split(corpus, sketch(embeddings[:, 0]), options)
    rest = corpus.only(parts.trained)
    fitted = choose_and_fit(
        rest, embeddings[parts.trained], extractor.textures(), options, reporter
    )

    network = OpenSetNetwork(backbone, fitted.head)  # The head stays as it was fitted.
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    known = torch.from_numpy(np.flatnonzero(corpus.known & parts.trained))
    negatives = torch.from_numpy(np.flatnonzero(~corpus.known & parts.trained))
    stored, labels = torch.from_numpy(pixels), torch.from_numpy(corpus.labels)
    order = known[balanced_order(labels[known])]
    schedule = Schedule(options.epochs or _EPOCHS, math.ceil(len(order) / _KNOWN), _LEARNING_RATE)

    def epoch(_: int) -> Iterator[Batch]:
        for chosen in order[torch.randperm(len(order))].tensor_split(schedule.steps):
            rows = torch.cat([chosen, negatives[torch.randperm(len(negatives))[:_REAL]]])
            images = augment.reframe(to_images(stored[rows].to(device)))
            targets = labels[rows].to(device)
            if options.method != "softmax":
                images = torch.cat([images, background.textures(images[:1])])
                targets = torch.cat([targets, targets.new_full((1,), BACKGROUND)])
            yield Batch(
                images, targets, torch.where(targets == BACKGROUND, _BACKGROUND_WEIGHT, 1.0)
            )

    reporter.say(f"Fine-tuning for {schedule.epochs} epochs on {device.type}.")
    loss = Loss(options.method, fitted.settings.xi, fitted.settings.weight)
    checkpoint = checkpoint_for(corpus, options, extractor.key, schedule, loss)
    fit(network, epoch, loss, schedule, seed=options.seed, checkpoint=checkpoint, reporter=reporter)
    trained = finish(network, backbone.name, backbone.rule, corpus, pixels, parts, options)
    checkpoint.unlink(missing_ok=True)
    return trained
