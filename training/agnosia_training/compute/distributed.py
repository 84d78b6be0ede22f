"""Several processes under torchrun. They share out features and batches, and the first goes on.

Without torchrun there is one process, and each function here does nothing.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from agnosia.errors import DataError
from agnosia.schemas.choices import Device
from agnosia.system.hardware import cores

_TIMEOUT = timedelta(hours=12)  # One machine may have every feature cached, and another none.
_ALL_CORES = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()


class _Finished(BaseException):
    """Ends a process other than the first, once it has done its share."""


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


@contextmanager
def together(device: Device) -> Iterator[None]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    local, neighbours = int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])
    _use_cores(set(sorted(_ALL_CORES)[local::neighbours]), max(cores() // neighbours, 1))
    gpus = 0 if device == "cpu" else torch.cuda.device_count()  # This starts no CUDA context.
    if gpus:  # Each process sees one GPU, so that torch and ONNX Runtime agree on which.
        if neighbours > gpus:
            raise DataError(
                f"There are {neighbours} processes for {gpus} GPUs. Start one for each."
            )
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[local] if visible else str(local)
    distributed.init_process_group("cpu:gloo,cuda:nccl" if gpus else "gloo", timeout=_TIMEOUT)
    with suppress(_Finished):
        yield


def go_on_alone() -> None:
    """Return in the first process only, which gets the whole machine back."""
    if size() > 1:
        first = rank() == 0
        gather(None)
        distributed.destroy_process_group()
        if not first:
            raise _Finished
        _use_cores(_ALL_CORES)


def gather[T](value: T) -> list[T]:
    """Return every process's value, in the order of their ranks."""
    values: list[Any] = [value] * size()
    if size() > 1:
        distributed.all_gather_object(values, value)
    return values


def check_same(value: object) -> None:
    if any(other != value for other in gather(value)):
        raise DataError("The processes differ in their images or options. Give each the same.")


def _use_cores(allowed: set[int], threads: int | None = None) -> None:
    if allowed:
        os.sched_setaffinity(0, allowed)
    cores.cache_clear()
    torch.set_num_threads(threads or cores())
