"""Reduced precision, and the check that this machine computes such a graph as its exporter did.

Another processor or runtime may round or saturate differently. The scores would then move, and the
threshold would lose its promise.
"""

import numpy as np

from agnosia.model.engine import Engine
from agnosia.model.sketches import sketch
from agnosia.schemas.arrays import Floats
from agnosia.schemas.choices import Device, Precision

REDUCED: dict[str, Precision] = {"cpu": "int8", "cuda": "fp16"}  # For each device.
TOLERANCE = {"int8": 1e-3, "fp16": 1e-2}  # As a distance between embeddings of length 1.


def device_for(precision: Precision, asked: Device) -> Device:
    """INT8 is for CPUs only. A CPU can also run fp16, though no faster than fp32."""
    return "cpu" if precision == "int8" else asked


def probe(engine: Engine) -> Floats:
    """Embed two fixed images: coarse blocks, and noise of the extreme values."""
    height, width, channels = shape = engine.rule.shape
    random = np.random.RandomState(0)  # Its stream is frozen across NumPy releases.
    rows, columns = (np.arange(side) * 7 // side for side in (height, width))
    blocks = random.randint(256, size=(7, 7, channels))[rows][:, columns]
    pixels = np.array([blocks, random.randint(2, size=shape) * 255], np.uint8)
    return sketch(engine.run(pixels).embedding).ravel()


def is_faithful(engine: Engine, precision: Precision, expected: Floats | None) -> bool:
    if expected is None:
        return precision == "fp32"
    return bool(np.linalg.norm(probe(engine) - expected) <= TOLERANCE[precision])
