"""The FastAPI application of one worker."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from agnosia.errors import describe_faults
from agnosia.web import console
from agnosia.web.routes import admin, classify, open_inference, preview, review, stats, status
from agnosia.web.routes.openapi import declare_name, declare_version
from agnosia.web.transport.admission import AdmissionMiddleware
from agnosia.web.transport.policy import RouteTable
from agnosia.web.transport.responses import error_response
from agnosia.web.transport.tiny_requests import TinyRequests
from agnosia.web.worker import Worker

_SERVER_ROUTERS = status.server_router, stats.server_router, open_inference.server_router
# Each router, with its prefix for the first model and its prefix for a model chosen by name.
_MODEL_ROUTERS: list[tuple[APIRouter, str | None, str]] = [
    (classify.router, "", "/models/{name}"),
    (preview.router, "", "/models/{name}"),
    (status.router, "/model", "/models/{name}"),
    (stats.router, "", "/models/{name}"),
    (admin.router, "/admin", "/admin/models/{name}"),
    (review.router, "/admin", "/admin/models/{name}"),
    (open_inference.router, None, "/v2/models/{name}"),
    (open_inference.router, None, "/v2/models/{name}/versions/{version}"),
]


class _App(FastAPI):
    def build_middleware_stack(self) -> ASGIApp:
        """Start at our middleware. FastAPI's outer ones handle errors and limits, as it does."""
        stack: Any = super().build_middleware_stack()
        while not isinstance(stack, (CORSMiddleware, AdmissionMiddleware)):
            stack = stack.app
        return stack


def create_app(worker: Worker) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        worker.start()
        yield
        worker.stop()

    app = _App(
        title="Agnosia",
        version=version("agnosia"),
        lifespan=lifespan,
        docs_url=None,  # Both of FastAPI's pages load scripts from other hosts.
        redoc_url=None,
        openapi_url=None,  # It is among our routes, so that it has a policy too.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={HTTPException: _http_error, RequestValidationError: _invalid},
    )
    app.state.worker = worker
    routes = _include_routes(app)
    app.state.tiny_requests = TinyRequests(worker, routes)
    app.add_middleware(AdmissionMiddleware, worker, routes)
    if worker.settings.cors_origins:  # Outermost, so that preflights need no key.
        app.add_middleware(
            CORSMiddleware,
            allow_origins=worker.settings.cors_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["Content-Disposition", "Location", "Retry-After", "X-Request-ID"],
        )
    return app


def _include_routes(app: FastAPI) -> RouteTable:
    table = RouteTable()
    for router, first, named in _MODEL_ROUTERS:
        if first is not None:
            app.include_router(router, prefix=first)
            table.add(router, first, "model")
        parameters = [declare_name, *([declare_version] if "{version}" in named else [])]
        app.include_router(router, prefix=named, dependencies=[*map(Depends, parameters)])
        table.add(router, named, "model")
    for router in (*_SERVER_ROUTERS, console.router):
        app.include_router(router)
        table.add(router, "", "server")
    return table


async def _http_error(request: Request, error: HTTPException) -> Response:
    if error.status_code == 404 and "/v2/" in request.url.path:
        return error_response(404, open_inference.NOT_OFFERED)
    return error_response(error.status_code, error.detail, error.headers)


async def _invalid(_: Request, error: RequestValidationError) -> Response:
    return error_response(422, describe_faults(error.errors()))
