"""mosec, with one stage: a second would only add a copy, on so few cores."""

import sys

import mosec
from model import BATCH, PORT, WAIT_MS, WORKERS, Model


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
    server.append_worker(Classify, WORKERS, BATCH, WAIT_MS, route="/classify")
    server.run()
