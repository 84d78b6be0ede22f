"""The exception tree. Each error carries its HTTP status, and its message says what to do."""

from collections.abc import Iterable, Mapping
from typing import Any, Self


class AgnosiaError(Exception):
    """The base of every error that Agnosia raises on purpose."""

    status = 422

    def detached(self) -> Self:
        """Copy the error for keeping. The original's traceback holds whole images in memory."""
        return type(self)(*self.args)


class ImageError(AgnosiaError):
    """The input is not an image that can be read."""


class UnsupportedImageError(ImageError):
    """The input is in none of the supported formats."""

    status = 415


class TooLargeError(ImageError):
    """The input is past a stated limit."""

    status = 413


class DataError(AgnosiaError):
    """A folder, archive or option does not describe usable data."""


class BundleError(AgnosiaError):
    """A bundle cannot be read or written."""


class CalibrationError(AgnosiaError):
    """The samples cannot support the requested threshold."""


class DeviceError(AgnosiaError):
    """The requested device does not work."""

    status = 503


class CudaStartError(DeviceError):
    """CUDA cannot be used on this machine. `cause` says why, and what to do about it."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"CUDA does not work: {self.cause} Or use --device cpu."


class TrainingError(AgnosiaError):
    """Training or export did not give a usable model."""


class NotFoundError(AgnosiaError):
    """No revision or sample set has that id."""

    status = 404


class ConflictError(AgnosiaError):
    """The call does not fit the model that is being served."""

    status = 409


class SlowClientError(AgnosiaError):
    """The request's body did not arrive in time."""

    status = 408


class BusyError(AgnosiaError):
    """A queue is full."""

    status = 429


class UnavailableError(AgnosiaError):
    """The database, the engine or the address to listen on is not available."""

    status = 503


class ServiceError(AgnosiaError):
    """A client's request was refused with `status`, or did not reach the service (503)."""

    def __init__(self, message: str, status: int = 503) -> None:
        super().__init__(message)
        self.status = status


def describe_faults(faults: Iterable[Mapping[str, Any]]) -> str:
    """Put pydantic's validation errors in one line, without the values, which may be secret."""
    return "; ".join(
        f"{'.'.join(map(str, fault['loc']))}: {fault['msg'].removeprefix('Value error, ')}".lstrip(
            ": "
        )
        for fault in faults
    )
