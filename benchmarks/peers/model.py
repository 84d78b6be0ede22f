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
SAME = bool(os.environ["PEER_SAME"])
WAIT_MS = 1


class Decoder:
    def __init__(self) -> None:
        self.manifest = json.loads((BUNDLE / "manifest.json").read_text())
        if SAME:
            from agnosia.imaging.decoding import decode
            from agnosia.schemas.input_rule import InputRule

            rule = InputRule(**self.manifest["input"])
            self.decode = lambda content: decode(content, rule).pixels

    def decode(self, content: bytes) -> np.ndarray:
        rule = self.manifest["input"]
        side, mode = rule["size"], "L" if rule["channels"] == 1 else "RGB"
        image = Image.open(io.BytesIO(content)).convert(mode)
        pixels = np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))
        return pixels.reshape(side, side, -1)


class Model(Decoder):
    def __init__(self) -> None:
        super().__init__()
        self.classes = self.manifest["classes"]
        if SAME:
            self._use_agnosia()
            return
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options, graph = onnxruntime.SessionOptions(), self.manifest["graphs"]["fp32"]
        options.intra_op_num_threads = 1
        provider, tuning = f"{DEVICE.upper()}ExecutionProvider", {}
        if DEVICE == "cuda":
            onnxruntime.preload_dlls()
            tuning = {"cudnn_conv_algo_search": "HEURISTIC"}
        session = onnxruntime.InferenceSession(
            BUNDLE / graph["file"], options, [provider], [tuning]
        )
        assert session.get_providers()[0] == provider
        self.threshold = graph["calibration"]["threshold"]
        self.run = lambda pixels: session.run(["probabilities", "score"], {"pixels": pixels})

    def predict(self, images: list[np.ndarray]) -> list[dict]:
        count, pad = len(images), DEVICE == "cuda" and not SAME  # A new shape is slow on CUDA.
        outputs = self.run(np.stack(images + images[:1] * (BATCH - count) * pad))
        probabilities, scores = (output[:count] for output in outputs)
        return [
            {"closest": self.classes[best], "score": score, "unknown": score <= self.threshold}
            for best, score in zip(probabilities.argmax(1).tolist(), scores.tolist(), strict=True)
        ]

    def _use_agnosia(self) -> None:
        from agnosia import Classifier
        from agnosia.model.bundle import Bundle

        ours = Classifier(Bundle.load(BUNDLE), DEVICE, threads=1)
        self.threshold = ours.calibration.threshold
        self.run = lambda pixels: ours.engine.run(pixels)[:3:2]
