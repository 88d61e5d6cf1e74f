"""Runs sync tools in threads."""

from collections.abc import Callable
from typing import Any

import trio

from ._timer import Timer

MAX_TOOL_THREADS = 64

# Trio's own limiter also serves DNS lookups, which abandoned tools would starve.
_limiter: trio.lowlevel.RunVar[trio.CapacityLimiter] = trio.lowlevel.RunVar("uaifx tool threads")


class _Turnstile:
    """A limiter for one call, which stops its timer while it waits for a thread."""

    def __init__(self, timer: Timer, on_start: Callable[[], None]) -> None:
        self._timer = timer
        self._on_start = on_start
        try:
            self._threads = _limiter.get()
        except LookupError:
            self._threads = trio.CapacityLimiter(MAX_TOOL_THREADS)
            _limiter.set(self._threads)

    async def acquire_on_behalf_of(self, borrower: object) -> None:
        with self._timer.paused():
            await self._threads.acquire_on_behalf_of(borrower)
        self._on_start()

    def release_on_behalf_of(self, borrower: object) -> None:
        self._threads.release_on_behalf_of(borrower)


async def run_in_thread(
    work: Callable[[], object], timer: Timer, on_start: Callable[[], None]
) -> Any:
    # Not returned through Trio, which refuses a coroutine that a wrapper hands back, and drops a
    # value that a cancellation overtakes.
    finished: list[object] = []

    def keep_result() -> None:
        try:
            finished.append(work())
        except StopIteration as error:
            raise RuntimeError(f"The tool raised {error!r}") from error

    turnstile: Any = _Turnstile(timer, on_start)
    try:
        await trio.to_thread.run_sync(keep_result, abandon_on_cancel=True, limiter=turnstile)
    except trio.Cancelled:
        if not finished:  # otherwise it is put off until the next checkpoint
            raise
    return finished.pop()
