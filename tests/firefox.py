"""Stock Firefox, driven through WebDriver BiDi. Playwright needs a build of its own."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest
from websockets.sync.client import connect

from support import wait_for


class Firefox:
    """One tab, with the few calls that it shares with a Playwright page."""

    def __init__(self, socket):
        self._socket, self._calls = socket, 0
        self._call("session.new", capabilities={})
        self._tab = self._call("browsingContext.create", type="tab")["context"]

    def goto(self, url):
        self._call("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def evaluate(self, expression):
        return json.loads(self._run(f"JSON.stringify({expression})")["value"])

    def set_input_files(self, selector, files):
        element = {"sharedId": self._run(f"document.querySelector({selector!r})")["sharedId"]}
        self._call("input.setFiles", context=self._tab, element=element, files=[*map(str, files)])

    def _run(self, expression):
        target = {"context": self._tab}
        answer = self._call(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert answer["type"] == "success", answer
        return answer["result"]

    def _call(self, method, **parameters):
        self._calls += 1
        self._socket.send(json.dumps({"id": self._calls, "method": method, "params": parameters}))
        answer = json.loads(self._socket.recv(timeout=120))
        assert answer["type"] == "success", answer
        return answer["result"]


@contextmanager
def running_firefox(profile):
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("Firefox is not installed")
    (profile / "user.js").write_text('user_pref("network.dns.disabled", true);')  # Loopback only.
    command = [program, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    with (log := profile / "log").open("w") as file:
        environment = os.environ | {"HOME": str(profile)}
        process = subprocess.Popen(
            command, stdout=file, stderr=file, env=environment, start_new_session=True
        )
    try:
        address = wait_for(lambda: re.search(r"ws://[\d.]+:\d+", log.read_text()), 120)[0]
        with connect(f"{address}/session", proxy=None) as socket:
            yield Firefox(socket)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
