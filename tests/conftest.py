import os
import shutil
import tarfile
from pathlib import Path

import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright

from agnosia import Classifier
from agnosia.system.hardware import has_nvidia_driver
from cuda_stand_ins import CUDNN, PROVIDER, PretendedGpu, build
from postgres import running_postgres
from support import Server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_state(tmp_path_factory):
    """Keep the tests away from the user's own cache, database and server settings."""
    folder = tmp_path_factory.mktemp("state")
    with pytest.MonkeyPatch.context() as patch:
        for name in [n for n in os.environ if n.startswith("AGNOSIA_") and n != "AGNOSIA_DATA"]:
            patch.delenv(name)
        patch.setenv("AGNOSIA_CACHE", str(folder / "cache"))
        patch.setenv("AGNOSIA_DATABASE", str(folder / "state.db"))
        yield


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("AGNOSIA_DATA"):
        pytest.skip("AGNOSIA_DATA is not set, so there is no real data to test on")
    return Path(os.environ["AGNOSIA_DATA"])


@pytest.fixture(scope="session")
def unpacked(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")

    def unpack(name):
        if not (folder / name).exists():
            with tarfile.open(data / f"{name}.tar") as archive:
                archive.extractall(folder / name, filter="data")
        return folder / name

    return unpack


@pytest.fixture(scope="session")
def digits():
    return Classifier.load(device="cpu")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """The digits bundle, for tests that change nothing."""
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def own_server(tmp_path):
    with Server(tmp_path) as running:
        yield running


@pytest.fixture
def postgres():
    with running_postgres() as running:
        yield running


@pytest.fixture(scope="session")
def stand_in_libraries(tmp_path_factory):
    if not (PROVIDER.exists() and CUDNN.exists() and shutil.which("cc")):
        pytest.skip("the CUDA stand-ins need x86-64 Linux, torch's cuDNN and a C compiler")
    return build(tmp_path_factory.mktemp("stand-ins"))


@pytest.fixture
def pretended_gpu(stand_in_libraries, tmp_path_factory):
    return PretendedGpu(stand_in_libraries, tmp_path_factory.mktemp("gpu"))


@pytest.fixture
def page():
    """A page in real headless Chromium."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_nvidia_driver():
        pytest.skip("there is no NVIDIA driver")
