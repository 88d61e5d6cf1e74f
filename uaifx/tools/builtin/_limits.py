"""Limits on how long calls take, how many run at once, and how often they start."""

from collections.abc import Hashable
from typing import Any, Never

import trio

from uaifx.effect import Requirements
from uaifx.effect._window import RateWindow
from uaifx.llm import Failure, ToolCall, ToolResult

from .._context import ToolContext
from .._middleware import Middleware, Next
from ._common import (
    Builtin,
    KeyOf,
    PerLoop,
    R,
    check_count,
    check_seconds,
    holding,
    is_held,
    needs_of,
)


def timeout(seconds: float) -> Middleware[Never]:
    """Cancel the inner middleware and the tool after `seconds`, and give a `timeout` failure.

    Unlike a tool's own `timeout=`, it counts all waiting: for inner limits, a thread, a slow
    reader or a sub-agent's approval. A sync tool's thread is abandoned.
    """
    check_seconds("seconds", seconds)

    async def handle(ctx: ToolContext, call: ToolCall, next: Next) -> ToolResult:
        with trio.move_on_after(seconds):
            return await next(call)
        return Failure("timeout", f"No result within {seconds:g} s. It may have taken effect.")

    return Builtin("timeout", handle, Requirements())


def concurrency_limit(
    calls: int, *, per_tool: bool = False, key: KeyOf[R] | None = None, per_depth: bool = True
) -> Middleware[R]:
    """Run at most `calls` at once: in all, for each tool, or for each `key(ctx, call)`.

    Each `ctx.depth` has slots of its own, so a sub-agent's tools never wait for the slots that
    their callers hold. Turn `per_depth` off only for tools that call no tools. The rest wait in
    order, and one that is cancelled gives up its place.
    """
    check_count("calls", calls)
    pools: PerLoop[dict[Hashable, _Pool]] = PerLoop(dict)

    async def handle(ctx: ToolContext[R], call: ToolCall, next: Next) -> ToolResult:
        group = _group(ctx, call, per_tool, key), ctx.depth if per_depth else 0
        busy = pools.get()
        if (pool := busy.get(group)) is None:
            pool = busy[group] = _Pool(calls)
        elif is_held(pool):
            return await next(call)
        pool.users += 1
        try:
            async with pool.slots:
                with holding(pool):
                    return await next(call)
        finally:
            pool.users -= 1
            if not pool.users:
                del busy[group]

    return Builtin("concurrency_limit", handle, needs_of(key, "concurrency_limit"))


def rate_limit(
    calls: int, *, per: float, per_tool: bool = False, key: KeyOf[R] | None = None
) -> Middleware[R]:
    """Start at most `calls` in any `per` seconds: in all, for each tool, or for each key.

    The rest wait in order. One that is cancelled while it waits uses none of the allowance.
    """
    check_count("calls", calls)
    check_seconds("per", per)
    windows = PerLoop(lambda: _Windows(calls, per))

    async def handle(ctx: ToolContext[R], call: ToolCall, next: Next) -> ToolResult:
        await windows.get().of(_group(ctx, call, per_tool, key)).wait()
        return await next(call)

    return Builtin("rate_limit", handle, needs_of(key, "rate_limit"))


def _group(
    ctx: ToolContext[Any], call: ToolCall, per_tool: bool, key: KeyOf[Any] | None
) -> Hashable:
    return call.name if per_tool else None, None if key is None else key(ctx, call)


class _Pool:
    __slots__ = ("slots", "users")

    def __init__(self, size: int) -> None:
        self.slots = trio.Semaphore(size)
        self.users = 0


class _Windows:
    """Keys may come from a model, so idle ones are dropped whenever their number has doubled."""

    def __init__(self, calls: int, per: float) -> None:
        self._calls, self._per = calls, per
        self._windows: dict[Hashable, RateWindow] = {}
        self._sweep_at = 0

    def of(self, group: Hashable) -> RateWindow:
        if group not in self._windows:
            if len(self._windows) >= self._sweep_at:
                self._windows = {key: one for key, one in self._windows.items() if not one.idle}
                self._sweep_at = 2 * len(self._windows)
            self._windows[group] = RateWindow(self._calls, self._per)
        return self._windows[group]
