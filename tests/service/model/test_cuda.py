"""The real CUDA provider on stand-in libraries, where every output is 0."""

import json
import os
import re

import httpx
import pytest

from agnosia.model.bundle import Bundle, digits_path, read_manifest
from agnosia.model.cuda import BATCH_SIZES
from agnosia.system.hardware import cores
from support import ROOT, SEVEN, Server, digit_files, run, save_all, wait_for


def classify(gpu, *options, bundle=None, status=0):
    arguments = "classify", bundle or digits_path(), SEVEN, *options
    return run(*arguments, status=status, env=os.environ | gpu.env)


def with_fp16(path, probe_scale):
    """Save the digits with fp32 entered once more as fp16, under a threshold of its own."""
    bundle = Bundle.load(digits_path())
    graphs = bundle.manifest.graphs
    graphs["fp16"] = graphs["fp32"].model_copy(deep=True)
    graphs["fp16"].calibration.threshold = 16.0
    graphs["fp16"].probe = graphs["int8"].probe * probe_scale
    Bundle(bundle.manifest, {**bundle.graphs, "fp16": bundle.graphs["fp32"]}).save(path)
    return path


def test_the_first_releases_graphs_compute_on_cuda_and_replay(pretended_gpu):
    folders = [*(ROOT / "tests/released/bundles").iterdir(), ROOT / "models/digits-latent"]
    pretended_gpu.check_bundles(*folders)


def test_a_server_records_each_size_once_and_replays_it_on_one_thread(pretended_gpu, tmp_path):
    with Server(tmp_path, "--log-level", "info", **pretended_gpu.env) as server:
        assert (server.client.get("/model").json()["device"], len(server.workers)) == ("cuda", 1)
        before = len(pretended_gpu.threads_that("replay"))
        assert [server.classify()["score"] for _ in range(3)] == [0, 0, 0]
        assert len(pretended_gpu.threads_that("replay")) == before + 3
        files = [("file", content) for content in digit_files(40)]
        assert len(server.client.post("/classify/batch", files=files).json()["results"]) == 40
        assert "not used" not in server.log
    assert len(pretended_gpu.threads_that("capture")) == len(BATCH_SIZES)
    assert len({*pretended_gpu.threads_that("pin|capture|replay")}) == 1


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("no-capture", "CUDA failure 900: operation not permitted"),
        ("wrong-replay", "A replay gave"),
    ],
)
def test_cuda_serves_without_graphs_that_fail_their_check(pretended_gpu, tmp_path, fault, reason):
    pretended_gpu.suffer(fault)
    with Server(tmp_path, **pretended_gpu.env) as server:
        replays = pretended_gpu.threads_that("replay")
        assert server.classify()["score"] == 0
        assert f"CUDA graphs are not used: {reason}" in server.log
    assert pretended_gpu.threads_that("replay") == replays
    assert len(pretended_gpu.threads_that("pin")) == len(pretended_gpu.threads_that("unpin")) == 1


def test_cuda_serves_without_pinned_memory(pretended_gpu):
    pretended_gpu.suffer("no-pinning")
    assert json.loads(classify(pretended_gpu, "--json", "--device", "cuda").stdout)["score"] == 0


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("no-libraries", r"the CUDA 13 libraries did not load.*\[gpu\]"),
        ("no-cudnn", r"cuDNN 9 did not load.*\[gpu\]"),
        ("old-driver", "the NVIDIA driver is too old.*580"),
        ("no-gpu", "the driver shows no GPU"),
        ("no-kernels", "ONNX Runtime has no kernels for this GPU.*7.5"),
        ("no-memory", "the GPU has too little free memory"),
        ("illegal-address", "CUDA failure 700: an illegal memory access was encountered.$"),
    ],
)
def test_auto_takes_the_cpu_and_says_why_on_stderr_only(pretended_gpu, fault, cause):
    pretended_gpu.suffer(fault)
    done = classify(pretended_gpu, "--json")
    assert json.loads(done.stdout)["label"] == "7"
    assert re.match(f"The CPU is used, since CUDA does not work: {cause}", done.stderr)
    assert len(done.stderr.splitlines()) == 1


def test_asking_for_cuda_fails_with_the_cause_and_the_fix(pretended_gpu):
    pretended_gpu.suffer("no-cudnn")
    options = {"status": 1, "env": os.environ | pretended_gpu.env, "timeout": 60}
    assert run("serve", "--port", 0, "--device", "cuda", **options).stderr == (
        "Error: CUDA does not work: cuDNN 9 did not load. "
        "Install Agnosia with its [gpu] extra. Or use --device cpu.\n"
    )


def test_a_driver_without_the_libraries_serves_as_a_plain_cpu_does(pretended_gpu, tmp_path):
    pretended_gpu.suffer("no-libraries")
    with Server(tmp_path, "--log-level", "info", **pretended_gpu.env) as server:
        assert (server.classify()["label"], len(server.workers)) == ("7", min(cores(), 16))
        assert server.log.count("the CUDA 13 libraries did not load") == 1


def test_a_worker_whose_cuda_has_failed_is_replaced_and_never_by_the_cpu(pretended_gpu, tmp_path):
    with Server(tmp_path, **pretended_gpu.env) as server:
        pretended_gpu.suffer("illegal-address")
        assert server.client.post("/classify", content=SEVEN.read_bytes()).status_code == 503
        wait_for(lambda: server.log.count("is being replaced") >= 2)  # The new one fails too.
        pretended_gpu.suffer("")
        with httpx.Client(base_url=server.url, timeout=60, trust_env=False) as client:
            assert client.get("/model").json()["device"] == "cuda"
            assert client.post("/classify", content=SEVEN.read_bytes()).status_code == 200
        assert "CUDA has failed in this worker" in server.log
        assert "on cpu" not in server.log


@pytest.mark.parametrize("faithful", [True, False])
def test_fp16_serves_on_cuda_only_if_it_passes_the_check_at_start(
    pretended_gpu, tmp_path, faithful
):
    bundle = with_fp16(tmp_path / "bundle", probe_scale=int(not faithful))
    threshold = read_manifest(bundle).graphs["fp16" if faithful else "fp32"].calibration.threshold
    verdict = json.loads(classify(pretended_gpu, "--json", bundle=bundle).stdout)
    assert verdict["threshold"] == threshold


def test_calibrating_on_a_cpu_keeps_fp16_current(tmp_path):
    bundle, known = with_fp16(tmp_path / "bundle", 1), save_all(tmp_path / "known", digit_files(80))
    run("calibrate", bundle, "--known", known, "--device", "cpu")
    graphs = read_manifest(bundle).current_graphs
    assert graphs["fp16"].calibration == graphs["fp32"].calibration
    assert graphs["fp16"].calibration.known_samples <= 80
