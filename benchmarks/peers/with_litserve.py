"""LitServe, with batching and its ZeroMQ queue. It takes files as multipart forms."""

import litserve
from model import BATCH, PORT, WAIT_MS, WORKERS, Model


class Classify(litserve.LitAPI):
    def setup(self, device: str) -> None:
        self.model = Model()

    def decode_request(self, request):
        return self.model.decode(request["file"].file.read())

    def batch(self, inputs):
        return inputs

    def predict(self, x):
        return self.model.predict(x) if BATCH > 1 else self.model.predict([x])[0]


if __name__ == "__main__":
    from starlette.formparsers import MultiPartParser

    MultiPartParser.spool_max_size = 2**27  # A form that spills to disk cannot reach a worker.
    api = Classify(BATCH, WAIT_MS / 1000 if BATCH > 1 else 0, "/classify")
    server = litserve.LitServer(api, "cpu", 1, WORKERS, timeout=60, fast_queue=True)
    server.run("127.0.0.1", PORT, log_level="warning", generate_client_file=False)
