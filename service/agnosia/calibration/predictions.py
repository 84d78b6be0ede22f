"""What a model said of many images, as arrays with one entry for each."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import chain, compress
from typing import Any, Literal, Self

import numpy as np

from agnosia.datasets.samples import Sample
from agnosia.model.engine import Outputs
from agnosia.model.sketches import sketch
from agnosia.schemas.arrays import Floats, Indexes, Mask

ComparedRule = Literal["probability", "magnitude", "probability*magnitude"]


@dataclass(frozen=True)
class Predictions:
    """Each image's likeliest class and scores. Subclasses add columns that say which image."""

    closest: Indexes
    probability: Floats
    magnitude: Floats
    score: Floats

    @classmethod
    def from_probabilities(
        cls, probabilities: Floats, magnitude: Floats, score: Floats, *columns: Any
    ) -> Self:
        return cls(probabilities.argmax(1), probabilities.max(1), magnitude, score, *columns)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(part._columns() for part in parts), strict=True)
        return cls(*map(_concatenate, columns))

    def only(self, mask: Mask) -> Self:
        return type(self)(*(_select(column, mask) for column in self._columns()))

    def by(self, rule: ComparedRule) -> Floats:
        """Score by any rule, whichever is the bundle's."""
        factors = [getattr(self, factor) for factor in rule.split("*")]
        product: Floats = np.prod(factors, 0)
        return product

    def with_samples(self, samples: list[Sample], sketches: Floats) -> Scored:
        return Scored(self.closest, self.probability, self.magnitude, self.score, samples, sketches)

    def _columns(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)]


@dataclass(frozen=True)
class Scored(Predictions):
    """Predictions with their samples, and a sketch of each sample's embedding."""

    samples: list[Sample]
    sketches: Floats

    @classmethod
    def of(cls, samples: list[Sample], outputs: Outputs) -> Self:
        return cls.from_probabilities(
            outputs.probabilities,
            outputs.magnitude,
            outputs.score,
            samples,
            sketch(outputs.embedding),
        )


def _concatenate(parts: Sequence[Any]) -> Any:
    return [*chain(*parts)] if isinstance(parts[0], list) else np.concatenate(parts)


def _select(column: Any, mask: Mask) -> Any:
    return [*compress(column, mask)] if isinstance(column, list) else column[mask]
