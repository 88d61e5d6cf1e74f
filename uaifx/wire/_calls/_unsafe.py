"""An adapter whose streaming is the user's own code."""

import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack
from typing import Any, Self

import trio

from uaifx.effect import open_plain_nursery
from uaifx.llm import (
    IncompleteError,
    MalformedResponseError,
    ModelError,
    ModelEvent,
    ModelTimeoutError,
    TurnComplete,
    TurnReset,
)

from .._adapting._adapter import UnsafeAdapter
from .._adapting._prepared import Prepared
from .._http import Timeouts
from ._exchange import label_error
from ._in_flight import InFlight
from ._turn_stream import TurnStream

_CAPACITY = 64


class UnsafeTurnStream(TurnStream):
    """The user's function runs in a task of this block, so it may hold nurseries and timeouts."""

    __slots__ = ("_nursery", "_stack")

    def __init__(
        self,
        adapter: UnsafeAdapter,
        prepared: Prepared,
        timeouts: Timeouts,
        delays: Iterator[float],
        restart: bool,
        in_flight: InFlight,
    ) -> None:
        def attempt() -> _Call:
            return _Call(adapter, prepared, timeouts, lambda run: self._nursery.start_soon(run))

        super().__init__(prepared, attempt, delays, restart, in_flight)

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        self._stack = AsyncExitStack()
        self._nursery: trio.Nursery = await self._stack.enter_async_context(open_plain_nursery())
        return self

    async def __aexit__(self, *raised: Any) -> None:
        await super().__aexit__(*raised)
        await self._stack.__aexit__(*raised)


class _Call:
    """One attempt: one call of the user's function."""

    def __init__(
        self,
        adapter: UnsafeAdapter,
        prepared: Prepared,
        timeouts: Timeouts,
        spawn: Callable[[Callable[[], Awaitable[None]]], None],
    ) -> None:
        self._adapter = adapter
        self._prepared = prepared
        self._stall = timeouts.stall
        self._spawn = spawn
        self._started = False
        self._scope = trio.CancelScope()
        self._sender, self._receiver = trio.open_memory_channel[ModelEvent](_CAPACITY)
        self._last: TurnComplete | None = None
        self._error: Exception | None = None

    async def receive(self) -> list[ModelEvent]:
        if not self._started:
            self._started = True
            self._spawn(self._run)
        with trio.move_on_after(self._stall):
            async for event in self._receiver:
                return [event]
            if self._error is not None:
                raise self._error
            return []
        raise self._cleaned(ModelTimeoutError(f"The model sent nothing for {self._stall:g} s."))

    async def abort(self) -> None:
        self._scope.cancel()

    async def aclose(self) -> None:
        self._scope.cancel()

    async def _run(self) -> None:
        request = self._prepared.request
        self._error = IncompleteError("The turn was cancelled before its end.")
        with self._sender, self._scope:
            try:
                await self._adapter.auth.authorize(self._prepared._http, request.model)
                await self._adapter.stream(request, self._send)
                if self._last is None:
                    raise IncompleteError("The reply ended before the model had finished.")
            except Exception as error:
                self._error = self._cleaned(error)
            else:
                await self._sender.send(self._last)
                self._error = None

    async def _send(self, event: ModelEvent) -> None:
        if not isinstance(event, ModelEvent) or isinstance(event, TurnReset):
            raise TypeError(f"An adapter cannot send a {type(event).__name__}.")
        if self._last is not None:
            raise MalformedResponseError("The adapter sent an event after TurnComplete.")
        if isinstance(event, TurnComplete):
            self._last = event  # held until the function returns, since it may yet fail
            await trio.lowlevel.checkpoint()
        else:
            await self._sender.send(event)

    def _cleaned(self, error: Exception) -> Exception:
        """`error`, unless it or a cause of it would show the key. Other libraries quote keys."""
        hide, model = self._prepared._hide, self._prepared.request.model
        if isinstance(error, ModelError):
            label_error(error, model, hide)
        shown = "".join([repr(error), *traceback.format_exception(error)])
        if hide(shown) == shown:
            return error
        if not isinstance(error, ModelError):
            return label_error(ModelError(f"{type(error).__name__}: {error}"), model, hide)
        error.__cause__ = error.__context__ = None
        error.__notes__ = [hide(note) for note in getattr(error, "__notes__", ())]
        return error
