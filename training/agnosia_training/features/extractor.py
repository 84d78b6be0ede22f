"""Embeddings from a frozen backbone's exported graph, cached on disk for each image."""

import copy
import hashlib
import io
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import PIL
import torch
from PIL import Image
from torch import nn

from agnosia.datasets.reading import Sample
from agnosia.errors import DataError, ImageError
from agnosia.imaging.decoding import Pixels, decode, decode_all, digest
from agnosia.model.engine import Engine
from agnosia.model.precision import device_for
from agnosia.schemas.arrays import Floats
from agnosia.schemas.choices import Device, Precision
from agnosia.schemas.input_rule import InputRule
from agnosia.system.files import write_atomically
from agnosia.system.parallel import map_chunks
from agnosia.system.progress import Reporter
from agnosia_training.compute import distributed
from agnosia_training.data import background
from agnosia_training.data.corpus import Corpus, Files, screen
from agnosia_training.export.graph import export_backbone
from agnosia_training.export.quantisation.quantise import EXAMPLES, quantise
from agnosia_training.options import cache_folder

_TEXTURES = 48
_RECIPE = "3"  # Raise it when decoding, the views, the pooling or the INT8 export change.


class Extractor:
    """Gives each image several rows: its views, or its regions if the backbone pools those."""

    def __init__(
        self, backbone: nn.Module, rule: InputRule, device: Device, reporter: Reporter
    ) -> None:
        self.rule = rule
        self._regions = getattr(backbone, "boxes", None)
        self._reporter = reporter
        key = hashlib.sha256(f"{_RECIPE} {PIL.__version__} {rule} {self._regions}".encode())
        for tensor in backbone.state_dict().values():
            key.update(tensor.numpy().tobytes())
        self.key = key.hexdigest()[:16]
        self._device: Device = device
        folder = cache_folder() / "features" / f"{self.key}-fp32"
        self._open(folder, "fp32", lambda: export_backbone(backbone, rule))

    def reduced(self, precision: Precision, corpus: Corpus) -> "Extractor":
        """Return an extractor of whole images, on the backbone in reduced precision.

        Its ranges come from some of the images. It is used again for as long as those are all
        there, so that a new image or class changes no other's features.
        """
        folder = cache_folder() / "features" / f"{self.key}-{precision}"
        earlier = (
            np.frombuffer(f.read_bytes(), np.uint64) for f in sorted(folder.glob("*/images"))
        )
        fresh = np.sort(corpus.digests)[:EXAMPLES]  # As good as a random choice.
        chosen = next((own for own in earlier if np.isin(own, corpus.digests).all()), fresh)
        sources = [sample.source for sample in corpus.pick(np.isin(corpus.digests, chosen))]

        def make() -> bytes:
            return quantise(self.graph, precision, self.rule, decode_all(sources, self.rule)[0])

        other, own = copy.copy(self), folder / hashlib.sha256(chosen.tobytes()).hexdigest()[:16]
        folder.mkdir(0o700, exist_ok=True)
        other._open(own, precision, make)
        write_atomically(own / "images", chosen.tobytes())
        return other

    def _open(self, folder: Path, precision: Precision, make: Callable[[], bytes]) -> None:
        self._folder, self._precision = folder, precision
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        file = self._folder / "backbone.onnx"
        if not file.exists():
            self._reporter.say(f"Exporting the backbone in {precision}. This is done once.")
            write_atomically(file, make())
        self.graph = file.read_bytes()
        self._engine = Engine(self.graph, self.rule, device_for(precision, self._device))
        if precision != "fp32":  # Another processor may compute it differently.
            noise = np.random.default_rng(0).integers(
                256, size=(1, *self.rule.shape), dtype=np.uint8
            )
            outputs = self._engine.compute(noise)["pooled"]
            self._folder /= hashlib.sha256(outputs.tobytes()).hexdigest()[:8]
            self._folder.mkdir(exist_ok=True)

    def embeddings(self, samples: Sequence[Sample]) -> Floats:
        """Embed images that were readable a moment ago."""
        entries, _ = self.entries(samples)
        for sample, entry in zip(samples, entries, strict=True):
            if isinstance(entry, ImageError):
                raise DataError(f"{sample.name} changed while it was being read: {entry}")
        return np.stack([entry[1] for entry in entries if not isinstance(entry, ImageError)])

    def corpus(self, files: Files) -> tuple[Corpus, Floats]:
        """Return the usable images, and their embeddings as images × views × width."""
        entries, computed = self.entries(files.samples)
        errors = [entry if isinstance(entry, ImageError) else None for entry in entries]
        readable = [entry for entry in entries if not isinstance(entry, ImageError)]
        self._reporter.say(
            f"Features: {computed:,} computed on {self._engine.device}, "
            f"{len(readable) - computed:,} cached."
        )
        corpus, kept = screen(files, errors, [value for value, _ in readable], self._reporter)
        return corpus, np.stack([readable[row][1] for row in kept])

    def textures(self) -> Floats:
        """Embed blanks, noise and clouds, which are background to every photo model."""
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            images = background.textures(torch.zeros(_TEXTURES, 3, self.rule.size, self.rule.size))
        arrays = (images * 255).byte().permute(0, 2, 3, 1).numpy()
        return np.stack([self.embed(array)[0] for array in arrays]).astype(np.float32)

    def embed(self, pixels: Pixels) -> Floats:
        return self._cached(Sample("made", pixels), [])[1]

    def entries(
        self, samples: Sequence[Sample]
    ) -> tuple[list[tuple[int, Floats] | ImageError], int]:
        """Return each image's digest and embeddings or its error, and how many were not cached."""
        computed: list[Sample] = []

        def entry(sample: Sample) -> tuple[int, Floats] | ImageError:
            advance(1)
            try:
                return self._cached(sample, computed)
            except ImageError as error:
                return error.detached()

        distributed.check_same((self.key, [(s.label, Path(s.name).name) for s in samples]))
        processes = distributed.size()
        own = samples[distributed.rank() :: processes]
        with self._reporter.task("Computing features", len(own)) as advance:
            entries = list(map_chunks(lambda chunk: [*map(entry, chunk)], own, 4))
        shares, counts = zip(*distributed.gather((entries, len(computed))), strict=True)
        return [shares[n % processes][n // processes] for n in range(len(samples))], sum(counts)

    def _cached(self, sample: Sample, computed: list[Sample]) -> tuple[int, Floats]:
        file = self._folder / f"{_content_key(sample)}.npz"
        if not file.exists():
            write_atomically(file, self._compute(sample))
            computed.append(sample)
        with np.load(file) as stored:
            return int(stored["digest"]), stored["embeddings"]

    def _compute(self, sample: Sample) -> bytes:
        pixels = decode(sample.source, self.rule).pixels
        if self._regions is None:
            shown = views(pixels) if self._precision == "fp32" else pixels[None]
            embeddings = self._engine.compute(shown)["pooled"]
        else:  # Dozens of regions an image would fill the disk and the memory in float32.
            embeddings = self._engine.compute(pixels[None])["pooled"][0].astype(np.float16)
        buffer = io.BytesIO()
        np.savez(buffer, digest=np.uint64(digest(pixels)), embeddings=embeddings)
        return buffer.getvalue()


def views(pixels: Pixels) -> Pixels:
    """Return the image as it is, from closer, and from further away. No flip: it may matter."""
    side, image = len(pixels), Image.fromarray(pixels)
    middle = (side / 6, side / 6, side * 5 / 6, side * 5 / 6)
    closer = image.resize(image.size, Image.Resampling.BICUBIC, middle)
    further = np.tile(np.asarray(image.reduce(2)), (2, 2, 1))[:side, :side]
    return np.stack([pixels, np.asarray(closer), further])


def _content_key(sample: Sample) -> str:
    if isinstance(sample.source, np.ndarray):
        return hashlib.sha256(
            f"{sample.source.shape}".encode() + sample.source.tobytes()
        ).hexdigest()
    try:
        with Path(str(sample.source)).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise ImageError(f"The file cannot be opened: {error.strerror}.") from error
