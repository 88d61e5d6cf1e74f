"""Answers a repeated call without running it."""

import hashlib
import json
from collections.abc import Hashable
from typing import Any

import attrs
import trio

from uaifx.llm import Failure, Ok, ToolCall, ToolResult

from .._context import ToolContext
from .._middleware import Installed, Middleware, Next
from .._permissions import Wallet
from .._questions import RequireApproval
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
from ._store import Snapshot, Store

_OF_ONE_CALLER = ("pending", "denied", "interrupted", "cancelled")


def cache(
    ttl: float,
    *,
    max_entries: int = 1024,
    max_bytes: int = 32 * 2**20,
    scope: KeyOf[R] | None = None,
    idempotent_only: bool = True,
) -> Middleware[R]:
    """Keep the `Ok` results of `idempotent` tools for `ttl` seconds.

    A result is served only under the wallets that it was obtained under, and one that may depend
    on services is not kept. With `scope`, calls for which `scope(ctx, call)` is equal share their
    results instead, whatever their services and wallets.

    Identical calls at the same time run once. If the running one is cancelled, another takes over.
    """
    check_seconds("ttl", ttl)
    check_count("max_entries", max_entries)
    check_count("max_bytes", max_bytes)
    flights = PerLoop(lambda: _Flights(Store(ttl, max_entries, max_bytes)))

    async def handle(ctx: ToolContext[R], call: ToolCall, next: Next) -> ToolResult:
        repeatable = ctx.tool.idempotent or not idempotent_only
        if not repeatable or ctx.handles or ctx.tool.needs_approval:
            return await next(call)
        if (key := _key(ctx, call, _inside(layer, ctx), scope)) is None:
            return await next(call)
        return await flights.get().answer(key, ctx.depth, call, next)

    layer: Middleware[R] = Builtin("cache", handle, needs_of(scope, "cache"))
    return layer


@attrs.define(eq=False)
class _Flight:
    landed: trio.Event = attrs.Factory(trio.Event)
    outcome: Snapshot | Failure | None = None


class _Flights:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._running: dict[Hashable, _Flight] = {}

    async def answer(self, key: Hashable, depth: int, call: ToolCall, next: Next) -> ToolResult:
        # Flights are by depth: a shallower call may be queued behind this one's own caller.
        known: Snapshot | Failure | None
        while (known := self._store.get(key)) is None:
            if (flight := self._running.get((key, depth))) is None:
                return await self._lead(key, depth, call, next)
            if is_held(flight):
                return await next(call)
            await flight.landed.wait()
            if (known := flight.outcome) is not None:
                break
        return known.restored() if isinstance(known, Snapshot) else known

    async def _lead(self, key: Hashable, depth: int, call: ToolCall, next: Next) -> ToolResult:
        flight = self._running[key, depth] = _Flight()
        try:
            with holding(flight):
                result = await next(call)
            if isinstance(result, Ok):
                flight.outcome = Snapshot.of(result)
                self._store.put(key, flight.outcome)
            elif result.kind not in _OF_ONE_CALLER:
                flight.outcome = result
            return result
        finally:
            del self._running[key, depth]
            flight.landed.set()


@attrs.frozen
class _Same:
    """Compares by identity, and keeps its object alive so that the id is not reused."""

    thing: object = attrs.field(eq=id)


def _inside(layer: Middleware[Any], ctx: ToolContext[Any]) -> list[Middleware[Any]]:
    """The middleware that a hit skips."""
    stack = [*(one.middleware for one in ctx.policies(Installed)), *ctx.tool.middleware]
    return stack[stack.index(layer) + 1 :] if layer in stack else stack


def _key(
    ctx: ToolContext[Any], call: ToolCall, inside: list[Middleware[Any]], scope: KeyOf[Any] | None
) -> Hashable | None:
    audience = _environment(ctx, inside) if scope is None else (scope(ctx, call),)
    if audience is None:
        return None
    try:
        arguments = hashlib.sha256(json.dumps(call.input, sort_keys=True).encode()).digest()
    except (TypeError, ValueError, RecursionError):
        return None
    # `wrap` and `namespace` copy a tool, but keep its handler and its codec.
    code = tuple(map(_Same, (ctx.tool.handler, ctx.tool.shapes[-1], *inside)))
    return code, call.name, arguments, audience


def _environment(ctx: ToolContext[Any], inside: list[Middleware[Any]]) -> Hashable | None:
    # Middleware cannot see the tool's services, nor those of a tool that the call is renamed to.
    if ctx.tool.services or any(one.requires or not isinstance(one, Builtin) for one in inside):
        return None
    wallets = ctx.policies(Wallet)
    revoked = tuple(card.revoked for wallet in wallets for card in wallet.cards)
    around_nested_calls = ctx.policies(Installed) if ctx.tool.takes_context else ()
    rules = (*wallets, *ctx.policies(RequireApproval), *around_nested_calls)
    return tuple(map(_Same, rules)), revoked
