"""What the reduced graph costs: each bundle's test figures in fp32 and as it is served."""

import numpy as np

from agnosia import Classifier
from common import RUNS, evaluate, print_table, train_once
from paper_models import data_set, default_digits
from scoring import through_the_graph
from tasks import grocery_tasks
from workloads import Workload

CHOICES = ("fp32", "auto")


def main() -> None:
    tasks, results = grocery_tasks(), []
    cases = [(f"Grocery, split {n}", task, RUNS / task.name) for n, task in enumerate(tasks, 1)]
    for name, task, bundle in [*cases, ("ResNet-18, split 1", tasks[0], Workload("resnet").bundle)]:
        train_once(bundle, task.folder(task.known, "known"))
        both = [task.measure(*through_the_graph(bundle, task.test_files, c))[:2] for c in CHOICES]
        results.append((name, bundle, both))
    bundle, sets = default_digits().bundle, [data_set("mnist-test"), data_set("devanagari")]
    runs = [evaluate(bundle, *sets, precision=choice) for choice in CHOICES]
    both = [(run["accuracy"], run["unknown"][0]["auroc"]) for run in runs]
    results.append(("MNIST against Devanagari", bundle, both))
    header = ["Bundle", "Served", "Accuracy, fp32", "Accuracy", "AUROC, fp32", "AUROC"]
    print_table(
        header, ([n, Classifier.load(b).precision, *np.ravel(v, "F")] for n, b, v in results)
    )


if __name__ == "__main__":
    main()
