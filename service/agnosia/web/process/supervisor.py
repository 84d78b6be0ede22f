"""The supervisor: it checks the bundles and the database, then keeps the workers running."""

import gc
import logging.config
import math
import multiprocessing
import signal
import sys
import time
from contextlib import ExitStack
from multiprocessing.connection import wait

from agnosia.errors import CudaStartError, UnavailableError
from agnosia.model.cuda import announce_fallback
from agnosia.serving.logs import log, log_config
from agnosia.serving.shared_directory import SharedDirectory
from agnosia.system.hardware import cores, has_nvidia_driver
from agnosia.web.process.sockets import Address, listening
from agnosia.web.process.worker_main import HEARTBEAT_SECONDS, WorkerSetup, run_worker
from agnosia.web.settings import SHORTEST_SECRET, Settings, is_guessable
from agnosia.web.worker import prepare

_START_SECONDS = 300  # CUDA can take minutes to warm up each batch size.
_HUNG_SECONDS = 30
_RETRY_SECONDS = 1
_STOP_SECONDS = 1  # For a worker that is still starting, and so has no request to finish.
_CORES_A_WORKER = 4  # A guess at how many cores one event loop keeps busy with photos.
_MOST_DEFAULT_WORKERS = 16  # Each holds a copy of the models. Further cores go to their threads.

# Forked workers skip a second of imports, and share their memory. Forking is safe on Linux only.
_PROCESSES = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


def serve(settings: Settings) -> None:
    """Serve until SIGINT or SIGTERM, then finish the accepted requests."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # A container's first process has none.
    gc.freeze()  # Collections then skip the imported modules, and leave their memory shared.
    logging.config.dictConfig(log_config(settings.log_level))
    if settings.api_key and is_guessable(settings.api_key):
        log.warning(
            "AGNOSIA_API_KEY is easy to guess: it has under %d characters.", SHORTEST_SECRET
        )
    with ExitStack() as stack:
        address = stack.enter_context(listening(settings.host, settings.port))
        shared = stack.enter_context(SharedDirectory.create())
        light = all(bundle.light for bundle in prepare(settings, shared))
        # `auto` is settled once, so that no reload or replacement drops to the CPU later.
        if settings.device == "auto" and has_nvidia_driver():
            try:
                return _run(settings.model_copy(update={"device": "cuda"}), shared, address, light)
            except CudaStartError as error:
                announce_fallback(error.cause)
                settings = settings.model_copy(update={"device": "cpu"})
        return _run(settings, shared, address, light)


def _run(settings: Settings, shared: SharedDirectory, address: Address, light: bool) -> None:
    count = settings.workers or _default_workers(settings, light=light)
    setup = WorkerSetup(settings, shared, max(cores() // count, 1), address.spread(count))
    workers = [_WorkerProcess(setup, number) for number in range(count)]
    try:
        _supervise(workers, address.url)
        address.close()
    finally:
        _stop_all(workers)


class _WorkerProcess:
    """One of the server's places for a worker, and the process that fills it now."""

    def __init__(self, setup: WorkerSetup, number: int) -> None:
        self._setup, self._number = setup, number
        self.process: multiprocessing.process.BaseProcess | None = None

    def start(self) -> None:
        self.reports, sender = _PROCESSES.Pipe(duplex=False)
        self.serving, self._silent_seconds = False, 0.0
        self.failure: Exception | None = None
        with sender:
            arguments = self._setup, self._number, sender
            self.process = _PROCESSES.Process(target=run_worker, args=arguments)  # type: ignore[attr-defined]
            assert self.process is not None
            self.process.start()

    def check(self, waited_seconds: float) -> bool:
        """Read the process's reports, kill it if it hangs, and tell whether it is alive."""
        assert self.process is not None
        self._silent_seconds += waited_seconds
        try:
            while self.reports.poll():
                self.failure, self._silent_seconds = self.reports.recv(), 0
                self.serving = not self.failure
        except EOFError:
            self.process.join()
        if self._silent_seconds > (_HUNG_SECONDS if self.serving else _START_SECONDS):
            self.failure = TimeoutError(f"It did not respond for {self._silent_seconds:.0f} s.")
            self.process.kill()
            self.process.join()
        return self.process.is_alive()

    def cause_of_death(self) -> str:
        assert self.process is not None
        code = self.process.exitcode or 0
        if code == -9 and not self.failure:
            return "It was killed, as the kernel does when memory runs out."
        return str(self.failure or f"Its exit status was {code}.")


def _supervise(workers: list[_WorkerProcess], url: str) -> None:
    stopping: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: stopping.append(received))
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    for worker in workers:
        worker.start()
    announced = False
    while not stopping:
        began = time.monotonic()
        wait([worker.reports for worker in workers], HEARTBEAT_SECONDS)
        # Capped, so that a suspended server does not take its workers for hung when it resumes.
        waited = min(time.monotonic() - began, HEARTBEAT_SECONDS)
        for worker in workers:
            if worker.check(waited) or stopping:
                continue
            if not announced:
                raise worker.failure or UnavailableError(
                    f"A worker failed to start. {worker.cause_of_death()}"
                )
            _replace(worker)
        if not announced and all(worker.serving for worker in workers):
            announced = True
            log.info("Listening on %s", url)


def _replace(worker: _WorkerProcess) -> None:
    assert worker.process is not None
    log.error(
        "Worker %d died, and is being replaced. %s", worker.process.pid, worker.cause_of_death()
    )
    if not worker.serving:
        time.sleep(_RETRY_SECONDS)
    worker.reports.close()
    worker.start()


def _stop_all(workers: list[_WorkerProcess]) -> None:
    started = [(worker, worker.process) for worker in workers if worker.process]
    for _, process in started:
        process.terminate()
    for worker, process in started:
        process.join(_STOP_SECONDS)
        if process.is_alive() and worker.check(0) and not worker.serving:
            process.kill()
        process.join()


def _default_workers(settings: Settings, *, light: bool) -> int:
    """A light model spends its time in Python, and needs a process for each core.

    A heavy one spends it outside the GIL. Its threads share one copy of the weights and one queue.
    """
    if settings.device == "cuda":
        return 1
    return min(cores() if light else math.ceil(cores() / _CORES_A_WORKER), _MOST_DEFAULT_WORKERS)
