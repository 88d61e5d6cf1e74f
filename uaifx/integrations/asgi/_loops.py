"""A server runs on Trio or on asyncio, and our side of a request always runs on Trio."""

from collections.abc import Awaitable, Callable
from typing import ParamSpec, TypeVar

import trio

T = TypeVar("T")
Args = ParamSpec("Args")


async def on_trio(work: Callable[[], Awaitable[T]]) -> T:
    if trio.lowlevel.in_trio_task():
        return await work()
    from uaifx.integrations.asyncio._crossing import run_in_trio

    return await run_in_trio(work)


def on_this_loop(function: Callable[Args, Awaitable[T]]) -> Callable[Args, Awaitable[T]]:
    """`function`, for Trio code to await. It still runs on the loop that calls this."""
    if trio.lowlevel.in_trio_task():
        return function
    from uaifx.integrations.asyncio import from_asyncio

    return from_asyncio(function)
