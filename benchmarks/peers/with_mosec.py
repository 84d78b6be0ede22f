"""mosec. Beside a GPU, decoding is a stage of its own. On a CPU that would only add a copy."""

import os
import sys

import mosec
from model import BATCH, DEVICE, PORT, WAIT_MS, WORKERS, Decoder, Model

_GPU_WORKERS = 2  # One launches kernels while the other's run.


class Decode(mosec.Worker):
    def __init__(self) -> None:
        super().__init__()
        self.deserialize = Decoder().decode

    def forward(self, data):
        return data


class Classify(mosec.Worker):
    def __init__(self) -> None:
        super().__init__()
        self.model = Model()

    def deserialize(self, data: bytes):
        return self.model.decode(bytes(data))

    def forward(self, data):
        return self.model.predict(data) if BATCH > 1 else self.model.predict([data])[0]


if __name__ == "__main__":
    sys.argv += ["--address=127.0.0.1", f"--port={PORT}", "--timeout=60000", "--log-level=warning"]
    sys.argv += [f"--max-request-size={2**27}"]
    server = mosec.Server()
    if DEVICE == "cuda":
        decoders = max(len(os.sched_getaffinity(0)) - _GPU_WORKERS, 1)
        server.append_worker(Decode, decoders, route="/classify")
        server.append_worker(Classify, _GPU_WORKERS, BATCH, 5 * WAIT_MS, route="/classify")
    else:
        server.append_worker(Classify, WORKERS, BATCH, WAIT_MS, route="/classify")
    server.run()
