"""BentoML, with adaptive batching. It takes files as multipart forms."""

import os
import sys
from pathlib import Path

import bentoml
from model import BATCH, PORT, WORKERS, Model


@bentoml.service(workers=WORKERS, logging={"access": {"enabled": False}}, traffic={"timeout": 120})
class Classify:
    def __init__(self) -> None:
        self.model = Model()

    @bentoml.api(batchable=BATCH > 1, max_batch_size=max(BATCH, 2), max_latency_ms=60_000)
    def classify(self, file: list[Path]) -> list[dict]:
        return self.model.predict([self.model.decode(path.read_bytes()) for path in file])


if __name__ == "__main__":
    command = ["serve", "with_bentoml:Classify", "--host=127.0.0.1", f"--port={PORT}"]
    environment = os.environ | {"BENTOML_DO_NOT_TRACK": "true"}
    os.execve(sys.executable, [sys.executable, "-m", "bentoml", *command], environment)
