"""Runs a turn in the task that wants it, however many wrappers it passes.

Seen from outside, every `LanguageModel` gives a block to iterate. Behind such a block are a task
and a queue, and a stack of wrappers would pay for one of each, on every token. So our own models
give a `RelayedTurn`: a block that is also a plain async function, which writes its events to a
`Relay` and returns the turn. A wrapper hands the same relay on, and costs nothing for each event.
Only the outermost block, if anybody enters one, starts a task.
"""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

from uaifx.effect import Emit, open_producer
from uaifx.effect._nursery import require_trio

from ._errors import IncompleteError, ModelError
from ._events import ModelEvent, TurnComplete, TurnReset
from ._turn import Turn


class Relay:
    """Takes the events of a turn, all but `TurnComplete`, to `emit`; without one, it drops them."""

    __slots__ = ("_emit", "has_output", "watchers")

    def __init__(
        self, emit: Emit[ModelEvent] | None = None, *watchers: Callable[[ModelEvent], object]
    ) -> None:
        self._emit = emit
        self.watchers = list(watchers)
        """Each is called with every event, before the reader can see it."""
        self.has_output = False
        """Whether the reader has been given something that no reset has taken back."""

    async def ask(self, block: AbstractAsyncContextManager[AsyncIterable[ModelEvent]]) -> Turn:
        """The turn of `block`, which is what `model.stream(request)` gave, once it is closed."""
        if isinstance(block, RelayedTurn):
            require_trio()
            return await block.answer(self)
        async with block as events:
            async for event in events:
                if isinstance(event, TurnComplete):
                    return event.turn
                await self.room()
                self.put([event])
        raise IncompleteError("The model's events ended before its turn did.")

    def put(self, events: list[ModelEvent]) -> bool:
        """Pass on at least one event. True means that the reader is behind: await `room` next."""
        self.has_output = type(events[-1]) is not TurnReset
        behind = self._emit is not None and self._emit._run_ahead(events)
        for watch in self.watchers:
            for event in events:
                watch(event)
        return behind

    async def room(self) -> None:
        if self._emit is not None:
            await self._emit._room()

    def start_over(self, error: ModelError) -> None:
        """Take back what the reader has been given of an attempt that failed."""
        if self.has_output:
            self.put([TurnReset(error.kind, str(error))])


class RelayedTurn:
    """The events of one turn, for `async with`. Work begins at the first read.

    Leaving the block in any way stops the model. A cancelled read loses nothing.
    """

    __slots__ = ("_block", "answer")

    def __init__(self, answer: Callable[[Relay], Awaitable[Turn]]) -> None:
        self.answer = answer

    async def __aenter__(self) -> AsyncIterator[ModelEvent]:
        self._block = open_producer(self._produce, None)
        return await self._block.__aenter__()

    async def __aexit__(self, *raised: Any) -> None:
        await self._block.__aexit__(*raised)

    async def _produce(self, emit: Emit[ModelEvent]) -> None:
        emit._runs_ahead = True  # so a failure that the reader did not wait for is not raised
        await emit.buffered(TurnComplete(await self.answer(Relay(emit))))
