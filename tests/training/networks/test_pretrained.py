"""Downloading a backbone, from a hub on loopback."""

import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import timm

PROGRAM = """
from agnosia.schemas.input_rule import InputRule
from agnosia_training.networks.pretrained import load_backbone
for _ in range(2):
    print(load_backbone("hf-hub:someone/tiny", InputRule(size=64, channels=3)).name)
"""


def test_a_download_shows_its_start_and_its_retries_and_sends_no_telemetry(tmp_path):
    timm.models.save_for_hf(timm.create_model("test_resnet"), tmp_path, safe_serialization=True)
    requests = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append((self.path, self.headers["User-Agent"]))
            content = (tmp_path / self.path.rpartition("/")[2]).read_bytes()
            self.send_response_only(503 if len(requests) <= 2 else 200)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "NO_PROXY": "127.0.0.1"}
        env |= {"HF_HOME": str(tmp_path / "home")}
        env |= dict.fromkeys(("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"), str(10**9))
        command = [sys.executable, "-c", PROGRAM]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        hub.shutdown()
    assert done.stdout.split() == ["test_resnet.r160_in1k"] * 2, done.stderr
    assert done.stderr.startswith("Downloading someone/tiny from the Hugging Face hub.")
    assert (done.stderr.count("Downloading someone"), "Retrying in" in done.stderr) == (1, True)
    assert all(path.startswith("/someone/tiny/") and "torch/" not in by for path, by in requests)
