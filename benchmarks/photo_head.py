"""Experiments on the photo head: fitted as `train` fits it, in fp32, on cached embeddings."""

import argparse
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from agnosia.calibration.thresholds import best_supported_rate, calibrate
from agnosia.datasets.samples import Sample
from agnosia.evaluation.metrics import auroc
from agnosia.model.judging import accepted
from agnosia.schemas.calibration import DEFAULT_FALSE_REJECT, SampleScores, Target
from agnosia.schemas.input_rule import InputRule
from agnosia_training.bundling import counted_images
from agnosia_training.data.corpus import Files
from agnosia_training.export.backbone_graphs import backbone_graph
from agnosia_training.features.extractor import Extractor
from agnosia_training.methods.head.settings import LIKENESS_ONLY, HeadSettings
from agnosia_training.methods.scores import scores
from agnosia_training.networks import pretrained
from agnosia_training.recipes.cross_fitting import add_closeness, prepare_validation
from agnosia_training.recipes.frozen import fit_frozen
from agnosia_training.recipes.job import Job
from common import print_table
from detectors import measure_detectors
from scoring import QUIET, embed
from tasks import MULTI_CLASS, Task, suite

JOB = Job("objectosphere", 0, "auto", [], QUIET)
RULE = InputRule(size=pretrained.DEFAULT_SIZE, channels=3)
ALTERNATIVES = {
    "The default": lambda chosen: chosen,
    "No closeness": lambda chosen: replace(chosen, closeness_power=0, floor=0),
    "The other methods' settings": lambda _: LIKENESS_ONLY,
    "Always as for narrow classes": lambda _: HeadSettings(),
    "Always as for broad classes": lambda chosen: replace(chosen, closeness_power=5, floor=1),
    "Shrinkage .005": lambda chosen: replace(chosen, shrinkage=0.005),
    "Shrinkage .05": lambda chosen: replace(chosen, shrinkage=0.05),
    "ξ = 6": lambda chosen: replace(chosen, xi=6),
}


@cache
def backbone():
    return pretrained.load_backbone(pretrained.DEFAULT_BACKBONE, RULE)


class Fitted:
    """A model of some labelled files, with the default threshold."""

    def __init__(self, files: list[Path], labels: list[str], background: list[Path] = ()) -> None:
        known = [Sample(str(f), f, label) for f, label in zip(files, labels, strict=True)]
        given = Files(known, [Sample(str(file), file) for file in background])
        self.model = model = fit_frozen(given, backbone(), pretrained.SECOND_BACKBONE, JOB)
        held_out = model.heads.cross_fit(model.validation.embeddings[:, 0], JOB.method)[0]
        usable = held_out.score[counted_images(held_out.rows, model.suspects)]
        samples = SampleScores(basis="cross-fitted", known=usable, unknown=usable[:0])
        rate = max(DEFAULT_FALSE_REJECT, best_supported_rate(len(usable), None))
        self.threshold = calibrate(samples, Target(max_false_reject=rate)).threshold

    @classmethod
    def of(cls, task: Task, background: list[Path] = ()) -> Fitted:
        return cls(task.train_files, [file.parent.name for file in task.train_files], background)

    def answers(self, files: list[Path]) -> tuple[np.ndarray, np.ndarray]:
        return ask(self.model.heads.served, embed(self.model.extractor, files))

    def accepts(self, files: list[Path]) -> float:
        return accepted(self.answers(files)[1], self.threshold).mean()


