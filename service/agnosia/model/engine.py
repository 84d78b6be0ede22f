"""Run a graph with ONNX Runtime, on a CPU or on CUDA."""

import math
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from agnosia.errors import BundleError, CudaStartError
from agnosia.imaging.decoding import Pixels
from agnosia.model.cuda import BATCH_SIZES, CudaSession, announce_fallback
from agnosia.model.sessions import StartSession, cpu_session
from agnosia.schemas.arrays import Floats
from agnosia.schemas.choices import Device
from agnosia.schemas.input_rule import InputRule
from agnosia.system.hardware import cores, has_nvidia_driver
from agnosia.system.parallel import map_chunks

_CPU_BATCHES = {32: 64, 64: 16, 256: 8, 512: 2}  # By side. Larger ones fall out of the cache.
_SMALL_SIDE = 64


class Outputs(NamedTuple):
    """A graph's outputs, one row an image."""

    probabilities: Floats
    magnitude: Floats
    score: Floats
    embedding: Floats
    region: Floats | None = None  # The box that decided, as shares of the input.
    heat: Floats | None = None  # N×h×w over the input: how strange each place is. Defects pass 1.


class Engine:
    """A loaded graph. Threads may call `run` at once; on CUDA they take turns.

    On a CPU, a batch runs on its caller's thread alone, which gives the most images a second.
    `use_all_cores` spreads it over `threads` cores instead, if nothing else is running.
    `start_session` replaces `cpu_session`, for sessions that share memory. `try_out` runs one image
    at once, so that a graph which cannot run raises `BundleError` here.
    """

    def __init__(
        self,
        graph: bytes,
        rule: InputRule,
        device: Device = "auto",
        threads: int | None = None,
        start_session: StartSession | None = None,
        *,
        try_out: bool = True,
    ) -> None:
        self.rule = rule
        self._wide_session: Any = None
        self._start_wide_session: Callable[[], Any] | None = None
        self._callers: set[int] = set()
        self.cuda = _start_cuda(graph, rule, device)
        self.device: Literal["cpu", "cuda"] = "cuda" if self.cuda else "cpu"
        if self.cuda:
            self.output_names, self.max_batch = self.cuda.output_names, max(BATCH_SIZES)
            return
        side = math.sqrt(rule.pixel_count)
        self.max_batch = next((n for most, n in _CPU_BATCHES.items() if side <= most), 1)
        start_session = start_session or cpu_session
        if (threads := threads or cores()) > 1 and side > _SMALL_SIDE:
            self._start_wide_session = partial(start_session, graph, threads)
        try:
            self._session = start_session(graph, 1)
            self.output_names = [output.name for output in self._session.get_outputs()]
            if try_out:
                self._run(np.zeros((1, *rule.shape), np.uint8))
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise BundleError(f"ONNX Runtime cannot run the bundle's graph: {error}") from error

    def run(self, pixels: Pixels, *, use_all_cores: bool = False) -> Outputs:
        """Score N×H×W×C pixels, for any N."""
        return Outputs(**self.compute(pixels, use_all_cores=use_all_cores))

    def compute(self, pixels: Pixels, *, use_all_cores: bool = False) -> dict[str, Floats]:
        """Return whatever outputs the graph has, by name."""
        if len(pixels) <= self.max_batch:
            return dict(zip(self.output_names, self._run(pixels, use_all_cores), strict=True))
        parts = map_chunks(lambda rows: [self._run(np.array(rows))], pixels, self.max_batch)
        return dict(
            zip(self.output_names, map(np.concatenate, zip(*parts, strict=True)), strict=True)
        )

    def _run(self, pixels: Pixels, use_all_cores: bool = False) -> list[Floats]:
        if self.cuda:
            return self.cuda.run(pixels)
        if not len(pixels):  # Not every operator takes an empty batch.
            return [output[:0] for output in self._run(np.zeros((1, *self.rule.shape), np.uint8))]
        self._callers.add(caller := threading.get_ident())
        try:
            alone = use_all_cores and len(self._callers) == 1
            if alone and (start := self._start_wide_session):
                self._wide_session, self._start_wide_session = start(), None  # Frees the graph.
            session = (self._wide_session if alone else None) or self._session
            outputs: list[Floats] = session.run(self.output_names, {"pixels": pixels})
        finally:
            self._callers.remove(caller)
        return outputs


def _start_cuda(graph: bytes, rule: InputRule, device: Device) -> CudaSession | None:
    if device == "cpu" or (device == "auto" and not has_nvidia_driver()):
        return None
    try:
        return CudaSession(graph, rule)
    except CudaStartError as error:
        if device == "cuda":
            raise
        announce_fallback(error.cause)
        return None
