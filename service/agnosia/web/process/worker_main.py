"""A worker's process: it loads the models, runs uvicorn, and reports to the supervisor."""

import logging.config
import multiprocessing
import os
import shutil
import signal
import socket
import threading
import time
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import NamedTuple

import uvicorn

from agnosia.errors import AgnosiaError
from agnosia.model import cuda
from agnosia.serving.logs import log, log_config
from agnosia.serving.shared_directory import SharedDirectory
from agnosia.web.app import create_app
from agnosia.web.process.protocol import ShortcutProtocol
from agnosia.web.settings import Settings
from agnosia.web.worker import Worker

HEARTBEAT_SECONDS = 0.25


class WorkerSetup(NamedTuple):
    settings: Settings
    shared: SharedDirectory
    threads: int
    sockets: list[socket.socket]  # One for each worker. Several may be the same.


def run_worker(setup: WorkerSetup, number: int, reports: Connection) -> None:
    """Report the error that stopped the start, or else None at each heartbeat."""
    for stop in (signal.SIGINT, signal.SIGTERM):  # Not the supervisor's handlers, after a fork.
        signal.signal(stop, signal.SIG_DFL)
    logging.config.dictConfig(log_config(setup.settings.log_level))
    logging.captureWarnings(True)  # Pillow's remarks on odd files become JSON lines too.
    listener = setup.sockets[number]
    for other in set(setup.sockets) - {listener}:
        other.close()
    try:
        app = create_app(Worker(setup.settings, setup.shared, setup.threads))
    except (AgnosiaError, OSError) as error:
        reports.send(error.detached() if isinstance(error, AgnosiaError) else error)
        return
    server = uvicorn.Server(
        uvicorn.Config(
            app,
            http=partial(ShortcutProtocol, app.state.tiny_requests),  # type: ignore[arg-type]
            ws="none",
            proxy_headers=False,
            server_header=False,
            access_log=False,
            log_config=None,
            timeout_keep_alive=75,  # Longer than a load balancer's 60, so that it closes first.
            timeout_graceful_shutdown=120,
        )
    )
    threading.Thread(target=_report, args=(server, reports), daemon=True).start()
    for stop in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises it again after its shutdown.
        signal.signal(stop, server.handle_exit)
    server.run([listener])
    if not _supervisor_lives():
        shutil.rmtree(setup.shared.path, ignore_errors=True)


def _report(server: uvicorn.Server, reports: Connection) -> None:
    """Send heartbeats. A worker whose supervisor was killed must stop, and free the port."""
    while not server.started:
        time.sleep(0.005)
    with suppress(OSError):
        while _supervisor_lives() and not server.should_exit:
            if cuda.has_failed.is_set():
                log.error("CUDA has failed in this worker, which stops to make way for a new one.")
                break
            reports.send(None)
            time.sleep(HEARTBEAT_SECONDS)
    server.should_exit = True


def _supervisor_lives() -> bool:
    parent = multiprocessing.parent_process()
    # Later workers inherit the pipe that `is_alive` watches, so on POSIX the parent id decides.
    return parent is not None and (
        parent.is_alive() if os.name == "nt" else parent.pid == os.getppid()
    )
