"""How much work Review's groups leave, for 500 Grocery photos of 10 kinds: `review.py BUNDLE`.

A simulated admin looks at each group. If more than 4 of its images, and more than a tenth, are of
other kinds than the commonest, they split it. Otherwise they name it. Each counts as one action.
"""

import json
import sys
from pathlib import Path

import numpy as np

from agnosia import Classifier
from agnosia.imaging.decoding import decode_all
from agnosia.serving.grouping import divide, group_by_likeness, scaled_sketches
from common import data, print_table, unpacked

KINDS, EACH, QUEUES = 10, 50, 20


def is_carton(kind: str) -> bool:
    return "Milk" in kind or "ghurt" in kind


def embed(classifier: Classifier, files: list[Path]) -> np.ndarray:
    rule = classifier.manifest.input
    batches = (decode_all(files[start : start + 8], rule)[0] for start in range(0, len(files), 8))
    return np.concatenate([classifier.engine.run(pixels).embedding for pixels in batches])


def sort(sketches: np.ndarray, kinds: np.ndarray) -> tuple[int, float]:
    """Return the number of actions, and the share of images that end up named correctly."""
    groups, actions, right = group_by_likeness(sketches), 0, 0
    while groups:
        rows, actions = groups.pop(), actions + 1
        commonest = np.unique(kinds[rows], return_counts=True)[1].max()
        if len(rows) - commonest > max(4, len(rows) / 10):
            groups += [rows[part] for part in divide(sketches[rows], 2)]
        else:
            right += commonest
    return actions, right / len(kinds)


def main() -> None:
    classifier, root = Classifier.load(sys.argv[1]), unpacked("grocery") / "grocery"
    split = json.loads(data("splits.json").read_text())["grocery"][0]
    names = [*split["unknown"], *split["background"], *filter(is_carton, split["known"])]
    files = [file for name in names for file in sorted(root.glob(f"*/{name}/*"))]
    kinds = np.array([file.parent.name for file in files])
    sketches = scaled_sketches(embed(classifier, files), classifier.manifest)
    cartons, fruit = [*filter(is_carton, names)], [n for n in names if not is_carton(n)]
    random, rows = np.random.default_rng(7), []
    for count in (0, 3, 7):
        outcomes = []
        for _ in range(QUEUES):
            mix = [
                *random.choice(cartons, count, False),
                *random.choice(fruit, KINDS - count, False),
            ]
            queue = np.concatenate(
                [random.choice(np.flatnonzero(kinds == k), EACH, False) for k in mix]
            )
            outcomes.append(sort(sketches[queue], kinds[queue]))
        actions, right = np.transpose(outcomes)
        rows.append(
            [
                count,
                f"{np.median(actions):.0f} ({actions.max():.0f})",
                f"{np.median(right):.1%} ({right.min():.1%})",
                f"{((actions <= 40) & (right >= 0.95)).sum()} of {QUEUES}",
            ]
        )
    print_table(["Kinds of carton", "Actions (worst)", "Right (worst)", "≥ 95% in ≤ 40"], rows)


if __name__ == "__main__":
    main()
