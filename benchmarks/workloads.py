"""The bundles and images on which speed is measured, and the floor under any server."""

import multiprocessing
import time
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from agnosia import Classifier
from agnosia.imaging.decoding import decode_all
from agnosia.model.bundle import Bundle, digits_path
from agnosia.system.hardware import cores
from common import RUNS, data, train_once

WORKLOADS = ("resnet", "resnet-12mp", "default", "default-unknown", "digits")
_PHOTO_SIZE, _LARGE_SIZE = (500, 375), (4000, 3000)


class Floor(NamedTuple):
    rate: float
    decode_ms: float
    engine_ms: float


@dataclass(frozen=True)
class Workload:
    name: str

    @cached_property
    def bundle(self) -> Path:
        if self.name == "digits":
            return digits_path()
        from tasks import grocery_tasks  # It imports torch.

        task, resnet = grocery_tasks()[0], self.name.startswith("resnet")
        bundle = RUNS / (f"{task.name}-resnet" if resnet else task.name)
        options = ["--backbone", "resnet18.a1_in1k"] if resnet else []
        train_once(bundle, task.folder(task.known, "known"), *options)
        return bundle

    @cached_property
    def files(self) -> list[Path]:
        """Test images of MNIST as PNG, or of Grocery as JPEG, enlarged with a camera's grain.

        Nine photos in ten show a known class, except for `default-unknown`, where none does.
        """
        size = _LARGE_SIZE if self.name == "resnet-12mp" else _PHOTO_SIZE
        known = 0 if self.name == "default-unknown" else 0.9
        name = "digits" if self.name == "digits" else f"{size[0]}x{size[1]}-{known}"
        folder = RUNS / "data" / f"speed-{name}"
        if not folder.exists():
            (partial := folder.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
            _save_digits(partial) if self.name == "digits" else _save_photos(partial, size, known)
            partial.rename(folder)
        return sorted(folder.iterdir())

    def floor(self, device: str, seconds: float, *, every_graph: bool = False) -> Floor:
        """Time decoding and the engine alone, in a process for each core."""
        context = multiprocessing.get_context("spawn")
        barrier, costs = context.Barrier(cores()), context.SimpleQueue()
        arguments = self.bundle, self.files[:200], device, seconds, every_graph, barrier, costs
        workers = [context.Process(target=_work, args=arguments) for _ in range(cores())]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
            assert worker.exitcode == 0
        each = np.array([costs.get() for _ in workers])
        return Floor((1000 / each.sum(1)).sum(), *each.mean(0))


def _work(bundle, files, device, seconds, every_graph, barrier, costs) -> None:
    classifier = Classifier(Bundle.load(bundle), device, threads=1)
    engines = classifier.engines().values() if every_graph else [classifier.engine]
    contents, batch = cycle([file.read_bytes() for file in files]), classifier.engine.max_batch

    def step() -> tuple[float, float]:
        began = time.perf_counter()
        pixels, _ = decode_all(islice(contents, batch), classifier.manifest.input)
        decoded = time.perf_counter()
        for engine in engines:
            engine.run(pixels)
        return decoded - began, time.perf_counter() - decoded

    step()
    barrier.wait()
    end, steps = time.perf_counter() + seconds, []
    while time.perf_counter() < end:
        steps.append(step())
    costs.put(1000 * np.mean(steps, 0) / batch)


def _save_digits(folder: Path) -> None:
    for number, image in enumerate(np.load(data("mnist-test.npz"))["images"][:1000]):
        Image.fromarray(image).save(folder / f"{number:04}.png")


def _save_photos(folder: Path, size: tuple[int, int], known_share: float) -> None:
    from tasks import grocery_tasks

    random, large, task = np.random.default_rng(0), size == _LARGE_SIZE, grocery_tasks()[0]
    count = 12 if large else 200
    known, unknown = (random.permutation(task.files("test", c)) for c in (task.known, task.unknown))
    files = [*known[: round(known_share * count)], *unknown][:count]
    for number, file in enumerate(random.permutation(files)):
        with Image.open(file) as image:
            pixels = np.asarray(image.convert("RGB").resize(size, Image.Resampling.BICUBIC))
        grain = random.integers(-5, 6, (*pixels.shape[:2], 1), np.int16) if large else np.int16(0)
        photo = Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8))
        photo.save(folder / f"{number:04}.jpg", quality=90)
