"""Sorts a review queue's images into groups that each show one kind of thing, as far as can be.

Sketches are in units of the model's group distance: halfway from a training class's own spread to
its nearest class. benchmarks/review.py measures how much work the groups leave.
"""

import time
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from agnosia.errors import NotFoundError
from agnosia.imaging.decoding import decode, stack
from agnosia.model.bundle import Manifest
from agnosia.model.classifier import Classifier
from agnosia.model.sketches import sketch
from agnosia.schemas.arrays import Floats, Indexes
from agnosia.store.review import Entry, ReviewQueue
from agnosia.system.imports import one_import_at_a_time

_MOST_COMPARED = 5_000  # Grouping costs the square of this. Put-back images can exceed it.
_SHORT_QUEUE, _LONG_QUEUE = 50, 500
_LONG_QUEUE_DISTANCE = 1.15  # At 1, a long queue's odd views make dozens of tiny groups.
_MIXED_HEIGHT = 2.4  # Ward's linkage seldom reaches this within 50 photos of one kind.
_PROBES = 4
_SAME_DIRECTION = 0.9  # A cosine. Compression and INT8 move an embedding less than this.
_SECONDS_OF_SKETCHING = 2


def scaled_sketches(embeddings: Floats, manifest: Manifest) -> Floats:
    return sketch(embeddings) / np.float32(manifest.group_distance)


def group_by_likeness(sketches: Floats) -> list[Indexes]:
    """Set apart what is unlike, by average linkage. Then divide each group that looks mixed."""
    with one_import_at_a_time:  # Slow to import.
        from scipy.cluster.hierarchy import fcluster, linkage, ward

    if (count := len(sketches)) < 2:
        return [np.arange(count)]
    distance = np.interp(count, [_SHORT_QUEUE, _LONG_QUEUE], [1, _LONG_QUEUE_DISTANCE])
    height = _MIXED_HEIGHT * max(count / _LONG_QUEUE, 1) ** 0.5  # Ward's heights grow as √n.
    numbers = fcluster(linkage(sketches, "average"), distance, "distance")
    groups = []
    for rows in (np.flatnonzero(numbers == number) for number in np.unique(numbers)):
        parts = 1 + int((ward(sketches[rows])[:, 2] > height).sum()) if len(rows) > 1 else 1
        groups += [rows[part] for part in divide(sketches[rows], parts)]
    return groups


def divide(sketches: Floats, parts: int) -> list[Indexes]:
    """Cut images into `parts`, the largest first, each with its similar images side by side."""
    with one_import_at_a_time:  # Slow to import.
        from scipy.cluster.hierarchy import fcluster, leaves_list, ward

    if len(sketches) < 2:
        return [np.arange(len(sketches))]
    # Without what they all share, such as being cartons, the differences between kinds stand out.
    centred = sketches - sketches.mean(0)
    tree = ward(centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-12))
    tree[:, 2] = np.arange(len(tree))  # Equal heights would make for fewer parts.
    order, numbers = leaves_list(tree), fcluster(tree, parts, "maxclust")
    found = [order[numbers[order] == number] for number in np.unique(numbers)]
    return sorted(found, key=len, reverse=True)


def group_entries(entries: Iterable[Entry], parts: int | None = None) -> list[list[Entry]]:
    """Group entries by likeness, or into `parts`. Different models' sketches are not compared."""
    groups = []
    for version in _by_version(entries).values():
        for start in range(0, len(version), _MOST_COMPARED):
            some = version[start : start + _MOST_COMPARED]
            sketches = np.array([entry.sketch for entry in some])
            found = divide(sketches, parts) if parts else group_by_likeness(sketches)
            groups += [[some[row] for row in rows] for rows in found]
    return sorted(groups, key=lambda group: (-len(group), -group[0].image.id))


def update_sketches(queue: ReviewQueue, entries: Iterable[Entry], classifier: Classifier) -> None:
    """Make earlier models' sketches comparable with this one's, as far as two seconds allow.

    Retraining on a frozen backbone changes only their scale, which a few images tell.
    Otherwise each image goes through the new model.
    """
    deadline = time.monotonic() + _SECONDS_OF_SKETCHING
    for version, earlier in _by_version(entries).items():
        for start in range(0, len(earlier), _PROBES) if version != classifier.model_version else ():
            some = earlier[start : start + _PROBES]
            try:
                fresh = _sketch_again(queue, some, classifier)
            except NotFoundError:  # It has just left the queue.
                return
            if scale := _scale_between(np.array([entry.sketch for entry in some]), fresh):
                some, fresh = earlier[start:], scale * np.array([e.sketch for e in earlier[start:]])
            by_id = {entry.image.id: one for entry, one in zip(some, fresh, strict=True)}
            queue.replace_sketches(by_id, classifier.model_version)
            if time.monotonic() > deadline:
                return
            if scale:
                break


def _by_version(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    versions = defaultdict(list)
    for entry in entries:
        versions[entry.model_version].append(entry)
    return versions


def _sketch_again(queue: ReviewQueue, entries: list[Entry], classifier: Classifier) -> Floats:
    rule = classifier.manifest.input
    pixels = stack([decode(queue.image(entry.image.id), rule) for entry in entries], rule)
    return scaled_sketches(classifier.engine.run(pixels).embedding, classifier.manifest)


def _scale_between(old: Floats, new: Floats) -> float | None:
    """Return the factor that turns the old sketches into the new, or None if none does."""
    old_lengths, new_lengths = (np.linalg.norm(one, axis=1).clip(min=1e-12) for one in (old, new))
    cosines = (old * new).sum(1) / (old_lengths * new_lengths)
    return float(np.median(new_lengths / old_lengths)) if cosines.min() > _SAME_DIRECTION else None
