"""One turn of a client: each attempt waits until it may go, and is counted."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Self, final

import trio

from uaifx.llm import ModelEvent, Request, Turn
from uaifx.llm._metering import Attempt, begin_attempt
from uaifx.llm._relay import Relay, RelayedTurn

from .._adapting._prepared import Prepared
from .._retrying import Retrier
from ._in_flight import InFlight

SendOnce = Callable[[Relay, Attempt | None], Awaitable[Turn]]


@final
class TurnStream(RelayedTurn):
    """The events of one turn, from `client.stream(request)`. The first read sends the request."""

    __slots__ = ("_events", "prepared")

    def __init__(self, prepared: Prepared, answer: Callable[[Relay], Awaitable[Turn]]) -> None:
        super().__init__(answer)
        self.prepared = prepared
        """What is sent. Its `patch_trace` gains the patches of the reply as they take effect."""
        self._events: AsyncIterator[ModelEvent] | None = None

    async def __aenter__(self) -> Self:
        self._events = await super().__aenter__()
        return self

    def __aiter__(self) -> AsyncIterator[ModelEvent]:
        if self._events is None:  # nothing would close the connection after a `break`
            raise RuntimeError("Write `async with client.stream(request) as events` first.")
        return self._events

    async def __anext__(self) -> ModelEvent:
        return await anext(aiter(self))


class TurnSender:
    """What the turns of one client share."""

    def __init__(
        self, retrier: Retrier, restart: bool, slots: trio.Semaphore | None, in_flight: InFlight
    ) -> None:
        self.retrier = retrier
        self.restart = restart
        self.slots = slots
        self.in_flight = in_flight

    async def answer(self, request: Request, send: SendOnce, relay: Relay) -> Turn:
        attempt = functools.partial(self._attempt, request, send, relay)
        with self.in_flight.scope():
            return await self.retrier.turn(request, attempt, relay, self.restart)

    async def _attempt(self, request: Request, send: SendOnce, relay: Relay) -> Turn:
        while True:
            meter, has_slot, sent = await begin_attempt(request), False, False
            try:
                if self.slots is not None:
                    await self.slots.acquire()
                    has_slot = True
                # Those two waits can be long, and the server may have told us to stop meanwhile.
                if sent := not self.retrier.brakes.hold_back(request):
                    return await send(relay, meter)
            except Exception as error:
                if meter is not None:
                    meter.end(error, sent=sent)
                raise
            finally:
                if meter is not None:
                    meter.end(sent=sent)
                if has_slot and self.slots is not None:
                    self.slots.release()
            await self.retrier.brakes.wait_for_turn(request)
