"""One turn over HTTP, with retries, as an `async with` block.

The reader's own task pulls events from the socket, so there is no task or queue in between.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Self

import trio

from uaifx.llm import IncompleteError, ModelError, ModelEvent

from ._exchange import Exchange
from ._prepared import Prepared

MAX_RETRY_AFTER = 60.0
_EVENTS_PER_CHECKPOINT = 64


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
        "_ready",
        "prepared",
    )

    def __init__(
        self, prepared: Prepared, attempt: Callable[[], Exchange], delays: Iterator[float]
    ) -> None:
        self.prepared = prepared
        """Its `patch_trace` gains the stream patches as they take effect."""
        self._attempt = attempt
        self._delays = delays
        self._exchange = attempt()
        self._ready: deque[ModelEvent] = deque()
        self._given = 0
        self._entered = False
        self._end: Exception | None = None

    async def __aenter__(self) -> Self:
        self._entered = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self._end = trio.ClosedResourceError("A stream can only be read inside its `async with`.")
        self._ready.clear()
        await self._exchange.aclose()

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
            try:
                return await self._exchange.receive()
            except ModelError as error:
                # A new attempt starts from nothing, and would repeat what the reader has seen.
                if self._given or not error.retryable:
                    raise
                asked, delay = error.retry_after or 0.0, next(self._delays, None)
                if delay is None or asked > MAX_RETRY_AFTER:
                    raise
            await self._exchange.aclose()
            await trio.sleep(max(delay, asked))
            self._exchange = self._attempt()
