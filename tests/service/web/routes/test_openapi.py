import subprocess
import sys
from pathlib import Path

from support import LETTER, TOKEN, Server

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance"
)


def test_schemathesis_finds_no_500_and_no_answer_outside_the_schema(tmp_path):
    with Server(tmp_path, "--workers", 1, "--keep", 5) as server:
        server.classify(LETTER.read_bytes())
        explore(server, tmp_path)


def explore(server, tmp_path):
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{server.url}/openapi.json",
    ]
    command += ["--header", f"Authorization: Bearer {TOKEN}", "--checks", CHECKS]
    command += ["--seed", "1", "--max-examples", "20", "--phases", "coverage,fuzzing"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout
    statuses = {entry.get("status") for entry in server.entries}
    assert {200, 201, 202, 404, 422} <= statuses
