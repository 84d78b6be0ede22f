"""The memory of a server with one photo model, and with several."""

import argparse
import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import psutil
from PIL import Image

from common import print_table, serving


def measure(bundles: list[Path], precision: str) -> list[object]:
    """Give the server's MiB once each model has had a lone request, a batch, and both at once."""
    noise = np.random.default_rng(0).integers(256, size=(375, 500, 3), dtype=np.uint8)
    Image.fromarray(noise).save(photo := io.BytesIO(), "JPEG")
    with (
        serving(*bundles, "--precision", precision, "--device", "cpu") as (url, pid),
        httpx.Client(base_url=url, timeout=300, trust_env=False) as client,
    ):
        server, first = psutil.Process(pid), client.get("/model").json()
        paths = (
            [f"/models/{m['model']}" for m in client.get("/models").json()] if bundles[1:] else [""]
        )

        def send(path: str, count: int) -> None:
            files = [("file", photo.getvalue())] * count
            client.post(f"{path}/classify/batch", files=files).raise_for_status()

        def mebibytes() -> int:
            return sum(p.memory_full_info().pss for p in (server, *server.children())) >> 20

        row = [len(bundles), first["calibration"]["precision"]]
        for count in (1, 16):
            for path in paths:
                send(path, count)
            row.append(mebibytes())
        with ThreadPoolExecutor(len(paths)) as pool:
            list(pool.map(send, paths, [16] * len(paths)))
        return [*row, mebibytes()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", nargs="+", type=Path, help="Trained on one backbone.")
    bundles = parser.parse_args().bundles
    print_table(
        ["Models", "Graph", "MiB after lone requests", "Batches in turn", "Batches at once"],
        [measure(some, p) for p in ("fp32", "auto") for some in (bundles[:1], bundles)],
    )


if __name__ == "__main__":
    main()
