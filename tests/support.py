"""Real servers, real commands and drawn images for the tests."""

import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
from fastapi.testclient import TestClient
from PIL import Image, ImageDraw, ImageFont
from prometheus_client.parser import text_string_to_metric_families

from agnosia.model.bundle import Bundle, digits_path
from agnosia.serving.shared_directory import SharedDirectory
from agnosia.web.app import create_app
from agnosia.web.settings import Settings
from agnosia.web.worker import Worker, prepare

ROOT = Path(__file__).parents[1]
SEVEN = ROOT / "examples/seven.png"
LETTER = ROOT / "examples/letter-k.png"
TOKEN = "a-token-for-tests"
AGNOSIA = [sys.executable, "-m", "agnosia"]


def run(*arguments, status=0, **options):
    done = subprocess.run(
        [*AGNOSIA, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return outcome


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        buffer, kind, **options
    )
    return buffer.getvalue()


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def characters(texts, seed=0):
    """Draw each text as a 28×28 image, light on dark, turned and stretched at random."""
    random = np.random.default_rng(seed)
    images = []
    for text in texts:
        image = Image.new("L", (64, 64))
        font = ImageFont.load_default(int(random.integers(44, 54)))
        ImageDraw.Draw(image).text(
            (32, 32), text, 255, font, "mm", stroke_width=random.random() * 2
        )
        corners = np.array([0, 0, 0, 64, 64, 64, 64, 0]) + random.uniform(-9, 9, 8)
        image = image.transform((64, 64), Image.Transform.QUAD, corners, Image.Resampling.BILINEAR)
        images.append(np.asarray(image.resize((28, 28))))
    return np.stack(images)


def digit_files(count, seed=0):
    return [encoded(image) for image in characters([str(i % 10) for i in range(count)], seed)]


def letter_files(count, seed=0):
    return [encoded(i) for i in characters(["AEFHKMNRVWXY"[i % 12] for i in range(count)], seed)]


def save_all(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for number, content in enumerate(files):
        (folder / f"{number:04}.png").write_bytes(content)
    return folder


def renamed_digits(path, classes, name="digits"):
    """Save the digits bundle under other class names, which makes it another model version."""
    bundle = Bundle.load(digits_path())
    manifest = bundle.manifest.model_copy(update={"classes": list(classes), "name": name})
    Bundle(manifest, bundle.graphs).save(path)
    return path


def metric(server, name, **labels):
    families = text_string_to_metric_families(server.client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


@contextmanager
def in_process(folder, *bundles, **settings):
    """A server of one worker without a process of its own, so a test can break its parts."""
    settings = {"database": str(folder / "state.db"), "device": "cpu", **settings}
    settings = Settings(bundle=[*bundles], admin_token=TOKEN, **settings)
    shared = SharedDirectory(Path(tempfile.mkdtemp(dir=folder)))
    prepare(settings, shared)
    with another_worker(settings, shared) as client:
        yield client


@contextmanager
def another_worker(settings, shared):
    worker = Worker(settings, shared, 1)
    with TestClient(create_app(worker), headers={"Authorization": f"Bearer {TOKEN}"}) as client:
        client.worker, client.shared = worker, shared
        yield client


class Server:
    """`agnosia serve` on a free loopback port, with a private copy of the digits bundle."""

    def __init__(self, folder, *arguments, command=AGNOSIA, bundle=True, **env):
        self.bundle = folder / "bundle"
        if bundle and not self.bundle.exists():
            shutil.copytree(digits_path(), self.bundle)
        self._log = folder / "server.log"
        self._folder = folder
        self._command = [*command, "serve", *([self.bundle] if bundle else []), "--port", 0]
        self._command += arguments or ["--workers", 1]
        self._env = {
            "AGNOSIA_ADMIN_TOKEN": TOKEN,
            "AGNOSIA_DATABASE": str(folder / "state.db"),
            **env,
        }

    def __enter__(self):
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*map(str, self._command)],
                stderr=log,
                cwd=self._folder,
                env=os.environ | {"TMPDIR": str(self._folder)} | self._env,
                start_new_session=True,
            )
        try:
            wait_for(lambda: "Listening" in self.log or self.process.poll() is not None)
            assert self.process.poll() is None, self.log
        except BaseException:
            self.kill()
            raise
        self.url = re.search(r"http://[\d.]+:\d+", self.log)[0]
        self.address = "127.0.0.1", int(self.url.rsplit(":", 1)[1])
        options = {"base_url": self.url, "timeout": 120, "trust_env": False}
        self.client = httpx.Client(**options)
        self.admin = httpx.Client(headers={"Authorization": f"Bearer {TOKEN}"}, **options)
        return self

    def __exit__(self, *_):
        self.client.close()
        self.admin.close()
        self.kill()
        for line in self.log.splitlines():
            if "Traceback" in line:
                print(line)  # pytest shows it if the test fails.

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    @property
    def log(self):
        return self._log.read_text()

    @property
    def entries(self):
        return [json.loads(line) for line in self.log.split("\n")[:-1]]

    @property
    def workers(self):
        """The process ids of all workers that have started."""
        return list(
            dict.fromkeys(e["pid"] for e in self.entries if e["message"].startswith("Serving"))
        )

    def classify(self, content=None):
        response = self.client.post("/classify", content=content or SEVEN.read_bytes())
        assert response.status_code == 200, response.text
        return response.json()

    def calibrate(self, status=201, **body):
        response = self.admin.post("/admin/calibrations", json=body)
        assert response.status_code == status, response.text
        return response.json()

    def history(self):
        return self.admin.get("/admin/calibrations").raise_for_status().json()
