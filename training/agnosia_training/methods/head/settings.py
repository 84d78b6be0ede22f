"""A head's settings, and how they follow the data."""

from dataclasses import dataclass

import numpy as np

from agnosia.schemas.arrays import Floats, Indexes

# Breadth is about .1 to .4 for the benchmark suite's products, textures and drawings, and .45 to .6
# for classes such as "cat" or "car". The settings change gradually between these two values.
_NARROW, _BROAD = 0.42, 0.5
_BROAD_POWER = 5


@dataclass(frozen=True)
class HeadSettings:
    """The defaults were tuned over the whole benchmark suite."""

    xi: float = 24  # ξ, the length that F should reach for a known image.
    magnitude_weight: float = 0.03  # λ
    shrinkage: float = 0.015
    sharpness: float = 2
    ridge: float = 0.1
    midpoint_weight: float = 0.05  # Beside that of a known image.
    half_score_count: float = 10  # With so few examples, a class's new images score half.
    closeness_power: float = 1  # 0 leaves closeness out of F.
    closeness_shrinkage: float = 0.001
    most_prototypes: int = 2048  # It bounds a fit's time, and the head's size.
    floor: float = 0  # F's unit of no class, as a share of ξ.


# For scores that are a probability, which a long F would saturate. Tuned on Grocery.
LIKENESS_ONLY = HeadSettings(
    xi=6, shrinkage=0.005, midpoint_weight=0.1, half_score_count=5, closeness_power=0
)


def settings_for_breadth(embeddings: Floats, labels: Indexes) -> HeadSettings:
    """Lean on closeness as far as the classes are broad.

    A new image of a broad class may resemble none of its training images, while their distances
    from the class's mean vary little. Of a narrow class, the reverse holds.
    """
    classes = (embeddings[labels == label] for label in np.unique(labels))
    variances = [members.var(0, ddof=1).sum() for members in classes if len(members) > 1]
    breadth = np.mean(variances) / (embeddings**2).sum(1).mean()
    broad = round(float(np.interp(breadth, (_NARROW, _BROAD), (0, 1))), 1)
    return HeadSettings(closeness_power=_BROAD_POWER**broad, floor=broad)
