"""A PostgreSQL server of a test's own, on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest


class Postgres:
    def __init__(self, programs, folder):
        self._programs, self._data = programs, folder
        self._user = {"user": "nobody"} if os.geteuid() == 0 else {}  # It refuses to run as root.
        if self._user:
            shutil.chown(folder, "nobody")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self.url = f"postgresql://test:hidden@127.0.0.1:{self._port}/postgres"
        self._call("initdb", "--username=test", "--auth=trust", "--no-sync")

    def start(self):
        self._call("pg_ctl", "start", "-l", "log", "-o", f"-p {self._port} -h 127.0.0.1 -k ''")

    def stop(self, check=True):
        self._call("pg_ctl", "stop", "-m", "immediate", check=check)

    def _call(self, program, *arguments, check=True):
        command = [self._programs / program, "-D", self._data, *arguments]
        subprocess.run(command, check=check, capture_output=True, cwd=self._data, **self._user)


@contextmanager
def running_postgres():
    initdb = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    if not initdb:
        pytest.skip("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(initdb).parent, folder)
        server.start()
        try:
            yield server
        finally:
            server.stop(check=False)
