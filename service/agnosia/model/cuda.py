"""Sessions on CUDA: starting one, saying why that failed, and noticing a failure that lasts."""

import ctypes
import io
import logging
import re
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import cache

from agnosia.errors import CudaStartError, DeviceError
from agnosia.imaging.decoding import Pixels
from agnosia.model.fixed_batches import FixedBatches
from agnosia.model.sessions import new_session, runtime
from agnosia.schemas.arrays import Floats
from agnosia.schemas.input_rule import InputRule
from agnosia.system.hardware import has_nvidia_driver, nvidia_driver

BATCH_SIZES = (1, 8, 32)  # A new shape is slow on CUDA, so batches are padded to these.

_PROVIDER = "CUDAExecutionProvider"
# TF32 would move the scores away from those that the threshold was computed on.
_OPTIONS = {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"}
_INSTALL = "Install Agnosia with its [gpu] extra."
_CAUSES = {  # By what CUDA's, cuBLAS's or cuDNN's own message holds. The first match counts.
    r"no kernel image|ARCH_MISMATCH|invalid device function": (
        "ONNX Runtime has no kernels for this GPU. It needs compute capability 7.5 to 9.0, or 12.0."
    ),
    r"driver version is insufficient": "the NVIDIA driver is too old. CUDA 13 needs 580 or newer.",
    r"no CUDA-capable device": (
        "the driver shows no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
    ),
    r"out of memory|ALLOC_FAILED|Failed to allocate": (
        "the GPU has too little free memory. `nvidia-smi` shows what holds it."
    ),
    r"cuDNN is (unavailable|not available)": f"cuDNN 9 did not load. {_INSTALL}",
}

# Set once a running session has failed. Most such errors spoil CUDA for the whole process.
has_failed = threading.Event()

# ONNX Runtime keeps a CUDA graph for the thread that recorded it, and while one is being recorded,
# other threads' CUDA calls fail. So one thread makes them all, for every model.
_gpu_thread = ThreadPoolExecutor(1, "cuda")


class CudaSession:
    """A graph on the GPU, with CUDA graphs and pinned memory if those prove to work there."""

    def __init__(self, graph: bytes, rule: InputRule) -> None:
        _load_libraries()
        self.why_no_cuda_graphs: str | None = None
        try:
            self._batches = _start_with_cuda_graphs(graph, rule)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            self.why_no_cuda_graphs = _in_short(error)
        if self.why_no_cuda_graphs:  # Outside the handler, the first session's memory is free.
            try:
                self._batches = _gpu_thread.submit(_start, graph, rule, cuda_graphs=False).result()
            except Exception as error:
                raise CudaStartError(_cause(error)) from error
        self.output_names = self._batches.output_names

    def run(self, pixels: Pixels) -> list[Floats]:
        running = _gpu_thread.submit(self._batches.run, pixels)
        try:
            return running.result()
        except ValueError:  # The pixels have the wrong shape.
            raise
        except Exception as error:
            has_failed.set()
            raise DeviceError(
                f"CUDA failed, and only a new process can use it again: {_in_short(error)}"
            ) from error


@cache
def announce_fallback(cause: str) -> None:
    """Say once why a machine with an NVIDIA driver computes on its CPU."""
    logging.getLogger("agnosia").warning("The CPU is used, since CUDA does not work: %s", cause)


def _load_libraries() -> None:
    if _PROVIDER not in runtime().get_available_providers():
        raise CudaStartError(
            "this build of ONNX Runtime has no CUDA. On x86-64 Linux or Windows, uninstall "
            "onnxruntime and install Agnosia with its [gpu] extra."
        )
    if not has_nvidia_driver():
        raise CudaStartError(
            "no NVIDIA driver was found. Install one, or start the container with --gpus all."
        )
    with redirect_stdout(io.StringIO()) as printed:  # Its complaints would spoil --json and --csv.
        runtime().preload_dlls()
    if "Please follow" in printed.getvalue():
        raise CudaStartError(f"the CUDA 13 libraries did not load. {_INSTALL}")


def _start_with_cuda_graphs(graph: bytes, rule: InputRule) -> FixedBatches:
    """Work in steps, so that the models that are being served get their turns in between."""
    batches = _gpu_thread.submit(_start, graph, rule, cuda_graphs=True).result()
    _gpu_thread.submit(_pin, batches).result()
    if not _gpu_thread.submit(batches.agrees_with_plain_runs).result():
        raise DeviceError("A replay gave other outputs than a plain run.")
    return batches


def _start(graph: bytes, rule: InputRule, *, cuda_graphs: bool) -> FixedBatches:
    options = _OPTIONS | {"enable_cuda_graph": str(int(cuda_graphs))}
    session = new_session(graph, [(_PROVIDER, options)], threads=1)
    if session.get_providers()[0] != _PROVIDER:  # It only logs, and hands back a CPU session.
        raise DeviceError(f"ONNX Runtime's CUDA provider did not load. {_INSTALL}")
    return FixedBatches(session, rule.shape, BATCH_SIZES, "cuda")


def _pin(batches: FixedBatches) -> None:
    """Lock the input's pages, so that the GPU reads them directly. If refused, CUDA copies them."""
    driver, staging = nvidia_driver(), batches.staging
    start = ctypes.c_void_p(staging.ctypes.data)

    def unpin() -> None:
        driver.cuMemHostUnregister(ctypes.c_void_p(staging.ctypes.data))

    if driver.cuMemHostRegister_v2(start, ctypes.c_size_t(staging.nbytes), 0) == 0:
        weakref.finalize(batches, _gpu_thread.submit, unpin).atexit = False


def _cause(error: Exception) -> str:
    known = (cause for sign, cause in _CAUSES.items() if re.search(sign, str(error)))
    return next(known, _in_short(error))


def _in_short(error: Exception) -> str:
    """Take CUDA's own words out of ONNX Runtime's C++ signatures and paths."""
    own_words = re.search(r"\bCU\w+ failure [^;\n]+", text := str(error).strip())
    return (own_words[0] if own_words else text.partition("\n")[0] or repr(error)).strip(" .") + "."
