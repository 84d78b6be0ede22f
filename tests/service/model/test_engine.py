import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from agnosia.errors import BundleError
from agnosia.model import cuda, sessions
from agnosia.model.bundle import Bundle, digits_path
from agnosia.model.cuda import BATCH_SIZES
from agnosia.model.engine import Engine
from agnosia.model.fixed_batches import FixedBatches
from agnosia.system.hardware import cgroup_quota, has_nvidia_driver
from support import characters, run

BUNDLE = Bundle.load(digits_path())
GRAPH, RULE = BUNDLE.graphs["fp32"], BUNDLE.manifest.input
without_gpu = pytest.mark.skipif(has_nvidia_driver(), reason="this machine has an NVIDIA driver")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_padding_to_fixed_batch_sizes_changes_no_score(device, monkeypatch):
    if device == "cpu":  # The buffers are on the CPU, and threads still take turns as on CUDA.
        batches = FixedBatches(sessions.cpu_session(GRAPH, 1), RULE.shape, BATCH_SIZES, device)
        monkeypatch.setattr(cuda, "_load_libraries", lambda: None)
        monkeypatch.setattr(cuda, "_start", lambda *_, **__: batches)
        monkeypatch.setattr(cuda, "_pin", lambda _: None)
    padded = Engine(GRAPH, RULE, "cuda")
    if device == "cpu":
        assert padded.cuda.why_no_cuda_graphs is None
    pixels = characters("0123456789K" * 7)[..., None]
    plain = Engine(GRAPH, RULE, "cpu")
    alone = np.concatenate([plain.run(image[None]).score for image in pixels])
    results = {count: padded.run(pixels[-count:]) for count in (1, 5, 8, 9, 33, 77, 3)}
    assert padded.device == "cuda"
    for count, outputs in results.items():  # Later runs have not overwritten earlier results.
        np.testing.assert_allclose(outputs.score, alone[-count:], rtol=1e-4, atol=1e-4)


@without_gpu
def test_without_a_driver_auto_takes_the_cpu_quietly(caplog):
    assert (Engine(GRAPH, RULE, "auto").device, caplog.text) == ("cpu", "")


@without_gpu
def test_serving_on_cuda_exits_with_the_cause_and_the_fix():
    error = run("serve", "--device", "cuda", "--port", 0, status=1, timeout=60).stderr
    assert "Error: CUDA does not work" in error
    assert "--device cpu" in error


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc/cpuinfo")
def test_the_slow_int8_kernels_are_used_only_where_the_fast_ones_saturate():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    saturates = "avx2" in flags and not flags & {"avx512_vnni", "avx_vnni"}
    assert sessions.fast_int8_saturates() == saturates
    options = Engine(GRAPH, RULE, "cpu")._session.get_session_options()
    with nullcontext() if saturates else pytest.raises(RuntimeError):
        assert options.get_session_config_entry("session.x64quantprecision") == "1"


def test_a_graph_that_cannot_run_is_a_bundle_error():
    with pytest.raises(BundleError, match="cannot run"):
        Engine(b"nonsense", RULE, "cpu")


def test_telemetry_is_off_before_onnx_runtime_loads_and_torch_never_does():
    program = """
import os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
seen = []
sys.addaudithook(lambda event, args: event == "import" and args[0] == "onnxruntime"
                 and seen.append(os.environ.get("ORT_DISABLE_TELEMETRY")))
import agnosia.cli, agnosia.web.app
agnosia.Classifier.load()
print(seen[0], "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1 False\n"


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
        ({}, None),
    ],
)
def test_a_cgroup_quota_counts_in_whole_cores(tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cgroup_quota(tmp_path) == cores
