"""Which images must stay on one side of a split.

People photograph one object many times. With such photos on both sides, held-out scores look
better than those of new photos will, and the threshold breaks its promise.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csgraph
from scipy.spatial.distance import pdist, squareform

from agnosia.calibration.duplicates import near, originals
from agnosia.datasets.samples import Sample
from agnosia.schemas.arrays import Floats, Indexes, Mask
from agnosia_training.data.tensors import BACKGROUND

_BURST_SECONDS = 2  # Photos this close count as one towards a promise.
_SITTING_SECONDS = 60  # Photos this close stay on one side of a split.
_LARGEST_GROUP = 0.7  # Of a class. Beyond it, a kind of grouping leaves too little to train on.
_DUPLICATE_SHARE = 0.25  # Of the usual distance between two images of one class.


class ClassGroups(NamedTuple):
    """The images of one class that may be held out, and the group of each, numbered from 0."""

    rows: Indexes
    groups: Indexes

    @property
    def first_rows(self) -> Indexes:
        """One image of each group."""
        return self.rows[np.unique(self.groups, return_index=True)[1]]


def capture_times(samples: Sequence[Sample]) -> NDArray[np.float64]:
    """Return when each photo was taken, in seconds, or NaN."""
    times = np.full(len(samples), np.nan)
    for row, sample in enumerate(samples):
        if text := sample.capture_time():
            with suppress(ValueError):
                taken = datetime.strptime(text.strip("\0 "), "%Y:%m:%d %H:%M:%S")
                times[row] = (taken - datetime(2000, 1, 1)).total_seconds()
    values, counts = np.unique(times, return_counts=True)
    times[np.isin(times, values[counts > 30])] = np.nan  # A clock that was never set.
    return times


def duplicate_distance(sketches: Floats, labels: Indexes) -> float:
    """Scale "near-duplicate" to the data: a fixed camera's images are all close, yet distinct."""
    order = np.lexsort((np.random.default_rng(0).random(len(labels)), labels))
    first, second = order[:-1], order[1:]
    apart = np.linalg.norm(sketches[first] - sketches[second], axis=1)
    apart = apart[labels[first] == labels[second]]
    return _DUPLICATE_SHARE * float(np.median(apart)) if len(apart) else 0.0


def group_distance(sketches: Floats, labels: Indexes) -> float:
    """Scale "the same kind of thing": halfway from a class's own spread to its nearest class."""
    classes = [sketches[labels == label] for label in np.unique(labels)]
    spreads = np.array([members.var(0, ddof=int(len(members) > 1)).sum() for members in classes])
    within = np.sqrt(2 * spreads).mean()
    if len(classes) == 1:
        return float(1.2 * within + 1e-6)
    apart = squareform(pdist([members.mean(0) for members in classes], "sqeuclidean"))
    np.fill_diagonal(apart, np.inf)
    return float((within + np.sqrt(apart + spreads + spreads[:, None]).min(1).mean()) / 2 + 1e-6)


def distinct(
    sketches: Floats, labels: Indexes, times: NDArray[np.float64], distance: float
) -> Mask:
    """Keep one image of each burst, and of each set of near-duplicates."""
    kept = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        rows = rows[np.unique(originals(sketches[rows], distance))]
        last = -np.inf
        for row in rows[np.argsort(times[rows])]:
            if not times[row] - last <= _BURST_SECONDS:
                kept[row], last = True, times[row]
    return kept


def group_each_class(
    samples: Sequence[Sample], labels: Indexes, sketches: Floats
) -> list[ClassGroups]:
    """Group each class's images by subfolder, capture time and near-duplicates."""
    known = labels != BACKGROUND
    distance, classes = duplicate_distance(sketches[known], labels[known]), []
    for rows in _fair_rows(samples, labels):
        members = [samples[row] for row in rows.tolist()]
        copies = originals(sketches[rows], distance)
        classes.append(ClassGroups(rows, _groups(members, capture_times(members), copies)))
    return classes


def hold_out(
    samples: Sequence[Sample], labels: Indexes, sketches: Floats, count: int, seed: int
) -> tuple[Mask, Mask]:
    """Choose about `count` images, in whole groups and each class in proportion.

    Also return what training must go without: those images and their near-duplicates. The latter
    are no part of the sample, since they would tilt it towards the commonest kinds of image.
    """
    random = np.random.default_rng(seed)
    times, distance = capture_times(samples), duplicate_distance(sketches, labels)
    sample, withheld = np.zeros((2, len(labels)), bool)
    classes = _fair_rows(samples, labels)
    for rows in classes:
        groups = _groups([samples[row] for row in rows.tolist()], times[rows], np.arange(len(rows)))
        order = random.permutation(groups.max() + 1)
        share = count * len(rows) / sum(map(len, classes))
        enough = np.searchsorted(np.bincount(groups)[order].cumsum(), share) + 1
        chosen = np.isin(groups, order[: min(enough, len(order) - 1)])
        with_copies, members = chosen.copy(), sketches[rows]
        for start in range(0, chosen.sum(), 256):
            with_copies |= near(members[chosen][start : start + 256], members, distance).any(0)
        sample[rows] = chosen
        withheld[rows] = with_copies if with_copies.mean() <= _LARGEST_GROUP else chosen
    return sample, withheld


def _fair_rows(samples: Sequence[Sample], labels: Indexes) -> list[Indexes]:
    """List each class's images, without those from the review queue, which are never held out."""
    fair = np.array([not sample.reviewed for sample in samples]) & (labels != BACKGROUND)
    return [np.flatnonzero(fair & (labels == label)) for label in np.unique(labels[fair])]


def _groups(samples: Sequence[Sample], times: NDArray[np.float64], copies: Indexes) -> Indexes:
    """Join one class's images by subfolder, sitting and likeness, as far as leaves several."""
    rows, by_time = np.arange(len(samples)), np.argsort(times)
    first: dict[str | int, int] = {}
    folder = np.array([first.setdefault(s.folder or row, row) for row, s in enumerate(samples)])

    def taken_within(seconds: float) -> Indexes:
        previous, close = rows.copy(), np.diff(times[by_time]) <= seconds
        previous[by_time[1:][close]] = by_time[:-1][close]
        return previous

    sitting, burst = taken_within(_SITTING_SECONDS), taken_within(_BURST_SECONDS)
    for links in ([folder, sitting], [folder, burst], [sitting], [burst], []):
        targets = np.concatenate([copies, *links])
        edges = np.ones(len(targets), bool), (np.resize(rows, len(targets)), targets)
        graph = coo_array(edges, shape=(len(rows), len(rows)))
        groups: Indexes = csgraph.connected_components(graph, directed=False)[1]
        if np.bincount(groups).max() <= _LARGEST_GROUP * len(rows):
            break
    return groups
