"""anomalib's PatchCore with its default settings, on one thread.

It reads a job as JSON on stdin, and prints each test image's score and strangest pixel.
"""

import json
import sys
import time
from pathlib import Path

import torch
from anomalib.data.utils import read_image
from anomalib.models import Patchcore
from anomalib.models.components import KCenterGreedy


def update_distances(sampler: KCenterGreedy, cluster_center: torch.Tensor) -> None:
    """The coreset's own step as a matrix product. As shipped, it takes 25 minutes on one core."""
    if sampler.min_distances is None:
        sampler.squares = sampler.features.square().sum(1)
        sampler.min_distances = torch.full((len(sampler.features), 1), torch.inf)
    centre = sampler.features[cluster_center].squeeze()
    squared = torch.addmv(sampler.squares + centre @ centre, sampler.features, centre, alpha=-2)
    sampler.min_distances = sampler.min_distances.minimum(squared.clamp(min=0).sqrt()[:, None])


def main() -> None:
    job = json.load(sys.stdin)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    KCenterGreedy.update_distances = update_distances
    patchcore, memory = Patchcore(), Path(job["memory"])
    model, transform = patchcore.model, patchcore.pre_processor.transform

    def run(file: str):
        return model(transform(read_image(file, as_tensor=True))[None])

    if not memory.exists():
        model.training = True
        for file in job["train"]:
            run(file)
        patchcore.fit()
        torch.save(model.memory_bank, memory)
    model.memory_bank = torch.load(memory)
    model.eval()
    run(job["test"][0])
    began, scores, places = time.perf_counter(), [], []
    for answer in map(run, job["test"]):
        heat = answer.anomaly_map[0, 0]
        row, column = divmod(int(heat.argmax()), heat.shape[1])
        scores.append(-float(answer.pred_score))
        places.append([(column + 0.5) / heat.shape[1], (row + 0.5) / heat.shape[0]])
    seconds = (time.perf_counter() - began) / len(scores)
    print(json.dumps({"scores": scores, "places": places, "seconds": seconds}))


if __name__ == "__main__":
    main()
