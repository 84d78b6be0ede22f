"""The supervisor: it checks the bundle and the database, then keeps the workers running."""

import gc
import logging
import math
import multiprocessing
import os
import socket
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from uvicorn import _subprocess
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from agnosia.errors import AgnosiaError, UnavailableError
from agnosia.model.bundle import Bundle
from agnosia.model.engine import has_nvidia_driver
from agnosia.serving.logs import log, log_config
from agnosia.serving.shared_directory import SharedDirectory
from agnosia.store.database import connect, migrate
from agnosia.store.history import History
from agnosia.system.hardware import cores
from agnosia.web.app import create_app
from agnosia.web.process.sockets import OneWriteProtocol, for_worker, reserve, share
from agnosia.web.settings import Settings
from agnosia.web.worker import Worker

_START_SECONDS = 300
_CORES_A_WORKER = 4
_MOST_DEFAULT_WORKERS = 16  # Each holds a copy of the model. Further cores go to their threads.


class _Supervisor(Multiprocess):
    started = False

    def init_processes(self) -> None:
        """Wait for the workers, to notice a failed start at once and to announce a true one."""
        super().init_processes()
        self.started = all(process.wait_until_ready(_START_SECONDS) for process in self.processes)
        if self.started:
            host, port = self.sockets[0].getsockname()[:2]
            log.info("Listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        else:
            self.should_exit.set()


def serve(settings: Settings) -> None:
    """Serve until SIGINT or SIGTERM, then finish the accepted requests."""
    gc.freeze()  # Collections then skip the imported modules, and leave their memory shared.
    with (
        tempfile.TemporaryDirectory(prefix="agnosia-") as folder,
        reserve(settings.host, settings.port) as reserved,
    ):
        _keep_from_cleaners(folder)
        shared = SharedDirectory(Path(folder))
        light = prepare(settings, shared).light
        workers = settings.workers or _default_workers(settings, light=light)
        share(reserved, workers)
        if sys.platform == "linux":  # Forked workers skip a second of imports, and share memory.
            _subprocess.spawn = multiprocessing.get_context("fork")  # type: ignore[assignment]
        sockets = [reserved]
        config = uvicorn.Config(
            partial(_worker_app, settings, shared, max(cores() // workers, 1), sockets),
            factory=True,
            workers=workers,
            http=OneWriteProtocol,
            ws="none",
            proxy_headers=False,
            server_header=False,
            access_log=False,
            log_config=log_config(settings.log_level),
            timeout_keep_alive=75,  # Longer than a load balancer's, so that it closes first.
            timeout_graceful_shutdown=120,
            timeout_worker_healthcheck=30,
        )
        supervisor = _Supervisor(config, sockets)
        supervisor.run()
        if shared.failure.exists():
            raise UnavailableError(shared.failure.read_text())
        if not supervisor.started:
            raise UnavailableError("A worker failed to start.")


def prepare(settings: Settings, shared: SharedDirectory) -> Bundle:
    """Verify the bundle, enter it in the history, and hand both to the workers."""
    bundle = Bundle.load(settings.bundle)
    database = connect(settings.database.get_secret_value())
    with closing(History(database)) as history:
        migrate(database)
        history.register(bundle.manifest)
        shared.publish(bundle, history.active(bundle.manifest.model_version))
    return bundle


def _default_workers(settings: Settings, *, light: bool) -> int:
    """A light model spends its time in Python, and needs a process for each core.

    A heavy one spends it outside the GIL. Its threads share one copy of the weights and one queue.
    """
    if settings.device != "cpu" and has_nvidia_driver():
        return 1
    return min(cores() if light else math.ceil(cores() / _CORES_A_WORKER), _MOST_DEFAULT_WORKERS)


def _keep_from_cleaners(folder: str) -> None:
    """systemd-tmpfiles deletes old temporary files, except in a folder that someone has locked."""
    if sys.platform == "linux":
        import fcntl

        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)


def _worker_app(
    settings: Settings, shared: SharedDirectory, threads: int, sockets: list[socket.socket]
) -> FastAPI:
    sockets[0] = for_worker(sockets[0])  # uvicorn reads this list once the app is made.
    logging.captureWarnings(True)  # Pillow's remarks on odd files become JSON lines too.
    try:
        return create_app(Worker(settings, shared, threads))
    except AgnosiaError as error:
        shared.failure.write_text(str(error))
        sys.exit(STARTUP_FAILURE)
