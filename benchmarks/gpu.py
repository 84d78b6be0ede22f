"""The end of `make test-gpu`: agreement with the CPU, and speed beside the fastest other server."""

import argparse
import sys

import numpy as np

from agnosia import Classifier
from agnosia.imaging.decoding import decode_all
from agnosia.model.judging import accepted
from common import print_table
from servers import PEERS, agnosia, peer
from workloads import WORKLOADS, Workload

_CONNECTIONS = 128
# What a peer's workers can fill from those connections. Plain FastAPI does not batch.
_PEER_BATCHES = {"FastAPI": 1, "LitServe": 8, "mosec": 32, "BentoML": 8}
_LEAST_AGREEMENT = 0.98
_GOAL = 2


def agreement(work: Workload, device: str) -> list[list]:
    """Compare each graph that the device runs with fp32 on the CPU, each at its own threshold."""
    cpu, ours = Classifier.load(work.bundle, "cpu", "fp32"), Classifier.load(work.bundle, device)
    pixels, _ = decode_all(work.files[:200], cpu.manifest.input)
    expected, rows = cpu.engine.run(pixels), []
    known = accepted(expected.score, cpu.calibration.threshold)
    for precision, engine in ours.engines().items():
        if engine.device == device:
            got = engine.run(pixels)
            threshold = ours.manifest.graphs[precision].calibration.threshold
            labels = np.mean(got.probabilities.argmax(1) == expected.probabilities.argmax(1))
            verdicts = np.mean(accepted(got.score, threshold) == known)
            moved = np.abs(got.score - expected.score).max() / threshold
            graphs = (engine.cuda.why_no_cuda_graphs or "yes") if engine.cuda else "no"
            rows.append([f"{work.name}, {precision}", labels, verdicts, f"{moved:.2%}", graphs])
    for precision in ours.distrusted:
        print(f"{work.name}: {precision} failed its check at start, so fp32 serves.")
    return rows


def speed(work: Workload, given: argparse.Namespace) -> list:
    expected = [
        v.closest for v in Classifier.load(work.bundle, "cpu").classify_many(work.files[:8])
    ]
    starters = {"Agnosia": agnosia(work.bundle, given.device)}
    for name in given.peers:
        starters[name] = peer(name, work, given.device, _PEER_BATCHES[name], same=False)
    rates = {}
    for name, starter in starters.items():
        with starter as running:  # One at a time, so that each has the card's whole memory.
            running.check(work.files[:8], expected)
            for seconds in (2, given.seconds):  # The first round warms it up.
                running.measure(work.files, _CONNECTIONS, seconds)
            load = running.loads[_CONNECTIONS][-1]
            rates[name] = max(load.rate - load.errors / given.seconds, 0)
            print(f"{work.name}, {name}: {rates[name]:,.0f} images/s, p99 {load.p99:,.0f} ms")
    ours, best = rates.pop("Agnosia"), max(rates, key=rates.get)
    return [work.name, f"{ours:,.0f}", f"{best}: {rates[best]:,.0f}", f"{ours / rates[best]:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", choices=WORKLOADS, default=["default"])
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=[*PEERS])
    parser.add_argument("--seconds", type=int, default=8)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    given = parser.parse_args()
    works = [*map(Workload, given.work)]
    speeds = [speed(work, given) for work in works]
    rows = [row for work in works for row in agreement(work, given.device)]
    header = ["Beside the CPU", "Same label", "Same verdict", "Largest change ÷ threshold"]
    print_table([*header, "CUDA graphs"], rows)
    print_table(["Images/s", "Agnosia", "The fastest peer", f"Ratio (goal {_GOAL})"], speeds)
    if min(share for row in rows for share in row[1:3]) < _LEAST_AGREEMENT:
        sys.exit(f"A graph agrees with the CPU on under {_LEAST_AGREEMENT:.0%} of the images.")


if __name__ == "__main__":
    main()
