"""Train the small network from scratch, for many small images."""

import numpy as np
import torch

from agnosia.arrays import Floats
from agnosia.duplicates import sketch
from agnosia.images import InputRule, Pixels
from agnosia.progress import Reporter
from agnosia_training.data.batches import SmallBatches
from agnosia_training.data.corpus import Files, load_pixels
from agnosia_training.device import choose_device
from agnosia_training.fit import Schedule, fit
from agnosia_training.losses import Loss
from agnosia_training.networks.small import small_network
from agnosia_training.options import Options
from agnosia_training.recipes.holdout import checkpoint_for, finish, split
from agnosia_training.recipes.trained import Trained

XI = 20
WEIGHT = 1e-3  # λ
_LEARNING_RATE = 4e-3
_STEPS = 8000
_MOST_EPOCHS = 100


def train_from_scratch(
    files: Files, rule: InputRule, options: Options, reporter: Reporter
) -> Trained:
    device = choose_device(options.device)
    corpus, pixels = load_pixels(files, rule, reporter)
    parts = split(corpus, _pixel_sketches(pixels), options)
    known, background = corpus.known & parts.trained, ~corpus.known & parts.trained
    batches = SmallBatches(
        torch.from_numpy(pixels[known]).to(device),
        torch.from_numpy(corpus.labels[known]).to(device),
        None if options.method == "softmax" else torch.from_numpy(pixels[background]).to(device),
        glyphs=rule.fit == "glyph",
    )
    epochs = options.epochs or min(max(round(_STEPS / batches.steps), 2), _MOST_EPOCHS)
    schedule = Schedule(epochs, batches.steps, _LEARNING_RATE)
    reporter.say(f"Training for {epochs} epochs on {device.type}.")

    torch.manual_seed(options.seed)
    network = small_network(rule, len(corpus.classes), options.method)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    loss = Loss(options.method, XI, WEIGHT)
    checkpoint = checkpoint_for(corpus, options, rule, schedule, loss, network)
    fit(
        network,
        batches,
        loss,
        schedule,
        seed=options.seed,
        checkpoint=checkpoint,
        reporter=reporter,
    )
    trained = finish(network, "small", rule, corpus, pixels, parts, options)
    checkpoint.unlink(missing_ok=True)
    return trained


def _pixel_sketches(pixels: Pixels) -> Floats:
    blocks = np.array_split(pixels.reshape(len(pixels), -1), len(pixels) // 4096 + 1)
    return np.concatenate([sketch(block.astype(np.float32)) for block in blocks])
