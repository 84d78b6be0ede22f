"""The training loop for a whole network."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from agnosia.errors import TrainingError
from agnosia.system.progress import Reporter
from agnosia_training.compute import distributed
from agnosia_training.compute.device import mixed_precision, precision
from agnosia_training.data.tensors import Epoch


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
    optimizer = torch.optim.AdamW(parameters, weight_decay=schedule.weight_decay, fused=True)
    scaler = torch.amp.GradScaler(device.type, enabled=precision(device) == torch.float16)

    distributed.check_same(checkpoint.name)
    rank, processes = distributed.rank(), distributed.size()
    saved = distributed.gather(checkpoint.read_bytes() if not rank and checkpoint.exists() else b"")
    done = 0
    if saved[0]:
        state = torch.load(io.BytesIO(saved[0]), device, weights_only=True)
        network.load_state_dict(state["network"])
        optimizer.load_state_dict(state["optimizer"])
        scaler.load_state_dict(state["scaler"])
        done = state["epochs"]
        reporter.say(f"Resuming after epoch {done} of {schedule.epochs}.")

    shared = DistributedDataParallel(network) if processes > 1 else network
    network.train()
    with reporter.task("Training", total, done * schedule.steps) as advance:
        for number in range(done, schedule.epochs):
            torch.manual_seed(seed * 100_003 + number)
            for step, batch in enumerate(epoch(number), number * schedule.steps):
                ramp = min((step + 1) / (0.1 * total), (total - step) / (0.9 * total), 1)
                optimizer.param_groups[0]["lr"] = schedule.learning_rate * ramp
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
                advance(1)
            if not mean.isfinite():
                raise TrainingError("Training diverged. Try another --seed.")
            if rank:
                continue
            state = {
                "network": network.state_dict(),
                "optimizer": optimizer.state_dict(),
                "scaler": scaler.state_dict(),
                "epochs": number + 1,
            }
            checkpoint.parent.mkdir(parents=True, exist_ok=True)
            torch.save(state, checkpoint.with_suffix(".partial"))
            checkpoint.with_suffix(".partial").replace(checkpoint)
    network.eval()


def channels_last(inputs: Tensor) -> Tensor:
    """Lay images out as convolutions run fastest. Other inputs pass unchanged."""
    return inputs.contiguous(memory_format=torch.channels_last) if inputs.ndim == 4 else inputs
