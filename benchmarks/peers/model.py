"""What every peer serves: the bundle's fp32 graph behind ordinary Pillow code.

With PEER_SAME set, it uses Agnosia's own graph and decoder instead.
"""

import io
import json
import os
from pathlib import Path

import numpy as np
from PIL import Image

BUNDLE = Path(os.environ["PEER_BUNDLE"])
PORT = int(os.environ["PEER_PORT"])
WORKERS = int(os.environ["PEER_WORKERS"])
BATCH = int(os.environ["PEER_BATCH"])
DEVICE = os.environ["PEER_DEVICE"]
WAIT_MS = 1


class Model:
    def __init__(self) -> None:
        manifest = json.loads((BUNDLE / "manifest.json").read_text())
        self.classes, self.rule = manifest["classes"], manifest["input"]
        if os.environ.get("PEER_SAME"):
            self._use_agnosia()
            return
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options, graph = onnxruntime.SessionOptions(), manifest["graphs"]["fp32"]
        options.intra_op_num_threads = 1
        if DEVICE == "cuda":
            onnxruntime.preload_dlls()
        provider = f"{DEVICE.upper()}ExecutionProvider"
        session = onnxruntime.InferenceSession(BUNDLE / graph["file"], options, [provider])
        assert session.get_providers()[0] == provider
        self.threshold = graph["calibration"]["threshold"]
        self.run = lambda pixels: session.run(["probabilities", "score"], {"pixels": pixels})

    def decode(self, content: bytes) -> np.ndarray:
        side, mode = self.rule["size"], "L" if self.rule["channels"] == 1 else "RGB"
        image = Image.open(io.BytesIO(content)).convert(mode)
        pixels = np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))
        return pixels.reshape(side, side, -1)

    def predict(self, images: list[np.ndarray]) -> list[dict]:
        probabilities, scores = self.run(np.stack(images))
        return [
            {"closest": self.classes[best], "score": score, "unknown": score <= self.threshold}
            for best, score in zip(probabilities.argmax(1).tolist(), scores.tolist(), strict=True)
        ]

    def _use_agnosia(self) -> None:
        from agnosia import Classifier
        from agnosia.imaging.decoding import decode
        from agnosia.model.bundle import Bundle

        ours = Classifier(Bundle.load(BUNDLE), DEVICE, threads=1)
        self.threshold = ours.calibration.threshold
        self.decode = lambda content: decode(content, ours.manifest.input).pixels
        self.run = lambda pixels: ours.engine.run(pixels)[:3:2]
