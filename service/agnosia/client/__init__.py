"""Clients for a running service, blocking and asynchronous, with the same methods."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import wraps
from itertools import count
from typing import Any, Concatenate, Self

import httpx

from agnosia.client import calls
from agnosia.client.calls import Call
from agnosia.errors import ImageError, ServiceError

__all__ = ["AsyncClient", "Client"]


_LONGEST_WAIT_SECONDS = 60


def _blocking[**P, T](describe: Callable[P, Call[T]]) -> Callable[Concatenate[Client, P], T]:
    @wraps(describe)
    def method(client: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with _sending(call := describe(*args, **kwargs)):
            for attempt in count():
                response = client.http.request(
                    call.method, call.path_for(client.model_name), **call.options
                )
                if attempt == client.retries or (pause := _retry_after(response)) is None:
                    break
                time.sleep(pause)
        return _result(call, response)

    return method


def _awaited[**P, T](
    describe: Callable[P, Call[T]],
) -> Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]]:
    @wraps(describe)
    async def method(client: AsyncClient, /, *args: P.args, **kwargs: P.kwargs) -> T:
        call = await asyncio.to_thread(describe, *args, **kwargs)  # It reads files.
        with _sending(call):
            for attempt in count():
                response = await client.http.request(
                    call.method, call.path_for(client.model_name), **call.options
                )
                if attempt == client.retries or (pause := _retry_after(response)) is None:
                    break
                await asyncio.sleep(pause)
        return _result(call, response)

    return method


class Client:
    """`token` is the API key or the admin token, and `model` names one of the server's models.

    Further options go to `httpx.Client`.
    """

    def __init__(
        self,
        url: str,
        token: str | None = None,
        *,
        model: str | None = None,
        retries: int = 5,
        **options: Any,
    ):
        self.http, self.retries = httpx.Client(**_options(url, token, options)), retries
        self.model_name = model

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.http.close()

    classify = _blocking(calls.classify)
    classify_batch = _blocking(calls.classify_batch)
    model = _blocking(calls.model)
    models = _blocking(calls.models)
    stats = _blocking(calls.stats)
    upload_samples = _blocking(calls.upload_samples)
    sample_set = _blocking(calls.sample_set)
    trade_off = _blocking(calls.trade_off)
    calibrate = _blocking(calls.calibrate)
    calibrations = _blocking(calls.calibrations)
    activate = _blocking(calls.activate)
    reload = _blocking(calls.reload)
    review = _blocking(calls.review)
    kept_image = _blocking(calls.kept_image)
    label = _blocking(calls.label)
    delete = _blocking(calls.delete)
    export = _blocking(calls.export)


class AsyncClient:
    """It takes the arguments of `Client`. Further options go to `httpx.AsyncClient`."""

    def __init__(
        self,
        url: str,
        token: str | None = None,
        *,
        model: str | None = None,
        retries: int = 5,
        **options: Any,
    ):
        self.http, self.retries = httpx.AsyncClient(**_options(url, token, options)), retries
        self.model_name = model

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self.http.aclose()

    classify = _awaited(calls.classify)
    classify_batch = _awaited(calls.classify_batch)
    model = _awaited(calls.model)
    models = _awaited(calls.models)
    stats = _awaited(calls.stats)
    upload_samples = _awaited(calls.upload_samples)
    sample_set = _awaited(calls.sample_set)
    trade_off = _awaited(calls.trade_off)
    calibrate = _awaited(calls.calibrate)
    calibrations = _awaited(calls.calibrations)
    activate = _awaited(calls.activate)
    reload = _awaited(calls.reload)
    review = _awaited(calls.review)
    kept_image = _awaited(calls.kept_image)
    label = _awaited(calls.label)
    delete = _awaited(calls.delete)
    export = _awaited(calls.export)


def _options(url: str, token: str | None, options: dict[str, Any]) -> dict[str, Any]:
    headers = httpx.Headers(options.get("headers"))
    if token:
        headers["Authorization"] = f"Bearer {token.strip()}"
    return {
        "timeout": httpx.Timeout(300, connect=10),
        **options,
        "base_url": url,
        "headers": headers,
    }


@contextmanager
def _sending[T](call: Call[T]) -> Iterator[None]:
    with ExitStack() as files:
        for file in call.temporary:
            files.enter_context(file)
        try:
            yield
        except httpx.RequestError as error:
            raise ServiceError(f"The service cannot be reached: {error!r}") from error


def _retry_after(response: httpx.Response) -> float | None:
    """Return how long the server asks us to wait, if it does and that is not too long."""
    if response.status_code not in (429, 503):
        return None
    text = response.headers.get("retry-after", "")
    try:
        seconds = (
            int(text)
            if text.isdigit()
            else (parsedate_to_datetime(text) - datetime.now(UTC)).total_seconds()
        )
    except TypeError, ValueError:
        return None
    return max(seconds, 0) if seconds <= _LONGEST_WAIT_SECONDS else None


def _result[T](call: Call[T], response: httpx.Response) -> T:
    if response.is_success:
        return call.read(response)
    status, ours = response.status_code, response.content.startswith(b'{"error"')
    message = response.json()["error"] if ours else f"The server answered {status}."
    if call.path == "/classify" and status in (413, 415, 422):
        raise ImageError(message)  # As `Classifier.classify` does.
    raise ServiceError(message, status)
