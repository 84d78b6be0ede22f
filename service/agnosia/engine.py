"""Run a graph with ONNX Runtime, on a CPU or on CUDA."""

import ctypes
import os
import sys
import threading
from collections.abc import Sequence
from functools import cache
from types import ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from agnosia.arrays import Floats
from agnosia.errors import BundleError, DeviceError
from agnosia.hardware import cores
from agnosia.images import InputRule, Pixels

Device = Literal["auto", "cpu", "cuda"]

CUDA_BATCH_SIZES = (1, 8, 32)  # A new shape is slow on CUDA, so batches are padded to these.
_CPU_BATCH_PIXELS = 64 * 28 * 28  # Larger batches fall out of the processor's cache.
_LEAST_CPU_BATCH = 4  # Images that share one pass over the weights.
_CUDA = "CUDAExecutionProvider"
# TF32 would move the scores away from those that the threshold was computed on.
_CUDA_OPTIONS = {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"}


class Outputs(NamedTuple):
    """A graph's outputs, one row an image."""

    probabilities: Floats
    magnitude: Floats
    score: Floats
    embedding: Floats
    region: Floats | None = None  # From latent graphs: a box, as shares of the input.


class Engine:
    """A loaded graph. Threads may call `run` at once; on CUDA they take turns."""

    def __init__(
        self,
        graph: bytes,
        rule: InputRule,
        device: Device = "auto",
        threads: int | None = None,
        batch_sizes: Sequence[int] | None = None,
    ) -> None:
        self.rule = rule
        self._lock = threading.Lock()
        self.device: Literal["cpu", "cuda"] = "cuda"
        self.why_not_cuda: str | None = None
        if device != "cpu":
            try:
                self._start(_cuda_session(graph), batch_sizes or CUDA_BATCH_SIZES)
                return
            except Exception as error:  # ONNX Runtime's errors share no base class.
                cause = str(error) if isinstance(error, DeviceError) else _cuda_failure(error)
                if device == "cuda":
                    raise DeviceError(
                        f"CUDA does not work: {cause} Or use --device cpu."
                    ) from error
                self.why_not_cuda = cause
        self.device = "cpu"
        try:
            self._start(_session(graph, ["CPUExecutionProvider"], threads or cores()), batch_sizes)
        except Exception as error:
            raise BundleError(f"ONNX Runtime cannot run the bundle's graph: {error}") from error

    def run(self, pixels: Pixels) -> Outputs:
        """Score N×H×W×C pixels, for any N."""
        return Outputs(**self.compute(pixels))

    def compute(self, pixels: Pixels) -> dict[str, Floats]:
        """Return whatever outputs the graph has, by name."""
        if len(pixels) <= self.max_batch:
            return dict(zip(self._names, self._run(pixels), strict=True))
        starts = range(0, len(pixels), self.max_batch)
        parts = zip(*(self._run(pixels[at : at + self.max_batch]) for at in starts), strict=True)
        return dict(zip(self._names, map(np.concatenate, parts), strict=True))

    def _start(self, session: Any, fixed_sizes: Sequence[int] | None) -> None:
        self._session = session
        self._names = [output.name for output in session.get_outputs()]
        self._bindings: dict[int, tuple[Any, Any]] = {}
        self._sizes = sorted(fixed_sizes or ())
        most = max(_CPU_BATCH_PIXELS // self.rule.size**2, _LEAST_CPU_BATCH)
        self.max_batch = max(self._sizes, default=most)
        for size in fixed_sizes or (1,):
            self._run(np.zeros((size, *self.rule.shape), np.uint8))

    def _run(self, pixels: Pixels) -> list[Floats]:
        count = len(pixels)
        if count and not self._sizes:
            outputs: list[Floats] = self._session.run(self._names, {"pixels": pixels})
            return outputs
        size = next((size for size in self._sizes if size >= count), 1)
        padded = np.zeros((size, *self.rule.shape), np.uint8)
        padded[:count] = pixels
        with self._lock:
            binding, buffer = self._bindings.get(size) or self._bind(size)
            buffer.update_inplace(padded)
            self._session.run_with_iobinding(binding)
            return [output[:count] for output in binding.copy_outputs_to_cpu()]

    def _bind(self, size: int) -> tuple[Any, Any]:
        shape = [size, *self.rule.shape]
        buffer = runtime().OrtValue.ortvalue_from_shape_and_type(shape, np.uint8, self.device)
        binding = self._session.io_binding()
        binding.bind_ortvalue_input("pixels", buffer)
        for name in self._names:
            binding.bind_output(name, self.device)
        self._bindings[size] = binding, buffer
        return binding, buffer


@cache
def runtime() -> ModuleType:
    """Import ONNX Runtime with its telemetry off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read during the import.
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # For a program that had already imported it.
    module: ModuleType = onnxruntime
    return module


def _session(graph: bytes, providers: list[Any], threads: int) -> Any:
    options = runtime().SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return runtime().InferenceSession(graph, options, providers=providers, enable_fallback=False)


def _cuda_session(graph: bytes) -> Any:
    if _CUDA not in runtime().get_available_providers():
        raise DeviceError(
            "this build of ONNX Runtime has no CUDA. On x86-64 Linux or Windows, uninstall "
            "onnxruntime and install Agnosia with its [gpu] extra."
        )
    if not has_nvidia_driver():
        raise DeviceError(
            "no NVIDIA driver was found. Install one, or start the container with --gpus all."
        )
    runtime().preload_dlls()
    session = _session(graph, [(_CUDA, _CUDA_OPTIONS)], threads=1)
    # Without its libraries, ONNX Runtime only logs, and hands back a CPU session.
    if session.get_providers()[0] != _CUDA:
        raise DeviceError(
            "the CUDA 13 and cuDNN 9 libraries did not load. Install Agnosia with its [gpu] "
            "extra, and check that `nvidia-smi` shows a GPU and CUDA 13 or newer."
        )
    return session


def has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _cuda_failure(error: Exception) -> str:
    return f"{str(error).strip()} Check that `nvidia-smi` shows a GPU with free memory."