def ask(head: torch.nn.Module, embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    probabilities, _, score = scores(head(torch.from_numpy(embeddings)), JOB.method)
    return probabilities.argmax(1).numpy(), score.numpy()


def print_means(header: list[str], results: dict[str, list[list[float]]]) -> None:
    means = {domain: np.mean(rows, 0) for domain, rows in results.items()}
    means["Mean"] = np.mean([*means.values()], 0)
    print_table(["Domain", *header], ([domain, *row] for domain, row in means.items()))


def wrong_labels(tasks: list[Task]) -> None:
    """Move 4% of the training images to other classes."""
    results = defaultdict(list)
    for task in tasks:
        random, files = np.random.default_rng(task.split), task.train_files
        labels = [file.parent.name for file in files]
        moved = random.permutation(len(files))[: round(0.04 * len(files))]
        for row in moved:
            labels[row] = str(random.choice(sorted({*task.known} - {labels[row]})))
        clean, spoilt = Fitted.of(task), Fitted(files, labels)
        named = {spoilt.model.corpus.samples[s.row].source for s in spoilt.model.suspects}
        wrong, unknown = {files[row] for row in moved}, task.files("test", task.unknown)
        found = len(named & wrong) / len(wrong), len(named - wrong) / (len(files) - len(wrong))
        results[task.domain].append([*found, clean.accepts(unknown), spoilt.accepts(unknown)])
    header = ["Wrong labels named", "Right labels named", "Unknown accepted", "With wrong labels"]
    print_means(header, results)


def background(tasks: list[Task]) -> None:
    """Give five training images of the unknown kind that is accepted most."""
    results = defaultdict(list)
    for task in tasks:
        before, known = Fitted.of(task), task.files("test", task.known)
        kind = max(task.unknown, key=lambda name: before.accepts(task.files("test", [name])))
        after = Fitted.of(task, task.files("train", [kind], 5))
        rates = [model.accepts(task.files("test", [kind])) for model in (before, after)]
        results[task.domain].append([*rates, 1 - after.accepts(known)])
    print_means(["That kind accepted", "With five examples", "Known rejected then"], results)


def few_shots(tasks: list[Task]) -> None:
    """Train on five images a class."""
    results = defaultdict(list)
    for task in (replace(task, shots=5) for task in tasks):
        model = Fitted.of(task)
        best = max(figures[1] for figures in measure_detectors(task).values())
        known, unknown = (task.files("test", names) for names in (task.known, task.unknown))
        rates = 1 - model.accepts(known), *map(model.accepts, (unknown, task.unrelated_files))
        results[task.domain].append(
            [*task.measure(*model.answers(task.test_files))[:2], best, *rates]
        )
    header = ["Accuracy", "AUROC", "Best detector", "Known rejected", "Unknown accepted"]
    print_means([*header, "Unrelated accepted"], results)


def choices(tasks: list[Task]) -> None:
    """Give each alternative's AUROC, and the one that the other domains would have chosen."""
    extractor = Extractor(backbone_graph(backbone(), QUIET), RULE, JOB.device, QUIET)
    areas = defaultdict(list)
    for task in tasks:
        files = Files([Sample(str(f), f, f.parent.name) for f in task.train_files], [])
        validation, _ = prepare_validation(*extractor.corpus(files), extractor.textures(), JOB)
        validation = add_closeness(validation, QUIET)
        test, known = embed(extractor, task.test_files), task.labels(task.test_files) >= 0
        variants = (change(validation.settings) for change in ALTERNATIVES.values())
        heads = (replace(validation, settings=settings).fit_all() for settings in variants)
        each = (ask(head, test)[1] for head in heads)
        areas[task.domain].append([auroc(score[known], score[~known]) for score in each])
    print_means([*ALTERNATIVES], areas)
    means = {domain: np.mean(rows, 0) for domain, rows in areas.items()}
    rows = []
    for domain, held_out in means.items():
        best = (sum(means.values()) - held_out).argmax()
        rows.append([domain, [*ALTERNATIVES][best], held_out[best], held_out[0]])
    print_table(["Left out", "Best on the others", "Its AUROC here", "The default's"], rows)


def main() -> None:
    parts = {
        f.__name__.replace("_", "-"): f for f in (wrong_labels, background, few_shots, choices)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=list(parts))
    parser.add_argument("domains", nargs="*", help="the multi-class ones, or for `choices` all")
    given = parser.parse_args()
    parts[given.part](suite(given.domains or ([] if given.part == "choices" else MULTI_CLASS)))


if __name__ == "__main__":
    main()
