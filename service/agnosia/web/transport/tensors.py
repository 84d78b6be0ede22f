"""The Open Inference Protocol's messages, as JSON and with its binary tensor extension."""

import base64
import binascii
import struct
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from agnosia.errors import DataError, TooLargeError, describe_faults
from agnosia.web import limits

_NUMBERS = {"BOOL": "?", "FP32": "<f4", "FP64": "<f8", "INT32": "<i4", "INT64": "<i8"}
_LENGTH = struct.Struct("<I")
_MOST_JSON_VALUES = 20 * limits.BATCH_IMAGES


class Parameters(BaseModel):
    binary_data_size: int | None = Field(None, ge=0)
    binary_data: bool | None = None
    binary_data_output: bool = False
    classification: int = Field(0, le=0, description="Not supported: read `top_labels`.")


class TensorMetadata(BaseModel):
    name: str
    datatype: str
    shape: list[int]


class Input(TensorMetadata):
    parameters: Parameters = Parameters()
    data: list[str] | list[list[str]] | None = Field(None, description="Each file, in base64.")


class RequestedOutput(BaseModel):
    name: str
    parameters: Parameters = Parameters()


class InferRequest(BaseModel):
    id: str | None = None
    parameters: Parameters = Parameters()
    inputs: list[Input] = Field(min_length=1, max_length=1)
    outputs: list[RequestedOutput] | None = None


class Output(TensorMetadata):
    parameters: dict[str, int] | None = None
    data: list[Any] | None = None


class InferResponse(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[Output]


class Tensor(NamedTuple):
    datatype: str
    shape: list[int]
    values: list[Any]  # In row-major order.

    def output(self, name: str, *, binary: bool) -> tuple[Output, bytes]:
        output = Output(name=name, datatype=self.datatype, shape=self.shape)
        if not binary:
            output.data = self.values
            return output, b""
        if self.datatype == "BYTES":
            raw = b"".join(_LENGTH.pack(len(text)) + text for text in map(str.encode, self.values))
        else:
            raw = np.array(self.values, _NUMBERS[self.datatype]).tobytes()
        output.parameters = {"binary_data_size": len(raw)}
        return output, raw


def read_request(body: bytes, header_length: int | None) -> tuple[InferRequest, list[bytes]]:
    """Return the request and its encoded images. `header_length` is that of the JSON part."""
    text = body[:header_length]
    if text.count(b",") + text.count(b"[") > _MOST_JSON_VALUES:  # Parsing would fill the memory.
        raise TooLargeError(f"Send at most {limits.BATCH_IMAGES:,} encoded files, not pixels.")
    try:
        request = InferRequest.model_validate_json(text)
    except ValidationError as error:
        raise DataError(describe_faults(error.errors()[:3])) from error
    (tensor,) = request.inputs
    if (tensor.name, tensor.datatype) != ("image", "BYTES") or tensor.shape[1:] not in ([], [1]):
        raise DataError(
            "Send one input named 'image': encoded files as BYTES, shaped [N] or [N, 1]."
        )
    count = tensor.shape[0] if tensor.shape else 1
    if count > limits.BATCH_IMAGES:
        raise TooLargeError(f"A request holds at most {limits.BATCH_IMAGES:,} images.")
    size, raw = tensor.parameters.binary_data_size, memoryview(body)[len(text) :]
    if (size or 0) != len(raw):
        raise DataError(f"binary_data_size is {size}, and {len(raw):,} bytes follow the JSON.")
    found = _from_base64(tensor.data or []) if size is None else _from_binary(raw)
    images = list(islice(found, limits.BATCH_IMAGES + 1))
    if len(images) != count or not images:
        raise DataError(f"The input's shape is {tensor.shape}, and it holds {len(images)} images.")
    return request, images


def _from_binary(raw: memoryview) -> Iterator[bytes]:
    while raw:
        end = _LENGTH.size + int.from_bytes(raw[: _LENGTH.size], "little")
        if end > len(raw):
            raise DataError("The binary data is cut short. Each file follows its 4-byte length.")
        yield bytes(raw[_LENGTH.size : end])
        raw = raw[end:]


def _from_base64(data: list[str] | list[list[str]]) -> Iterator[bytes]:
    for row in data:
        for text in [row] if isinstance(row, str) else row:
            try:
                yield base64.b64decode(text)
            except (binascii.Error, ValueError) as error:
                raise DataError("In JSON, each image must be its file in base64.") from error
