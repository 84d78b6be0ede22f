"""How a route's requests are treated before their body is read. Each route declares its own."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from starlette.routing import compile_path

from agnosia.web import limits


@dataclass(frozen=True)
class Policy:
    """As a decorator, it gives a route this policy. Paths under /admin always need the token."""

    open: bool = False  # It needs no API key.
    body_bytes: int = limits.JSON_BYTES
    form_bytes: int | None = None  # For a multipart body, if that may be larger.
    queued: bool = False  # It classifies, and takes a place in its model's queue.
    compressed: bool = False  # Its body may come in gzip or deflate. Limits apply once inflated.
    quiet: bool = False  # It is polled, so its successes are logged at the debug level only.
    # Its endpoint takes just the request, and is called without FastAPI's routing, which would
    # add a fifth to the CPU time of a request for a 28×28 image.
    direct: bool = False

    def __call__[F: Callable[..., Any]](self, endpoint: F) -> F:
        endpoint.policy = self  # type: ignore[attr-defined]
        return endpoint


class Route(NamedTuple):
    template: str
    policy: Policy
    concerns: Literal["model", "server"]
    direct_endpoint: Callable[[Request], Awaitable[Response]] | None = None


_NO_ROUTE = Route("other", Policy(), "server")


class RouteTable:
    """Finds a path's route, and the name of the model that the path chooses."""

    def __init__(self) -> None:
        self._fixed: dict[str, Route] = {}
        self._patterns: dict[re.Pattern[str], Route] = {}

    def add(self, router: APIRouter, prefix: str, concerns: Literal["model", "server"]) -> None:
        for route in router.routes:
            assert isinstance(route, APIRoute)
            template, policy = prefix + route.path, getattr(route.endpoint, "policy", None)
            direct = route.endpoint if policy and policy.direct else None
            entry = Route(template, policy or Policy(), concerns, direct)
            table: dict[Any, Route] = self._patterns if "{" in template else self._fixed
            key = compile_path(template)[0] if "{" in template else template
            if policy or key not in table:  # A path's methods share the one declared policy.
                table[key] = entry

    def find(self, path: str) -> tuple[Route, str | None]:
        if route := self._fixed.get(path):
            return route, None
        for pattern, route in self._patterns.items():
            if match := pattern.match(path):
                return route, match.groupdict().get("name")
        return _NO_ROUTE, None
