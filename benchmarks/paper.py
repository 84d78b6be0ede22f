"""The experiments of "Reducing Network Agnostophobia". Run one again to resume it."""

import argparse
from pathlib import Path

import numpy as np

import paper_figures
import paper_models as models
from common import print_table

METHODS = ("softmax", "background", "entropic", "objectosphere")
RATES = ("0.0001", "0.001", "0.01", "0.1")

# Dhamija, Günther and Boult's Table 2, in the order of METHODS and then scaled Objectosphere.
TABLE_2 = {
    "devanagari": [
        "0 0 .0777 .9007",
        "0 .4402 .7527 .9313",
        ".7142 .8746 .9580 .9788",
        ".7350 .9108 .9658 .9791",
    ],
    "notmnist-small": [
        "0 .3397 .4954 .8288",
        ".3806 .7179 .9068 .9624",
        ".4201 .8578 .9515 .9780",
        ".5120 .8965 .9563 .9773",
    ],
    "cifar10-test": [
        ".7684 .8617 .9288 .9641",
        ".8232 .9546 .9726 .9730",
        ".9730 .9787 .9804 .9806",
        ".9656 .9735 .9785 .9794",
    ],
    "svhn-test": [
        ".1924 .2949 .4599 .6473",
        ".2012 .3022 .4803 .6981",
        ".1071 .2338 .4277 .6214",
        ".1862 .3387 .5074 .6886",
        ".2547 .3896 .5454 .7013",
    ],
    "cifar100-unknown": [
        "– .0706 .2339 .5139",
        "– .1598 .3429 .6049",
        "– .1776 .3501 .5855",
        "– .1866 .3595 .6345",
        "– .2584 .4334 .6647",
    ],
}
TABLE_1 = {
    "softmax": ["0.015 ± 0.084", "0.318 ± 0.312", "94.90 ± 27.47", "32.27 ± 18.47"],
    "entropic": ["0.050 ± 0.159", "1.984 ± 0.394", "50.14 ± 17.36", "1.50 ± 2.50"],
    "objectosphere": ["0.056 ± 0.168", "2.031 ± 0.432", "76.80 ± 28.55", "2.19 ± 4.73"],
}


def figure(value: float | None) -> str:
    return "–" if value is None else f"{value:.4f}".removeprefix("0")


def table_2(rows: list[tuple[str, models.Model, bool]]) -> None:
    """Each row has a name, a model and whether to scale by ‖F‖. The paper's rows come first."""
    for unknown in (name for name in rows[0][1].unknown if name in TABLE_2):
        lines, papers = [], iter(TABLE_2[unknown])
        for name, model, scaled in rows:
            ours = map(figure, model.against(unknown, scaled=scaled)["ccr_at_fpr"].values())
            theirs = [f" ({value})" for value in next(papers, "").split()] or [""] * len(RATES)
            lines.append([name, *map(str.__add__, ours, theirs, strict=True)])
        print_table([unknown, *(f"FPR {rate}" for rate in RATES)], lines)
    print_table(
        ["Model", "Accuracy"], ([name, figure(m.evaluation["accuracy"])] for name, m, _ in rows)
    )


def lenet(full: bool, figures: Path) -> None:
    nets = {method: models.digits(method, full) for method in (*METHODS, "openmax", "mlp-ensemble")}
    rows = [(method, nets[method], False) for method in METHODS]
    rows.append(("objectosphere, scaled", nets["objectosphere"], True))
    rows += [(method, nets[method], False) for method in ("openmax", "mlp-ensemble")]
    table_2([*rows, ("Agnosia's defaults", models.default_digits(), True)])

    seeds, spread = [models.digits("objectosphere", full, seed) for seed in range(3)], []
    for unknown in models.DIGIT_UNKNOWNS:
        rates = [model.against(unknown)["ccr_at_fpr"]["0.01"] for model in seeds]
        spread.append([unknown, *map(figure, (*rates, np.mean(rates)))])
    print_table(["Objectosphere's CCR at FPR 0.01", "Seed 0", "Seed 1", "Seed 2", "Mean"], spread)

    lines = []
    for method, theirs in TABLE_1.items():
        sets = [nets[method].outputs(name) for name in ("mnist-test", "devanagari")]
        entropies = [
            -(p * np.log(p.clip(min=1e-30))).sum(1) for p in (s["probabilities"] for s in sets)
        ]
        ours = (
            f"{v.mean():.2f} ± {v.std():.2f}" for v in (*entropies, *(s["magnitude"] for s in sets))
        )
        lines.append([method, *map("{} ({})".format, ours, theirs, strict=True)])
    print_table(["Method", "Known entropy", "Unknown entropy", "Known ‖F‖", "Unknown ‖F‖"], lines)

    figures.mkdir(parents=True, exist_ok=True)
    paper_figures.responses(nets).savefig(figures / "paper-1.png")
    paper_figures.magnitudes(nets).savefig(figures / "paper-2.png")
    paper_figures.metrics(nets).savefig(figures / "paper-3.png")


def negatives(full: bool, _: Path) -> None:
    nets = {
        "Letters": models.digits("objectosphere", full),
        "CIFAR-10": models.digits("objectosphere", full, background="cifar10-train"),
    }
    unknown = nets["Letters"].unknown
    rows = (
        [name, *(figure(m.against(u)["ccr_at_fpr"]["0.01"]) for u in unknown)]
        for name, m in nets.items()
    )
    print_table(["Background; CCR at FPR 0.01 against", *unknown], rows)


def resnet(full: bool, _: Path) -> None:
    rows = [(method, models.cifar(method, full), False) for method in METHODS]
    table_2([*rows, ("objectosphere, scaled", rows[-1][1], True)])


def pretrained(*_: object) -> None:
    rows = []
    for background in (True, False):
        model = models.pretrained_cifar(background=background)
        for unknown in model.unknown:
            result = model.against(unknown, scaled=True)
            figures = model.evaluation["accuracy"], *result["ccr_at_fpr"].values(), result["auroc"]
            rows.append([model.background or "none", unknown, *map(figure, figures)])
    print_table(["Background", "Unknown", "Accuracy", *(f"FPR {r}" for r in RATES), "AUROC"], rows)


def main() -> None:
    experiments = {run.__name__: run for run in (lenet, negatives, resnet, pretrained)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("--full", action="store_true", help="the long schedules, for a GPU")
    parser.add_argument("--figures", type=Path, default=models.FOLDER, help="where to save them")
    given = parser.parse_args()
    experiments[given.experiment](given.full, given.figures)


if __name__ == "__main__":
    main()
