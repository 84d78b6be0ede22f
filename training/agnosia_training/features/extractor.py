"""Embeddings from a frozen backbone's exported graph, cached on disk for each image."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from agnosia.datasets.samples import Sample
from agnosia.errors import DataError, ImageError
from agnosia.imaging.decoding import Pixels, decode_all, digest
from agnosia.model.engine import Engine
from agnosia.schemas.arrays import Floats
from agnosia.schemas.choices import Device
from agnosia.schemas.input_rule import InputRule
from agnosia.system.parallel import map_chunks
from agnosia.system.progress import Reporter
from agnosia_training.compute import distributed
from agnosia_training.compute.cache import cache_folder, cache_key, read_cached, write_cached
from agnosia_training.data.background import texture_pixels
from agnosia_training.data.corpus import Corpus, Files, screen


class Embedded(NamedTuple):
    digest: int  # Of the decoded pixels.
    embedding: Floats
    was_cached: bool


class Extractor:
    """Runs a backbone's graph. The cache's key is that graph and an image's decoded pixels.

    Processors round a `quantised` graph differently, so its key also covers how this one does.
    """

    def __init__(
        self,
        graph: bytes,
        rule: InputRule,
        device: Device,
        reporter: Reporter,
        *,
        quantised: bool = False,
    ) -> None:
        self.graph, self.rule, self._reporter = graph, rule, reporter
        self._engine = Engine(graph, rule, device)
        self.device = self._engine.device
        rounding = b""
        if quantised:
            noise = np.random.default_rng(0).integers(256, size=(1, *rule.shape), dtype=np.uint8)
            rounding = self._engine.compute(noise)["pooled"].tobytes()
        self.key = cache_key(graph, rounding)

    def corpus(self, files: Files) -> tuple[Corpus, Floats]:
        """Return the usable images and their embeddings."""
        results = self._embed_shared(files.samples)
        errors = [result if isinstance(result, ImageError) else None for result in results]
        readable = [result for result in results if isinstance(result, Embedded)]
        cached = sum(result.was_cached for result in readable)
        self._reporter.say(
            f"Features: {len(readable) - cached:,} computed on {self.device}, {cached:,} cached."
        )
        corpus, kept = screen(files, errors, [r.digest for r in readable], self._reporter)
        return corpus, np.stack([readable[row].embedding for row in kept])

    def embeddings(self, samples: Sequence[Sample]) -> Floats:
        """Embed images that were readable a moment ago."""
        embeddings = []
        for sample, result in zip(samples, self._embed_shared(samples), strict=True):
            if isinstance(result, ImageError):
                raise DataError(f"{sample.name} changed while it was being read: {result}")
            embeddings.append(result.embedding)
        return np.stack(embeddings)

    def textures(self) -> Floats:
        """Embed whole blanks, noise and clouds, which are background to every photo model."""
        return self.embed_pixels(texture_pixels(*self.rule.shape[:2])).astype(np.float32)

    def embed_pixels(self, pixels: Pixels) -> Floats:
        results = map_chunks(
            lambda chunk: self.embed(np.stack(chunk)), pixels, self._engine.max_batch
        )
        return np.stack([result.embedding for result in results])

    def embed(self, pixels: Pixels) -> list[Embedded]:
        """Embed a batch, computing only what the cache lacks."""
        folder = cache_folder() / "features" / self.key
        files = [folder / cache_key(image.tobytes()) for image in pixels]
        stored = [read_cached(file) for file in files]
        missing = [row for row, content in enumerate(stored) if content is None]
        embeddings = {row: np.load(io.BytesIO(c)) for row, c in enumerate(stored) if c is not None}
        if missing:
            computed = self._engine.compute(pixels[missing])["pooled"]
            # Dozens of regions an image would fill the disk and the memory in float32.
            kept = computed.astype(np.float32 if computed.ndim == 2 else np.float16)
            for row, embedding in zip(missing, kept, strict=True):
                embeddings[row] = embedding
                np.save(buffer := io.BytesIO(), embedding)
                write_cached(files[row], buffer.getvalue())
        return [
            Embedded(digest(image), embeddings[row], row not in missing)
            for row, image in enumerate(pixels)
        ]

    def _embed_shared(self, samples: Sequence[Sample]) -> list[Embedded | ImageError]:
        """Under torchrun each process embeds a share of the samples, and all get every result."""

        def decode_and_embed(chunk: list[Sample]) -> list[Embedded | ImageError]:
            pixels, errors = decode_all((sample.source for sample in chunk), self.rule)
            embedded = iter(self.embed(pixels))
            advance(len(chunk))
            return [error or next(embedded) for error in errors]

        distributed.check_same((self.key, [(s.label, s.file_name) for s in samples]))
        processes = distributed.size()
        share = samples[distributed.rank() :: processes]
        with self._reporter.task("Computing features", len(share)) as advance:
            results = list(map_chunks(decode_and_embed, share, self._engine.max_batch))
        shares = distributed.gather(results)
        return [shares[n % processes][n // processes] for n in range(len(samples))]
