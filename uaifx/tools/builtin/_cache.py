"""Answers a repeated call without running it."""

import hashlib
import json
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, Self, cast

import attrs
import trio

from uaifx.llm import Document, Failure, Image, Ok, ToolCall, ToolResult, decode_json, encode_json

from .._context import ToolContext
from .._middleware import Installed, Middleware, Next
from .._policy._permissions import Wallet
from .._run._batch import RunScope
from .._tool import LocalTool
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

    Calls share a result if they have the same tool, arguments and middleware inside the cache, and
    belong to the same run. Identical calls at the same time run once; if the running one is
    cancelled, denied or suspended, another takes over. Each caller gets its own copy of the value.
    Calls with handles and tools with `needs_approval` are never cached.

    Args:
        max_entries: Past this many results, the least recently used one is dropped.
        max_bytes: The same, for their total size.
        scope: Shares results between runs too: among all calls for which `scope(ctx, call)` is
            equal, whatever their services and wallets. It must name everything besides the
            arguments that a result depends on, such as the user.
        idempotent_only: If false, tools that are not declared idempotent are cached too.
    """
    check_seconds("ttl", ttl)
    check_count("max_entries", max_entries)
    check_count("max_bytes", max_bytes)
    flights = PerLoop(lambda: _Flights(_Store(ttl, max_entries, max_bytes)))

    async def handle(ctx: ToolContext[R], call: ToolCall, next: Next) -> ToolResult:
        repeatable = ctx.tool.idempotent or not idempotent_only
        if not repeatable or ctx.handles or ctx.tool.needs_approval:
            return await next(call)
        if (key := _key(this, ctx, call, scope)) is None:
            return await next(call)
        return await flights.get().answer(key, ctx.depth, call, next)

    this: Middleware[R] = Builtin("cache", handle, needs_of(scope, "cache"))
    return this


@attrs.frozen
class _Snapshot:
    """An `Ok` that nobody can change."""

    value: bytes
    attachments: tuple[Image | Document, ...]

    @classmethod
    def of(cls, result: Ok) -> Self:
        return cls(encode_json(result.value), result.attachments)

    @property
    def size(self) -> int:
        return len(self.value) + sum(len(file.data or file.url or "") for file in self.attachments)

    def restored(self) -> Ok:
        return Ok(decode_json(self.value), attachments=self.attachments)


class _Store:
    """When it is full, what was used longest ago goes first."""

    def __init__(self, ttl: float, max_entries: int, max_bytes: int) -> None:
        self._ttl, self._max_entries, self._max_bytes = ttl, max_entries, max_bytes
        self._by_use: OrderedDict[Hashable, _Snapshot] = OrderedDict()
        self._expiries: OrderedDict[Hashable, float] = OrderedDict()
        self._bytes = 0

    def get(self, key: Hashable) -> _Snapshot | None:
        self._expire()
        if (snapshot := self._by_use.get(key)) is not None:
            self._by_use.move_to_end(key)
        return snapshot

    def put(self, key: Hashable, snapshot: _Snapshot) -> None:
        self._expire()
        if key in self._by_use:
            self._drop(key)
        if snapshot.size > self._max_bytes:
            return
        self._by_use[key] = snapshot
        self._expiries[key] = trio.current_time() + self._ttl
        self._bytes += snapshot.size
        while len(self._by_use) > self._max_entries or self._bytes > self._max_bytes:
            self._drop(next(iter(self._by_use)))

    def _expire(self) -> None:
        now = trio.current_time()
        while self._expiries and next(iter(self._expiries.values())) <= now:
            self._drop(next(iter(self._expiries)))

    def _drop(self, key: Hashable) -> None:
        self._bytes -= self._by_use.pop(key).size
        del self._expiries[key]


@attrs.define(eq=False)
class _Flight:
    landed: trio.Event = attrs.Factory(trio.Event)
    outcome: _Snapshot | Failure | None = None


class _Flights:
    def __init__(self, store: _Store) -> None:
        self._store = store
        self._running: dict[Hashable, _Flight] = {}

    async def answer(self, key: Hashable, depth: int, call: ToolCall, next: Next) -> ToolResult:
        # Flights are by depth: a shallower call may be queued behind this one's own caller.
        known: _Snapshot | Failure | None
        while (known := self._store.get(key)) is None:
            if (flight := self._running.get((key, depth))) is None:
                return await self._lead(key, depth, call, next)
            if is_held(flight):
                return await next(call)
            await flight.landed.wait()
            if (known := flight.outcome) is not None:
                break
        return known.restored() if isinstance(known, _Snapshot) else known

    async def _lead(self, key: Hashable, depth: int, call: ToolCall, next: Next) -> ToolResult:
        flight = self._running[key, depth] = _Flight()
        try:
            with holding(flight):
                result = await next(call)
            if isinstance(result, Ok):
                flight.outcome = _Snapshot.of(result)
                self._store.put(key, flight.outcome)
            elif result.kind not in _OF_ONE_CALLER:
                flight.outcome = result
            return result
        finally:
            del self._running[key, depth]
            flight.landed.set()


@attrs.frozen
class _Identity:
    """Compares by identity, and keeps its object alive so that the id is not reused."""

    thing: object = attrs.field(eq=id)


def _key(
    this: Middleware[Any], ctx: ToolContext[Any], call: ToolCall, scope: KeyOf[Any] | None
) -> Hashable | None:
    try:
        arguments = hashlib.sha256(json.dumps(call.input, sort_keys=True).encode()).digest()
    except (TypeError, ValueError, RecursionError):
        return None
    tool = cast(LocalTool[Any], ctx.tool)
    stack = [*(one.middleware for one in ctx.policies(Installed)), *tool.middleware]
    skipped_by_a_hit = stack[stack.index(this) + 1 :] if this in stack else stack
    # `wrap` and `namespace` copy a tool, but keep its handler and its codec.
    code = tuple(map(_Identity, (tool.handler, tool.shapes[-1], *skipped_by_a_hit)))
    return code, call.name, arguments, _run_of(ctx) if scope is None else scope(ctx, call)


def _run_of(ctx: ToolContext[Any]) -> Hashable:
    # A tool may have made calls of its own that a revoked card no longer allows.
    cards = (card for wallet in ctx.policies(Wallet) for card in wallet.cards)
    return ctx.policies(RunScope)[-1], *((card, card.revoked) for card in cards)
