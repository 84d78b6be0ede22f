"""The supervisor: it checks the bundle and the database, then keeps the workers running."""

import gc
import logging
import math
import os
import socket
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from agnosia.bundle import Bundle
from agnosia.engine import has_nvidia_driver
from agnosia.errors import AgnosiaError, UnavailableError
from agnosia.hardware import cores
from agnosia.store import History
from agnosia.store.database import connect, migrate
from agnosia.web.commons import Commons
from agnosia.web.logs import log, log_config
from agnosia.web.settings import Settings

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
    with tempfile.TemporaryDirectory(prefix="agnosia-") as folder, _listen(settings) as listener:
        _keep_from_cleaners(folder)
        commons = Commons(Path(folder))
        light = prepare(settings, commons).light
        workers = settings.workers or _default_workers(settings, light=light)
        settings = settings.model_copy(update={"workers": workers})
        config = uvicorn.Config(
            partial(_worker_app, settings, commons),
            factory=True,
            workers=workers,
            ws="none",
            proxy_headers=False,
            server_header=False,
            access_log=False,
            log_config=log_config(settings.log_level),
            timeout_keep_alive=75,  # Longer than a load balancer's, so that it closes first.
            timeout_graceful_shutdown=120,
            timeout_worker_healthcheck=30,
        )
        supervisor = _Supervisor(config, [listener])
        supervisor.run()
        if commons.failure.exists():
            raise UnavailableError(commons.failure.read_text())
        if not supervisor.started:
            raise UnavailableError("A worker failed to start.")


def prepare(settings: Settings, commons: Commons) -> Bundle:
    """Verify the bundle, enter it in the history, and hand both to the workers."""
    bundle = Bundle.load(settings.bundle)
    database = connect(settings.database.get_secret_value())
    with closing(History(database)) as history:
        migrate(database)
        history.register(bundle.manifest)
        commons.publish(bundle, history.active(bundle.manifest.model_version))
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


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise UnavailableError(
            f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}. "
            "Choose another --port or --host."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _worker_app(settings: Settings, commons: Commons) -> Any:
    from agnosia.web.app import create_app  # The supervisor has no use for FastAPI.
    from agnosia.web.worker import Worker

    logging.captureWarnings(True)  # Pillow's remarks on odd files become JSON lines too.
    try:
        app = create_app(Worker(settings, commons))
    except AgnosiaError as error:
        commons.failure.write_text(str(error))
        sys.exit(STARTUP_FAILURE)
    gc.freeze()  # Spares each full collection the imported modules, and requests that pause.
    return app
