"""Send images to a server with wrk."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

_SCRIPT = """
local requests, turn = {}, 0
function init(arguments)
  local headers, before, after = {}, "", ""
  if table.remove(arguments, 1) == "form" then
    headers["Content-Type"] = "multipart/form-data; boundary=8d3f1c7a90b24e65a1c0"
    before = '--8d3f1c7a90b24e65a1c0\\r\\nContent-Disposition: form-data; name="file"; '
      .. 'filename="image"\\r\\nContent-Type: application/octet-stream\\r\\n\\r\\n'
    after = "\\r\\n--8d3f1c7a90b24e65a1c0--\\r\\n"
  end
  for i, path in ipairs(arguments) do
    local file = io.open(path, "rb")
    requests[i] = wrk.format("POST", "/classify", headers, before .. file:read("*a") .. after)
    file:close()
  end
end
function request() turn = turn % #requests + 1; return requests[turn] end
function done(summary, latency)
  local e = summary.errors
  print(string.format("[%f, %f, %f, %d]", summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    e.connect + e.read + e.write + e.status + e.timeout))
end
"""


class Load(NamedTuple):
    rate: float
    p50: float  # Milliseconds.
    p99: float
    errors: int


def wrk(url: str, files: list[Path], connections: int, seconds: int, *, form: bool = False) -> Load:
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(_SCRIPT)
        script.flush()
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=120s"]
        command += ["-s", script.name, url, "--", "form" if form else "raw", *files[:200]]
        return Load(*json.loads(subprocess.check_output(command, text=True).splitlines()[-1]))
