"""Train on MNIST in fp32, and test against three sets that training never saw."""

import argparse

from common import RUNS, data, evaluate, print_table, train_once

UNKNOWN = ("devanagari", "notmnist-small", "cifar10-test")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    rows = []
    for seed in parser.parse_args().seeds:
        bundle = RUNS / f"mnist-{seed}"
        background = data("emnist-letters-train.npz")
        run = train_once(
            bundle,
            data("mnist-train.npz"),
            "--background",
            background,
            "--seed",
            seed,
            "--precision=fp32",
        )
        result = evaluate(bundle, data("mnist-test.npz"), *(data(f"{n}.npz") for n in UNKNOWN))
        rates = [unknown["ccr_at_fpr"]["0.001"] for unknown in result["unknown"]]
        seconds = round(run["seconds"])
        rows.append([seed, seconds, result["accuracy"], result["false_reject_rate"], *rates])
    columns = [f"CCR at FPR 1e-3, {name}" for name in UNKNOWN]
    print_table(["Seed", "Seconds", "Accuracy", "Rejected", *columns], rows)


if __name__ == "__main__":
    main()
