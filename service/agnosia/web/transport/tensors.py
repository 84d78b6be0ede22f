"""The Open Inference Protocol's messages, as JSON and with its binary tensor extension."""

import base64
import binascii
import io
import math
import struct
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field, ValidationError, model_validator

from agnosia.errors import DataError, TooLargeError, describe_faults
from agnosia.imaging.arrays import as_images
from agnosia.imaging.opening import MAX_SIDE, too_large
from agnosia.web import limits

_NUMBERS = {"BOOL": "?", "FP32": "<f4", "FP64": "<f8", "INT32": "<i4", "INT64": "<i8"}
_LENGTH = struct.Struct("<I")
_MOST_JSON_VALUES = 1_000_000  # Six photos of 224 pixels a side, or a full batch of digits.
_INPUTS = (
    "Send one input named 'image': encoded files as BYTES, shaped [N] or [N, 1], or pixels from 0 "
    "to 255 as UINT8, shaped [N, height, width, channels]."
)


class _NullMeansAbsent(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None}


class Parameters(_NullMeansAbsent):
    binary_data_size: int | None = Field(None, ge=0)
    binary_data: bool | None = None
    binary_data_output: bool = False
    classification: int = Field(0, le=0, description="Not supported: read `top_labels`.")


class TensorMetadata(BaseModel):
    name: str
    datatype: str
    shape: list[int] = Field(fail_fast=True)


class Input(TensorMetadata, _NullMeansAbsent):
    parameters: Parameters = Parameters()
    data: list[Any] = Field([], description="Each file in base64, or the pixels.")


class RequestedOutput(_NullMeansAbsent):
    name: str
    parameters: Parameters = Parameters()


class InferRequest(_NullMeansAbsent):
    id: str | None = None
    parameters: Parameters = Parameters()
    inputs: list[Input] = Field(min_length=1, max_length=1, fail_fast=True)
    outputs: list[RequestedOutput] = Field([], max_length=100, fail_fast=True)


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
        raise TooLargeError(
            f"The JSON has over {_MOST_JSON_VALUES:,} values. Send binary data, or encoded files."
        )
    try:
        request = InferRequest.model_validate_json(text)
    except ValidationError as error:
        faults = describe_faults(error.errors()[:3])
        raise DataError(f"This is not an inference request ({faults}). {_INPUTS}") from error
    (tensor,) = request.inputs
    are_files = tensor.datatype == "BYTES" and tensor.shape[1:] in ([], [1])
    are_pixels = tensor.datatype == "UINT8" and len(tensor.shape) == 4 and min(tensor.shape) > 0
    if tensor.name != "image" or not (are_files or are_pixels):
        raise DataError(_INPUTS)
    count = tensor.shape[0] if tensor.shape else 1
    if count > limits.BATCH_IMAGES:
        raise TooLargeError(f"A request holds at most {limits.BATCH_IMAGES:,} images.")
    size, raw = tensor.parameters.binary_data_size, memoryview(body)[len(text) :]
    if (size or 0) != len(raw):
        raise DataError(f"binary_data_size is {size}, and {len(raw):,} bytes follow the JSON.")
    if are_pixels:
        found = _from_pixels(_json_pixels(tensor.data) if size is None else raw, tensor.shape)
    else:
        found = _from_base64(tensor.data) if size is None else _from_binary(raw)
    images = list(islice(found, limits.BATCH_IMAGES + 1))
    if len(images) != count or not images:
        raise DataError(f"The input's shape is {tensor.shape}, and it holds {len(images)} images.")
    return request, images


def _json_pixels(data: list[Any]) -> bytes:
    while data and all(isinstance(row, list) for row in data):
        data = [value for row in data for value in row]
    try:
        return bytes(data)
    except (TypeError, ValueError) as error:
        raise DataError("UINT8 data must be whole numbers from 0 to 255.") from error


def _from_pixels(raw: bytes | memoryview, shape: list[int]) -> Iterator[bytes]:
    """Wrap each image as an uncompressed file, which then goes the way of any other."""
    if math.prod(shape) != len(raw):
        raise DataError(f"The input's shape is {shape}, and it holds {len(raw):,} values.")
    if max(shape) > MAX_SIDE:
        raise too_large()
    if len(raw) // shape[0] > limits.IMAGE_BYTES:
        raise TooLargeError(
            f"An image is past the limit of {limits.IMAGE_BYTES // limits.MIB} MiB."
        )
    for pixels in as_images(np.frombuffer(raw, np.uint8).reshape(shape)):
        Image.fromarray(pixels).save(file := io.BytesIO(), "TIFF")
        yield file.getvalue()


def _from_binary(raw: memoryview) -> Iterator[bytes]:
    while raw:
        end = _LENGTH.size + int.from_bytes(raw[: _LENGTH.size], "little")
        if end > len(raw):
            raise DataError("The binary data is cut short. Each file follows its 4-byte length.")
        yield bytes(raw[_LENGTH.size : end])
        raw = raw[end:]


def _from_base64(data: list[Any]) -> Iterator[bytes]:
    for row in data:
        for text in row if isinstance(row, list) else [row]:
            try:
                yield base64.b64decode(text)
            except (binascii.Error, TypeError, ValueError) as error:
                raise DataError("In JSON, each image must be its file in base64.") from error
