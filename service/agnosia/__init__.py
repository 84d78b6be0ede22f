"""Image classifiers that say "unknown" at an error rate you choose."""

from agnosia.errors import (
    AgnosiaError,
    BundleError,
    DataError,
    DeviceError,
    ImageError,
    ServiceError,
)
from agnosia.model.classifier import Classifier
from agnosia.schemas.verdict import Verdict

__all__ = [
    "AgnosiaError",
    "BundleError",
    "Classifier",
    "DataError",
    "DeviceError",
    "ImageError",
    "ServiceError",
    "Verdict",
]
