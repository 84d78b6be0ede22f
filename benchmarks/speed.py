"""Images a second through each interface, for one bundle and one folder of images."""

import argparse
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import httpx
import numpy as np
from PIL import Image

from agnosia import Classifier
from agnosia.bundle import digits_path
from common import agnosia, data, print_table, serving

WRK_SCRIPT = """
local bodies, turn = {}, 0
function init(paths)
  for i, path in ipairs(paths) do
    local file = io.open(path, "rb")
    bodies[i] = wrk.format("POST", "/classify", nil, file:read("*a"))
    file:close()
  end
end
function request() turn = turn % #bodies + 1; return bodies[turn] end
"""


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def wrk(url: str, files: list[Path], connections: int, scratch: Path) -> float:
    (scratch / "post.lua").write_text(WRK_SCRIPT)
    command = ["wrk", "-t1", f"-c{connections}", "-d5s", "-s", scratch / "post.lua", url, "--"]
    output = subprocess.check_output([*command, *files[:200]], text=True)
    assert not re.search("Non-2xx|Socket errors", output), output
    return float(re.search(r"Requests/sec:\s+([\d.]+)", output)[1])


def measure(bundle: Path, folder: Path, device: str, scratch: Path) -> dict[str, float]:
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    classifier = Classifier.load(bundle, device)
    command = ["classify", bundle, "--json", "--device", device]
    rates = {
        "Python, one by one": len(files) / seconds(lambda: [*map(classifier.classify, files)]),
        "Python, classify_many": len(files) / seconds(lambda: [*classifier.classify_many(files)]),
        "Command line, with start-up": len(files) / seconds(lambda: agnosia(*command, folder)),
    }
    with serving(bundle, "--device", device) as (url, _):
        for connections in (1, 16):
            rates[f"POST /classify, {connections} at a time"] = wrk(
                url, files, connections, scratch
            )
        form = [("file", file.read_bytes()) for file in files[:1000]]
        with httpx.Client(base_url=url, timeout=600, trust_env=False) as client:
            post = lambda: client.post("/classify/batch", files=form).raise_for_status()  # noqa: E731
            rates["POST /classify/batch"] = len(form) / seconds(post)
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundle", type=Path, default=digits_path())
    parser.add_argument("--images", type=Path, help="by default, the MNIST test set as PNG files")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if (folder := arguments.images) is None:
            (folder := Path(scratch, "images")).mkdir()
            for number, image in enumerate(np.load(data("mnist-test.npz"))["images"]):
                Image.fromarray(image).save(folder / f"{number}.png")
        rates = measure(arguments.bundle, folder, arguments.device, Path(scratch))
    print_table(["Interface", "Images/s"], ((name, round(rate)) for name, rate in rates.items()))


if __name__ == "__main__":
    main()
