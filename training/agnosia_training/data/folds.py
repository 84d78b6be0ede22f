"""Cut each class into folds, keeping together the images that belong together.

Where a class is a few scenes, each shot many times, new photos will be of new scenes. Whole scenes
must then be held out. Where every image stands alone, grouping similar ones would only make the
held-out scores too low, and the threshold with them.
"""

from typing import NamedTuple

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

from agnosia.schemas.arrays import Floats, Indexes
from agnosia_training.data.groups import ClassGroups

NO_FOLD = -1

# Distances are shares of the median distance between two images of a class. In the benchmark
# suite, a separate photo's nearest neighbour is at .6 to .85, and another shot of its scene nearer.
_SAME_PHOTO = 0.55
_SAME_SCENE = 0.85
# The median of the nearest neighbour's distance over the fifth's. It is .71 to .76 for the suite's
# sets with many shots of a scene, and .82 to .91 for the others.
_CLUMPED_RATIO, _NEIGHBOUR = 0.79, 5
_LARGEST_CLUSTER = 0.4  # Of a class. Holding out more would leave too little to fit on.
_MOST_CLUSTERED = 2_000  # Clustering costs the square of this.


class Folds(NamedTuple):
    """Each image's fold, or `NO_FOLD` if its class cannot be cut or it is never held out."""

    by_photo: Indexes  # Only copies and the known groups stay together.
    by_scene: Indexes  # Also similar images, if the data is `clumped`.
    clumped: bool


def cut_into_folds(classes: list[ClassGroups], embeddings: Floats, count: int) -> Folds:
    clumped = _is_clumped(classes, embeddings)
    by_photo = _deal(classes, embeddings, _SAME_PHOTO, count)
    by_scene = _deal(classes, embeddings, _SAME_SCENE, count) if clumped else by_photo
    return Folds(by_photo, by_scene, clumped)


def _is_clumped(classes: list[ClassGroups], embeddings: Floats) -> bool:
    """Tell whether most images have a few neighbours that are much nearer than the rest."""
    ratios, nearest = [], []
    for groups in classes:
        distances = pdist(_thinned(embeddings[groups.first_rows])) + 1e-9
        neighbours = np.sort(squareform(distances), 1)[:, 1:]
        if len(neighbours) > _NEIGHBOUR:
            ratios += [*neighbours[:, 0] / neighbours[:, _NEIGHBOUR - 1]]
            nearest += [*neighbours[:, 0] / np.median(distances)]
    # The second test finds clumps of more than five images.
    return bool(ratios and (np.median(ratios) < _CLUMPED_RATIO or np.median(nearest) < _SAME_PHOTO))


def _deal(classes: list[ClassGroups], embeddings: Floats, reach: float, count: int) -> Indexes:
    """Give each cluster, the largest first, to the fold with the fewest of its class."""
    folds, fold_sizes = np.full(len(embeddings), NO_FOLD), np.zeros(count)
    for groups in classes:
        clusters = _cluster(embeddings[groups.first_rows], reach)[groups.groups]
        sizes, class_sizes = np.bincount(clusters), np.zeros(count)
        for cluster in np.argsort(-sizes, stable=True) if len(sizes) > 1 else ():
            fold = np.lexsort((fold_sizes, class_sizes))[0]
            folds[groups.rows[clusters == cluster]] = fold
            class_sizes[fold] += sizes[cluster]
        fold_sizes += class_sizes
    return folds


def _cluster(points: Floats, reach: float) -> Indexes:
    """Merge points whose mean distance is within `reach` of the median, short of large clusters."""
    if len(points) < 2:
        return np.zeros(len(points), np.intp)
    distances = pdist(some := _thinned(points))
    merges = hierarchy.average(distances)
    too_large = merges[merges[:, 3] > max(_LARGEST_CLUSTER * len(some), 1), 2]
    height = min(reach * np.median(distances), np.nextafter(too_large.min(), 0))
    clusters = hierarchy.fcluster(merges, height, "distance")
    centred, sample = points - some[0], some - some[0]
    nearest = ((sample**2).sum(1) / 2 - centred @ sample.T).argmin(1)
    numbered: Indexes = np.unique(clusters[nearest], return_inverse=True)[1]
    return numbered


def _thinned(points: Floats) -> Floats:
    return points[:: -(-len(points) // _MOST_CLUSTERED)]
