"""Fail if INT8's gain over fp32, or a share of the floor, has dropped.

Run it on a quiet machine after any change to the engine or the export. Each figure is a ratio of
two timings from this run. It takes a minute, once its bundle is trained.
"""

import shutil
import sys
import time

import numpy as np

from agnosia import Classifier
from agnosia.imaging.decoding import decode_all
from agnosia.model.bundle import Bundle
from common import RUNS, agnosia, print_table, serving
from load import wrk
from tasks import grocery_tasks
from workloads import Workload

# A tenth or so below the figures of the least favourable processor in docs/speed.md.
LEAST = {
    "INT8's gain over fp32, default photo bundle": 1.65,
    "HTTP's share of the floor, default photo bundle": 0.8,
    "HTTP's share of the floor, digits": 0.4,
    "classify_many's share of the floor, digits": 0.62,
}
_SECONDS = 5


def freshly_exported() -> Workload:
    """Train again, so that a change to the export shows. The cache spares what is unchanged."""
    task, work = grocery_tasks()[0], Workload("default")
    shutil.rmtree(bundle := RUNS / "regressions", ignore_errors=True)
    agnosia("train", task.folder(task.known, "known"), "--out", bundle)
    vars(work)["bundle"] = bundle
    return work


def int8_gain(work: Workload) -> float:
    bundle = Bundle.load(work.bundle)
    engines = [Classifier(bundle, "cpu", 1, choice).engine for choice in ("fp32", "auto")]
    pixels, _ = decode_all(work.files[:20], bundle.manifest.input)
    times = np.zeros((len(pixels), 2))
    for row, column in np.ndindex(times.shape):
        began = time.perf_counter()
        engines[column].run(pixels[row : row + 1])
        times[row, column] = time.perf_counter() - began
    return float(np.divide(*np.median(times, 0)))


def over_http(work: Workload) -> float:
    with serving(work.bundle, "--device", "cpu") as (url, _):
        wrk(url, work.files, 16, 1)
        return wrk(url, work.files, 16, _SECONDS).rate


def in_bulk(work: Workload) -> float:
    classifier, files = Classifier.load(work.bundle, "cpu"), work.files * 20
    began = time.perf_counter()
    count = len([*classifier.classify_many(files)])
    return count / (time.perf_counter() - began)


def main() -> None:
    photos, digits = freshly_exported(), Workload("digits")
    photo_floor, digit_floor = (work.floor("cpu", _SECONDS).rate for work in (photos, digits))
    figures = [
        int8_gain(photos),
        over_http(photos) / photo_floor,
        over_http(digits) / digit_floor,
        in_bulk(digits) / digit_floor,
    ]
    rows = [[name, figure, LEAST[name]] for name, figure in zip(LEAST, figures, strict=True)]
    print_table(["Figure", "Measured", "Least"], rows)
    if dropped := [name for name, figure, least in rows if figure < least]:
        sys.exit(f"Dropped: {'; '.join(dropped)}.")


if __name__ == "__main__":
    main()
