"""Running a session at a few batch sizes, on buffers that never move."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from agnosia.imaging.decoding import Pixels
from agnosia.model.sessions import runtime
from agnosia.schemas.arrays import Floats

_NO_CUDA_GRAPH = -1


class _Bound(NamedTuple):
    pixels: Any
    binding: Any
    options: Any


class FixedBatches:
    """Pads each batch to the next of `sizes`. One thread at a time may use it.

    A session with CUDA graphs records one for each size at its first run, and replays it after.
    """

    def __init__(
        self, session: Any, image_shape: Sequence[int], sizes: Sequence[int], device: str
    ) -> None:
        self.staging = np.zeros((max(sizes), *image_shape), np.uint8)
        self.output_names: list[str] = [output.name for output in session.get_outputs()]
        self._session = session
        self._bound = {size: self._bind(size, device) for size in sorted(sizes)}

    def run(self, pixels: Pixels) -> list[Floats]:
        count = len(pixels)
        size = next(size for size in self._bound if size >= count)
        bound = self._bound[size]
        self.staging[:count] = pixels  # The other rows keep old images, which changes no score.
        bound.pixels.update_inplace(self.staging[:size])
        self._session.run_with_iobinding(bound.binding, bound.options)
        return [output[:count].copy() for output in bound.binding.copy_outputs_to_cpu()]

    def agrees_with_plain_runs(self) -> bool:
        """Run each size on two sets of images. A bad replay repeats the first set's outputs."""
        random = np.random.default_rng(0)
        for brightest in (255, 63):
            for size in self._bound:
                pixels = random.integers(brightest, size=self.staging[:size].shape, dtype=np.uint8)
                for ours, plain in zip(self.run(pixels), self._run_plainly(pixels), strict=True):
                    if not np.allclose(ours, plain, rtol=1e-3, atol=1e-4):
                        return False
        return True

    def _run_plainly(self, pixels: Pixels) -> list[Floats]:
        outputs: list[Floats] = self._session.run(
            None, {"pixels": pixels}, _run_options(_NO_CUDA_GRAPH)
        )
        return outputs

    def _bind(self, size: int, device: str) -> _Bound:
        def buffer_like(array: Any) -> Any:
            return runtime().OrtValue.ortvalue_from_shape_and_type(array.shape, array.dtype, device)

        binding, example = self._session.io_binding(), self.staging[:size]
        binding.bind_ortvalue_input("pixels", pixels := buffer_like(example))
        for name, output in zip(self.output_names, self._run_plainly(example), strict=True):
            binding.bind_ortvalue_output(name, buffer_like(output))
        return _Bound(pixels, binding, _run_options(size))


def _run_options(cuda_graph: int) -> Any:
    options = runtime().RunOptions()
    options.add_run_config_entry("gpu_graph_id", str(cuda_graph))
    return options
