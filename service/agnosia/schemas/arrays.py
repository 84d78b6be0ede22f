"""NumPy vectors as pydantic fields: base64 of little-endian values in JSON, so they stay exact."""

import base64
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import PlainSerializer, PlainValidator

Floats = NDArray[np.float32]
Indexes = NDArray[np.intp]
Mask = NDArray[np.bool_]


def _reader(dtype: str) -> PlainValidator:
    def read(value: Any) -> NDArray[Any]:
        if isinstance(value, str):
            return np.frombuffer(base64.b64decode(value, validate=True), dtype)
        if not isinstance(value, list | np.ndarray):
            raise ValueError("expected base64 text")
        return np.asarray(value, dtype)

    return PlainValidator(read, json_schema_input_type=str)


def short_digests(digests: ArrayLike) -> NDArray[np.bytes_]:
    """Keep the first five bytes of each 64-bit digest, which is enough to recognise an image."""
    return np.asarray(digests, "<u8").view("S8").astype("S5")


_writer = PlainSerializer(lambda array: base64.b64encode(array.tobytes()).decode(), return_type=str)

StoredFloats = Annotated[Floats, _reader("<f4"), _writer]
StoredHalves = Annotated[NDArray[np.floating], _reader("<f2"), _writer]
StoredMask = Annotated[Mask, _reader("?"), _writer]
StoredDigests = Annotated[NDArray[np.bytes_], _reader("S5"), _writer]
