"""Overload a server of two models while recalibrating and reloading each, and killing a worker."""

import argparse
import asyncio
import io
import json
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import psutil
from PIL import Image

from agnosia import Classifier
from agnosia.model.bundle import Bundle
from common import ROOT, data, print_table, serving

TOKEN = "a-token-for-the-soak"
BAD = [b"", b"not an image", b"\xff\xd8\xff\xe0 cut short"]


def images() -> list[bytes]:
    """Enlarge digits, so that the server is slower than this client."""
    files = []
    for digit in np.load(data("mnist-test.npz"))["images"][:200]:
        Image.fromarray(255 - digit).resize((700, 700)).convert("RGB").save(
            buffer := io.BytesIO(), "JPEG"
        )
        files.append(buffer.getvalue())
    return files


class Model(NamedTuple):
    name: str
    bundle: Path
    scores: list[float]  # Of the good images.


class Soak:
    def __init__(self, url: str, bundles: list[Path], server: psutil.Process) -> None:
        self.url, self.server = httpx.URL(url), server
        self.admin = httpx.AsyncClient(
            base_url=url,
            headers={"Authorization": f"Bearer {TOKEN}", "Connection": "close"},
            timeout=120,
            trust_env=False,
        )
        self.good = images()
        self.models = []
        for bundle in bundles:
            verdicts = [*Classifier.load(bundle).classify_many(self.good)]
            self.models.append(Model(verdicts[0].model, bundle, [v.score for v in verdicts]))
        self.random = np.random.default_rng(0)
        self.counts: Counter = Counter()
        self.broken: list[tuple[float, float]] = []  # When each failed request began and ended.
        self.judged: set[tuple] = set()
        self.acknowledged: dict[int, tuple] = {}
        self.memory: list[int] = []
        self.killed_at = 0.0

    async def send(self, head: str, content: bytes = b"") -> tuple[int, dict]:
        """One request on a connection of its own. httpx would cost as much as the server."""
        reader, writer = await asyncio.open_connection(self.url.host, self.url.port)
        try:
            fields = f"Host: x\r\nConnection: close\r\nContent-Length: {len(content)}"
            writer.write(f"{head} HTTP/1.1\r\n{fields}\r\n\r\n".encode() + content)
            lines = (await reader.readuntil(b"\r\n\r\n")).lower()
            length = int(lines.partition(b"content-length:")[2].split()[0])
            return int(lines[9:12]), json.loads(await reader.readexactly(length))
        finally:
            writer.close()

    async def classify(self) -> None:
        bad, number, began = (
            self.random.random() < 0.1,
            self.random.integers(len(self.good)),
            time.monotonic(),
        )
        model = self.models[self.random.integers(len(self.models))]
        try:
            status, verdict = await self.send(
                f"POST /models/{model.name}/classify", BAD[number % 3] if bad else self.good[number]
            )
        except OSError, EOFError:
            self.broken.append((began, time.monotonic()))
            return
        self.counts[status] += 1
        if status == 200:
            self.counts["foreign"] += bad or abs(verdict["score"] - model.scores[number]) > 1e-3
            self.judged.add(
                (verdict["calibration"], verdict["model_version"], verdict["threshold"])
            )
        elif status != 429:
            self.counts["unexpected"] += not bad or status not in (415, 422)

    async def capacity(self) -> float:
        deadline = time.monotonic() + 10

        async def client() -> None:
            while time.monotonic() < deadline:
                await self.classify()

        await asyncio.gather(*(client() for _ in range(16)))
        return sum(self.counts[status] for status in (200, 415, 422)) / 10

    async def flood(self, rate: float, seconds: float) -> None:
        began = time.monotonic()
        async with asyncio.TaskGroup() as tasks:
            for number in range(int(rate * seconds)):
                await asyncio.sleep(began + number / rate - time.monotonic())
                tasks.create_task(self.classify())

    def note(self, revision: dict) -> None:
        self.acknowledged[revision["id"]] = revision["model_version"], revision["threshold"]

    async def administer(self, seconds: float) -> None:
        began, turn, active = time.monotonic(), 0, {}
        for described in (await self.admin.get("/models")).json():
            self.note(described["calibration"])
            active[described["model"]] = described["calibration"]["id"]
        while (elapsed := time.monotonic() - began) < seconds:
            turn += 1
            if elapsed > seconds / 2 and not self.killed_at:
                self.killed_at = time.monotonic()
                max(self.server.children(), key=lambda child: child.memory_info().rss).kill()
                await asyncio.sleep(1)
            model = self.models[turn % len(self.models)]
            if turn % 5:
                target = {"max_false_reject": self.random.uniform(0.01, 0.2)}
                revision = await self.post(model, "calibrations", target)
            else:
                revision = (await self.replace(model))["calibration"]
            self.note(revision)
            active[model.name] = revision["id"]
            await asyncio.sleep(1)
            answers = await asyncio.gather(*(self.send("GET /models") for _ in range(8)))
            self.counts["late"] += any(
                {one["model"]: one["calibration"]["id"] for one in models} != active
                for _, models in answers
            )
            self.counts["probe failed"] += (await self.send("GET /health/ready"))[0] != 200
            self.memory.append(
                sum(p.memory_info().rss for p in (self.server, *self.server.children()))
            )
            await asyncio.sleep(2)

    async def post(self, model: Model, route: str, body: dict | None = None) -> dict:
        response = await self.admin.post(f"/admin/models/{model.name}/{route}", json=body)
        return response.raise_for_status().json()

    async def replace(self, model: Model) -> dict:
        """Reverse the class names, which gives another model version with the same scores."""
        old = await asyncio.to_thread(Bundle.load, model.bundle)
        manifest = old.manifest.model_copy(update={"classes": old.manifest.classes[::-1]})
        await asyncio.to_thread(Bundle(manifest, old.graphs).save, model.bundle)
        return await self.post(model, "reload")

    async def lost_revisions(self) -> int:
        stored = {}
        for model in self.models * 2:  # Each has two versions.
            for one in (await self.admin.get(f"/admin/models/{model.name}/calibrations")).json():
                stored[one["id"]] = one["model_version"], one["threshold"]
            await self.replace(model)
            await asyncio.sleep(1)
        return len(self.acknowledged.items() - stored.items())

    async def run(self, seconds: float) -> bool:
        capacity = await self.capacity()
        self.counts.clear()
        await asyncio.gather(self.flood(2 * capacity, seconds), self.administer(seconds))
        fifth = max(len(self.memory) // 5, 1)
        early, late = np.median(self.memory[fifth : 2 * fifth]), np.median(self.memory[-fifth:])
        faults = {
            "Answers that belong to another request": self.counts["foreign"],
            "Verdicts whose revision, model and threshold disagree": sum(
                self.acknowledged.get(revision) != tuple(rest) for revision, *rest in self.judged
            ),
            "Revisions lost": await self.lost_revisions(),
            "Changes not in every worker after a second": self.counts["late"],
            "500s and other unexpected statuses": self.counts["unexpected"],
            "Failed health probes": self.counts["probe failed"],
            "Broken requests not in flight at the kill": sum(
                not began - 0.5 <= self.killed_at <= ended for began, ended in self.broken
            ),
        }
        figures = {
            "Capacity, requests/s": round(capacity),
            "Answered 200": self.counts[200],
            "Answered 415 or 422": self.counts[415] + self.counts[422],
            "Answered 429": self.counts[429],
            "Broken by the kill": len(self.broken),
            "Revisions": len(self.acknowledged),
            "MiB after warm-up": round(early / 2**20),
            "MiB at the end": round(late / 2**20),
        }
        print_table(["Measure", "Value"], (figures | faults).items())
        await self.admin.aclose()
        return not any(faults.values()) and late <= 1.1 * early


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as folder:
        names = "digits", "digits-latent"
        bundles = [shutil.copytree(ROOT / "models" / name, Path(folder, name)) for name in names]
        with serving(*bundles, "--workers", 2, AGNOSIA_ADMIN_TOKEN=TOKEN) as (url, pid):
            passed = asyncio.run(Soak(url, bundles, psutil.Process(pid)).run(seconds))
    sys.exit(not passed)


if __name__ == "__main__":
    main()
