"""ONNX Runtime's import, and the options of its sessions."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from agnosia.system.imports import one_import_at_a_time

StartSession = Callable[[bytes, int], Any]  # From a graph and a number of threads.

# Ends the name of INT8 weights that cannot saturate. A graph's weights all have it, or none.
BOUNDED_WEIGHTS = ".bounded_pairs"

_CPU = ["CPUExecutionProvider"]


@cache
def runtime() -> ModuleType:
    """Import ONNX Runtime with its telemetry off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read during the import.
    with one_import_at_a_time:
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
    return new_session(graph, _CPU, threads)


def cpu_session_in_one_arena(graph: bytes, threads: int) -> Any:
    """Start a session that takes its working memory from the same pool as all others so started."""
    _create_arena()
    return new_session(graph, _CPU, threads, one_arena=True)


@cache
def _create_arena() -> None:
    ort = runtime()
    memory = ort.OrtMemoryInfo(
        "Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    )
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg({}))


def new_session(
    graph: bytes, providers: list[Any], threads: int, *, one_arena: bool = False
) -> Any:
    options = runtime().SessionOptions()
    options.add_session_config_entry("session.use_env_allocators", str(int(one_arena)))
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Errors are raised, so logging would repeat them.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if BOUNDED_WEIGHTS.encode() not in graph and fast_int8_saturates():
        options.add_session_config_entry("session.x64quantprecision", "1")  # Slower, but exact.
    session = runtime().InferenceSession(graph, options, providers=providers, enable_fallback=False)
    session._model_bytes = None  # A second copy of the weights, kept only for the fallback.
    return session
