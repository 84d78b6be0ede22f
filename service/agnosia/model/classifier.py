"""Classify images in this process."""

import copy
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import compress, repeat
from pathlib import Path
from typing import Self

from agnosia.errors import ImageError
from agnosia.imaging.decoding import Decoded, decode, stack
from agnosia.imaging.sources import Source
from agnosia.model.bulk import Batch, decoded_among, map_batches
from agnosia.model.bundle import Bundle, digits_path
from agnosia.model.engine import Engine, Outputs
from agnosia.model.judging import locate_heat, verdicts
from agnosia.model.precision import REDUCED, device_for, is_faithful
from agnosia.model.sessions import StartSession, runtime
from agnosia.schemas.area import optional_area
from agnosia.schemas.calibration import Calibration
from agnosia.schemas.choices import Device, Precision, PrecisionChoice
from agnosia.schemas.history import Revision
from agnosia.schemas.verdict import Verdict
from agnosia.system.hardware import has_nvidia_driver


class Classifier:
    """One graph of a loaded bundle, judging by its own threshold. Threads may share one.

    It takes the reduced graph for its device, if this machine computes that faithfully.
    """

    precision: Precision
    engine: Engine

    def __init__(
        self,
        bundle: Bundle,
        device: Device = "auto",
        threads: int | None = None,
        precision: PrecisionChoice = "auto",
        start_session: StartSession | None = None,
    ) -> None:
        self.bundle, self.manifest = bundle, bundle.manifest
        self.model_version = self.manifest.model_version
        self._device: Device = device
        self._threads, self._choice = threads, precision
        self._start_session = start_session
        self._engines: dict[Precision, Engine | None] = {}
        self._loading = threading.Lock()
        self._choose(self.manifest.current_graphs)

    @classmethod
    def load(
        cls,
        bundle: str | os.PathLike[str] | None = None,
        device: Device = "auto",
        precision: PrecisionChoice = "auto",
    ) -> Self:
        """Load a bundle's folder, or the digits bundle if none is given."""
        with Bundle.loading(digits_path() if bundle is None else Path(bundle)) as loading:
            runtime()  # It is imported while the graphs are read.
            return cls(loading, device, precision=precision)

    def restricted_to(self, calibrated: Iterable[Precision], bundle: Bundle | None = None) -> Self:
        """Copy the classifier, choosing among some graphs only and sharing those already loaded.

        `bundle` stands in for the present one, and must have the same `model_version`.
        """
        other = copy.copy(self)
        if bundle:
            other.bundle, other.manifest = bundle, bundle.manifest
        other._choose(calibrated)
        return other

    def engines(self) -> dict[Precision, Engine]:
        """Load every graph that this machine computes faithfully, fp32 first."""
        keys: list[Precision] = ["fp32", *REDUCED.values()]
        return {key: engine for key in keys if (engine := self._load(key))}

    @property
    def distrusted(self) -> list[Precision]:
        """The graphs that were tried here, and gave other outputs than at their export."""
        return [precision for precision, engine in self._engines.items() if engine is None]

    @property
    def has_unrun_fp16(self) -> bool:
        """Tell whether the bundle has an fp16 graph, and this machine no GPU to run it on."""
        return "fp16" in self.manifest.graphs and not self._on_cuda()

    @property
    def classes(self) -> list[str]:
        return self.manifest.classes

    @property
    def calibration(self) -> Calibration:
        return self.manifest.graphs[self.precision].calibration

    @property
    def device(self) -> str:
        return self.engine.device

    @property
    def has_region(self) -> bool:
        return "region" in self.engine.output_names

    @property
    def has_heat_map(self) -> bool:
        return "heat" in self.engine.output_names

    def classify(
        self, image: Source, *, area: str | Sequence[float] | None = None, heat_map: bool = False
    ) -> Verdict:
        """Classify a path, encoded bytes, a PIL image or a uint8 array.

        `area` replaces the bundle's area of interest. It is left, top, right and bottom, as shares
        of the upright image or in whole pixels. `heat_map` adds one, if the model gives any.
        """
        decoded = decode(image, self.manifest.input, area=optional_area(area))
        (verdict,), _ = self.judge([decoded], heat_maps=[heat_map], use_all_cores=True)
        return verdict

    def classify_many(
        self,
        images: Iterable[Source],
        *,
        area: str | Sequence[float] | None = None,
        heat_map: bool = False,
    ) -> Iterator[Verdict | ImageError]:
        """Yield results in order, with an error in place of each image that cannot be read."""
        finish = partial(self._batch_results, heat_map)
        batches = map_batches(finish, images, [self.engine], optional_area(area))
        return (result for batch in batches for result in batch)

    def judge(
        self,
        images: list[Decoded],
        revision: Revision | None = None,
        *,
        heat_maps: Iterable[bool] = (),
        use_all_cores: bool = False,
    ) -> tuple[list[Verdict], Outputs]:
        """Run one batch, and judge it by a server's revision or else by the bundle's threshold.

        `heat_maps` tells for each image whether its verdict is to have one.
        """
        outputs = self.engine.run(stack(images, self.manifest.input), use_all_cores=use_all_cores)
        return self._verdicts(images, outputs, revision, heat_maps), outputs

    def _verdicts(
        self,
        images: list[Decoded],
        outputs: Outputs,
        revision: Revision | None,
        heat_maps: Iterable[bool],
    ) -> list[Verdict]:
        threshold, number = (
            (revision or self.calibration).threshold,
            revision.id if revision else None,
        )
        judged = verdicts(outputs, images, self.manifest, self.model_version, threshold, number)
        if outputs.heat is not None:
            for row in compress(range(len(images)), heat_maps):
                judged[row].heat_map = locate_heat(outputs.heat[row], images[row])
        return judged

    def _batch_results(self, heat_map: bool, batch: Batch) -> list[Verdict | ImageError]:
        images, (outputs,) = decoded_among(batch.results), batch.outputs
        judged = iter(self._verdicts(images, outputs, None, repeat(heat_map)))
        return [one if isinstance(one, ImageError) else next(judged) for one in batch.results]

    def _choose(self, calibrated: Iterable[Precision]) -> None:
        reduced = REDUCED["cuda" if self._on_cuda() else "cpu"]
        wanted = self._choice == "auto" and reduced in calibrated
        self.precision = reduced if wanted and self._load(reduced) else "fp32"
        engine = self._load(self.precision)
        assert engine is not None
        self.engine = engine

    def _on_cuda(self) -> bool:
        if self._device == "cpu" or (self._device == "auto" and not has_nvidia_driver()):
            return False
        engine = self._load("fp32")
        return engine is not None and engine.device == "cuda"

    def _load(self, precision: Precision) -> Engine | None:
        if precision not in self.manifest.graphs or (precision == "fp16" and not self._on_cuda()):
            return None
        with self._loading:
            if precision not in self._engines:
                self._engines[precision] = self._start(precision)
            return self._engines[precision]

    def _start(self, precision: Precision) -> Engine | None:
        device = "cuda" if precision == "fp16" else device_for(precision, self._device)
        graph, expected = self.bundle.graphs[precision], self.manifest.graphs[precision].probe
        start = partial(
            Engine, graph, self.manifest.input, device, self._threads, self._start_session
        )
        if precision == "fp32":
            return start()
        try:
            engine = start(try_out=False)  # The probe does that.
            return engine if is_faithful(engine, precision, expected) else None
        except Exception:  # ONNX Runtime's errors share no base class.
            return None
