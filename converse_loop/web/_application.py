"""Calling the application's own functions, which may be sync or async, and may raise `HTTPException`."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from anyio import from_thread
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from .._serving import http
from .._serving.caller import Caller

T = TypeVar("T")


async def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """The function's value, for the event loop. A sync function may block, so it runs on a worker thread."""
    is_async = inspect.iscoroutinefunction(function)
    value = function(*arguments) if is_async else await run_in_threadpool(function, *arguments)
    return await value if inspect.isawaitable(value) else value


def blocking(function: Callable[[Caller], T | Awaitable[T]]) -> Callable[[Caller], T]:
    """The function for a worker thread. What it has to await runs on the app's event loop."""

    async def wait_for(value: Awaitable[T]) -> T:
        return await value

    def blocks(caller: Caller) -> T:
        value = function(caller)
        return from_thread.run(wait_for, value) if isinstance(value, Awaitable) else value

    return blocks


def failure(error: Exception) -> http.HttpResponse:
    """The response to an error. An `HTTPException` keeps the status that the application gave it."""
    if isinstance(error, HTTPException):
        return http.HttpResponse(error.status_code, {"error": error.detail}, error.headers or {})
    return http.failure(error)
