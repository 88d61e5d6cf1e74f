"""One turn over HTTP, with retries, as an `async with` block.

The reader's own task pulls events from the socket, so there is no task or queue in between.
"""

import typing
from collections import deque
from collections.abc import Callable, Iterator
from typing import Self

import trio

from uaifx.llm import IncompleteError, ModelError, ModelEvent, TurnReset

from .._adapting._prepared import Prepared
from ._in_flight import InFlight

MAX_RETRY_AFTER = 60.0
_EVENTS_PER_CHECKPOINT = 64


def retry_delay(error: ModelError, delays: Iterator[float]) -> float | None:
    """The seconds to wait before another attempt, or None if there is to be none."""
    asked = error.retry_after or 0.0
    if not error.retryable or asked > MAX_RETRY_AFTER or (delay := next(delays, None)) is None:
        return None
    return max(delay, asked)


class Attempt(typing.Protocol):
    async def receive(self) -> list[ModelEvent]:
        """The next events; none after `TurnComplete`."""
        ...

    async def abort(self) -> None:
        """From another task: make `receive` raise `ModelError`, unless the turn is complete."""
        ...

    async def aclose(self) -> None: ...


class TurnStream:
    """The events of one turn. The request is sent at the first read.

    Cancelling a read that waits for the server ends the turn: later reads raise `IncompleteError`.
    """

    __slots__ = (
        "_attempt",
        "_delays",
        "_end",
        "_entered",
        "_exchange",
        "_given",
        "_in_flight",
        "_pause",
        "_ready",
        "_restart",
        "prepared",
    )

    def __init__(
        self,
        prepared: Prepared,
        attempt: Callable[[], Attempt],
        delays: Iterator[float],
        restart: bool,
        in_flight: InFlight,
    ) -> None:
        self.prepared = prepared
        """Its `patch_trace` gains the stream patches as they take effect."""
        self._attempt = attempt
        self._delays = delays
        self._restart = restart
        self._in_flight = in_flight
        self._pause: float | None = None
        self._exchange = attempt()
        self._ready: deque[ModelEvent] = deque()
        self._given = 0
        self._entered = False
        self._end: Exception | None = None

    async def __aenter__(self) -> Self:
        self._in_flight.check()
        self._in_flight.aborts.add(self._abort)
        self._entered = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self._end = trio.ClosedResourceError("A stream can only be read inside its `async with`.")
        self._ready.clear()
        self._in_flight.aborts.discard(self._abort)
        await self._exchange.aclose()

    async def _abort(self) -> None:
        await self._exchange.abort()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ModelEvent:
        if not self._ready:
            await self._refill()
        elif not self._given % _EVENTS_PER_CHECKPOINT:
            await trio.lowlevel.checkpoint()
        self._given += 1
        return self._ready.popleft()

    async def _refill(self) -> None:
        if not self._entered:  # nothing would close the connection after a `break`
            raise RuntimeError("Write `async with client.stream(request) as events` first.")
        if self._end is not None:
            raise self._end
        try:
            self._ready.extend(await self._receive())
        except BaseException as error:
            interrupted = IncompleteError("An earlier read of this turn was cancelled.")
            self._end = error if isinstance(error, Exception) else interrupted
            raise
        if not self._ready:
            raise StopAsyncIteration

    async def _receive(self) -> list[ModelEvent]:
        while True:
            if self._pause is not None:
                with self._in_flight.scope():
                    await trio.sleep(self._pause)
                self._in_flight.check()
                self._exchange, self._pause, self._given = self._attempt(), None, 0
            try:
                return await self._exchange.receive()
            except ModelError as error:
                self._in_flight.check()
                # A new attempt starts from nothing, and would repeat what the reader has seen.
                if self._restart or not self._given:
                    self._pause = retry_delay(error, self._delays)
                if self._pause is None:
                    raise
                reset = TurnReset(error.kind, str(error))
            await self._exchange.aclose()
            if self._given:
                return [reset]
