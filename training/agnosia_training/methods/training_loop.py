"""The training loop for a whole network."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from agnosia.errors import TrainingError
from agnosia.system.progress import Reporter
from agnosia_training.compute import distributed
from agnosia_training.compute.cache import read_cached, write_cached
from agnosia_training.compute.device import mixed_precision, precision
from agnosia_training.data.tensors import Epoch

_WARM_UP = 0.1  # The share of the steps over which the learning rate rises. It then falls to 0.


@dataclass(frozen=True)
class Schedule:
    epochs: int
    steps: int  # In one epoch.
    learning_rate: float
    weight_decay: float = 0.05


def fit(
    network: nn.Module,
    epoch: Epoch,
    loss: Callable[[Tensor, Tensor, Tensor], Tensor],
    schedule: Schedule,
    *,
    seed: int,
    checkpoint: Path,
    reporter: Reporter,
) -> None:
    """Train in place. A run that finds `checkpoint` goes on from it, to the same result.

    Under torchrun each process takes a slice of every batch, so the steps stay the same.
    """
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    device = parameters[0].device
    total = schedule.epochs * schedule.steps
    optimizer = torch.optim.AdamW(
        parameters, schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
    )
    corners = [-1, _WARM_UP * total - 1, _WARM_UP * total, total], [0, 1, 1, 0]
    ramp = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda s: float(np.interp(s, *corners)))
    scaler = torch.amp.GradScaler(device.type, enabled=precision(device) == torch.float16)

    distributed.check_same(checkpoint.name)
    rank, processes = distributed.rank(), distributed.size()
    saved = distributed.gather(None if rank else read_cached(checkpoint))
    done = 0
    if saved[0]:
        state = torch.load(io.BytesIO(saved[0]), device, weights_only=True)
        network.load_state_dict(state["network"])
        optimizer.load_state_dict(state["optimizer"])
        ramp.load_state_dict(state["ramp"])
        if state["scaler"]:  # It is empty from a run that needed no scaling.
            scaler.load_state_dict(state["scaler"])
        done = state["epochs"]
        reporter.say(f"Resuming after epoch {done} of {schedule.epochs}.")

    shared = DistributedDataParallel(network) if processes > 1 else network
    network.train()
    with reporter.task("Training", total, done * schedule.steps) as advance:
        for number in range(done, schedule.epochs):
            torch.manual_seed(seed * 100_003 + number)
            for batch in epoch(number):
                if processes > max(len(batch.labels) // 2, 1):
                    raise TrainingError(f"The batches are too small for {processes} processes.")
                images, labels, weights = (part[rank::processes] for part in batch)
                with mixed_precision(device):
                    output = shared(channels_last(images))
                losses = loss(output.logits, output.features, labels)
                mean = (losses * weights).sum() * processes / batch.weights.sum()
                optimizer.zero_grad()
                scaler.scale(mean).backward()  # type: ignore[no-untyped-call]
                scaler.step(optimizer)
                scaler.update()
                ramp.step()
                advance(1)
            if not mean.isfinite():
                raise TrainingError("Training diverged. Try another --seed.")
            if rank:
                continue
            state = {
                "network": network.state_dict(),
                "optimizer": optimizer.state_dict(),
                "ramp": ramp.state_dict(),
                "scaler": scaler.state_dict(),
                "epochs": number + 1,
            }
            torch.save(state, buffer := io.BytesIO())
            write_cached(checkpoint, buffer.getvalue())
    network.eval()


def channels_last(inputs: Tensor) -> Tensor:
    """Lay images out as convolutions run fastest. Other inputs pass unchanged."""
    return inputs.contiguous(memory_format=torch.channels_last) if inputs.ndim == 4 else inputs
