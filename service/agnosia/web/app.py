"""The FastAPI application of one worker."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from agnosia.errors import describe_faults
from agnosia.web import console
from agnosia.web.routes import admin, classify, open_inference, review, status
from agnosia.web.transport.admission import AdmissionMiddleware, error_response
from agnosia.web.worker import Worker


def create_app(worker: Worker) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        worker.start()
        yield
        worker.stop()

    app = FastAPI(
        title="Agnosia",
        version=version("agnosia"),
        lifespan=lifespan,
        docs_url=None,  # Both of FastAPI's pages load scripts from other hosts.
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={HTTPException: _http_error, RequestValidationError: _invalid},
    )
    app.state.worker = worker
    shortcuts = {"/classify": partial(classify.classify, worker)}
    app.add_middleware(AdmissionMiddleware, worker.settings, worker.monitor, shortcuts)
    for module in (classify, status, admin, review, open_inference, console):
        app.include_router(module.router)
    return app


async def _http_error(_: Request, error: HTTPException) -> Response:
    return error_response(error.status_code, error.detail, error.headers)


async def _invalid(_: Request, error: RequestValidationError) -> Response:
    return error_response(422, describe_faults(error.errors()))
