"""Classify images in this process."""

import copy
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

from agnosia.bundle import Bundle, Manifest, digits_path
from agnosia.calibration import Calibration
from agnosia.engine import Device, Engine
from agnosia.errors import ImageError
from agnosia.images import Decoded, Source, decode, decode_each, stack
from agnosia.parallel import map_chunks
from agnosia.verdict import Verdict, verdicts


class Classifier:
    """A loaded bundle, judging by its own threshold. Threads may share one."""

    def __init__(self, bundle: Bundle, device: Device = "auto", threads: int | None = None) -> None:
        self.manifest = bundle.manifest
        self.engine = Engine(bundle.graph, bundle.manifest.input, device, threads)

    @classmethod
    def load(cls, bundle: str | os.PathLike[str] | None = None, device: Device = "auto") -> Self:
        """Load a bundle's folder, or the digits bundle if none is given."""
        return cls(Bundle.load(digits_path() if bundle is None else Path(bundle)), device)

    def with_manifest(self, manifest: Manifest) -> Self:
        """Share the loaded graph with another manifest of the same model version."""
        other = copy.copy(self)
        other.manifest = manifest
        return other

    @property
    def classes(self) -> list[str]:
        return self.manifest.classes

    @property
    def calibration(self) -> Calibration:
        return self.manifest.graphs.fp32.calibration

    @property
    def device(self) -> str:
        return self.engine.device

    def classify(self, image: Source) -> Verdict:
        """Classify a path, encoded bytes, a PIL image or a uint8 array."""
        return self.judge([decode(image, self.manifest.input)], self.calibration.threshold)[0]

    def classify_many(self, images: Iterable[Source]) -> Iterator[Verdict | ImageError]:
        """Yield results in order, with an error in place of each image that cannot be read."""
        return map_chunks(self._classify_chunk, images, self.engine.max_batch)

    def judge(
        self, images: list[Decoded], threshold: float, revision: int | None = None
    ) -> list[Verdict]:
        """Classify decoded images as one batch."""
        outputs = self.engine.run(stack(images, self.manifest.input))
        return verdicts(outputs, images, self.manifest, threshold, revision)

    def _classify_chunk(self, sources: list[Source]) -> list[Verdict | ImageError]:
        results = list(decode_each(sources, self.manifest.input))
        images = [result for result in results if isinstance(result, Decoded)]
        judged = iter(self.judge(images, self.calibration.threshold))
        return [result if isinstance(result, ImageError) else next(judged) for result in results]
