"""Run a graph with ONNX Runtime, on a CPU or on CUDA."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from agnosia.errors import BundleError, DeviceError
from agnosia.imaging.decoding import Pixels
from agnosia.schemas.arrays import Floats
from agnosia.schemas.choices import Device
from agnosia.schemas.input_rule import InputRule
from agnosia.system.hardware import cores
from agnosia.system.parallel import map_chunks

StartSession = Callable[[bytes, int], Any]  # From a graph and a number of threads.

CUDA_BATCH_SIZES = (1, 8, 32)  # A new shape is slow on CUDA, so batches are padded to these.
_CPU_BATCHES = {32: 64, 64: 16, 256: 8, 512: 2}  # By side. Larger ones fall out of the cache.
_SMALL_SIDE = 64
_CPU = ["CPUExecutionProvider"]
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
    """A loaded graph. Threads may call `run` at once; on CUDA they take turns.

    On a CPU, a batch runs on its caller's thread alone, which gives the most images a second.
    `use_all_cores` spreads it over `threads` cores instead, if nothing else is running.
    `start_session` replaces `cpu_session`, for sessions that share memory.
    """

    def __init__(
        self,
        graph: bytes,
        rule: InputRule,
        device: Device = "auto",
        threads: int | None = None,
        batch_sizes: Sequence[int] | None = None,
        start_session: StartSession | None = None,
    ) -> None:
        self.rule = rule
        self._lock = threading.Lock()
        self._wide_session: Any = None
        self._start_wide_session: Callable[[], Any] | None = None
        self._callers: set[int] = set()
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
        start_session = start_session or cpu_session
        if (threads := threads or cores()) > 1 and rule.size > _SMALL_SIDE:
            self._start_wide_session = partial(start_session, graph, threads)
        try:
            self._start(start_session(graph, 1), batch_sizes)
        except Exception as error:
            raise BundleError(f"ONNX Runtime cannot run the bundle's graph: {error}") from error

    def run(self, pixels: Pixels, *, use_all_cores: bool = False) -> Outputs:
        """Score N×H×W×C pixels, for any N."""
        return Outputs(**self.compute(pixels, use_all_cores=use_all_cores))

    def compute(self, pixels: Pixels, *, use_all_cores: bool = False) -> dict[str, Floats]:
        """Return whatever outputs the graph has, by name."""
        if len(pixels) <= self.max_batch:
            return dict(zip(self._names, self._run(pixels, use_all_cores), strict=True))
        parts = map_chunks(lambda rows: [self._run(np.array(rows))], pixels, self.max_batch)
        return dict(zip(self._names, map(np.concatenate, zip(*parts, strict=True)), strict=True))

    def _start(self, session: Any, fixed_sizes: Sequence[int] | None) -> None:
        self._session = session
        self._names = [output.name for output in session.get_outputs()]
        self._bindings: dict[int, tuple[Any, Any]] = {}
        self._sizes = sorted(fixed_sizes or ())
        most = next((size for side, size in _CPU_BATCHES.items() if self.rule.size <= side), 1)
        self.max_batch = max(self._sizes, default=most)
        for size in fixed_sizes or (1,):
            self._run(np.zeros((size, *self.rule.shape), np.uint8))

    def _run(self, pixels: Pixels, use_all_cores: bool = False) -> list[Floats]:
        count = len(pixels)
        if count and not self._sizes:
            return self._run_on_cpu(pixels, use_all_cores)
        size = next((size for size in self._sizes if size >= count), 1)
        padded = np.zeros((size, *self.rule.shape), np.uint8)
        padded[:count] = pixels
        with self._lock:
            binding, buffer = self._bindings.get(size) or self._bind(size)
            buffer.update_inplace(padded)
            self._session.run_with_iobinding(binding)
            return [output[:count] for output in binding.copy_outputs_to_cpu()]

    def _run_on_cpu(self, pixels: Pixels, use_all_cores: bool) -> list[Floats]:
        self._callers.add(caller := threading.get_ident())
        try:
            alone = use_all_cores and len(self._callers) == 1
            if alone and (start := self._start_wide_session):
                self._wide_session, self._start_wide_session = start(), None  # Frees the graph.
            session = (self._wide_session if alone else None) or self._session
            outputs: list[Floats] = session.run(self._names, {"pixels": pixels})
        finally:
            self._callers.remove(caller)
        return outputs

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


@cache
def fast_int8_saturates() -> bool:
    """Tell whether ONNX Runtime's default INT8 kernels give wrong sums on this processor.

    On x86 without VNNI they add pairs of products in 16 bits. The graph is one MatMulInteger.
    """
    options = runtime().SessionOptions()
    options.intra_op_num_threads = 1
    graph = Path(__file__).with_name("int8_product.onnx")
    session = runtime().InferenceSession(graph, options, providers=_CPU)
    largest = {"a": np.full((4, 16), 255, np.uint8), "b": np.full((16, 16), 127, np.int8)}
    return bool((session.run(None, largest)[0] != 16 * 255 * 127).any())


def cpu_session(graph: bytes, threads: int) -> Any:
    return _session(graph, _CPU, threads)


def cpu_session_in_one_arena(graph: bytes, threads: int) -> Any:
    """Start a session that takes its working memory from the same pool as all others so started."""
    _create_arena()
    return _session(graph, _CPU, threads, one_arena=True)


@cache
def _create_arena() -> None:
    ort = runtime()
    memory = ort.OrtMemoryInfo(
        "Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    )
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg({}))


def _session(graph: bytes, providers: list[Any], threads: int, *, one_arena: bool = False) -> Any:
    options = runtime().SessionOptions()
    options.add_session_config_entry("session.use_env_allocators", str(int(one_arena)))
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if fast_int8_saturates():  # The exact kernels run at half the speed of VNNI's.
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = runtime().InferenceSession(graph, options, providers=providers, enable_fallback=False)
    session._model_bytes = None  # A second copy of the weights, kept only for the fallback.
    return session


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
