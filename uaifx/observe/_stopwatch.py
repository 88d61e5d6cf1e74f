"""Times one turn where the model's events are read, ahead of any buffer, tool or reader.

A reader that falls a whole buffer behind holds up that reading too. The server may or may not go
on meanwhile, so the model's time lies between the time spent waiting for it and the time that
passed. Within those bounds it is estimated from the model's pace before the first hold.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable
from contextlib import AbstractAsyncContextManager

import trio

from uaifx.llm import (
    ModelEvent,
    PartComplete,
    ReasoningDelta,
    TextDelta,
    ToolCallDelta,
    Turn,
    TurnReset,
)
from uaifx.llm._relay import Relay

_DELTAS = frozenset([TextDelta, ReasoningDelta, ToolCallDelta])
_SHORTEST_HOLD = 0.001  # anything less is the ordinary work of passing an event on
_NOWHERE = Relay()


class Stopwatch(Relay, ABC):
    """Passes one turn on to `outer`. A subclass is told of the events that matter."""

    _pace: float | None

    def __init__(self, outer: Relay) -> None:
        super().__init__()
        self._outer = outer
        self._now = trio.lowlevel.current_clock().current_time
        self.attempt = 0
        self.seconds = 0.0
        """Of the attempts that have ended, as is `held`."""
        self.held = 0.0
        self.attempt_seconds = 0.0
        self._begin_attempt()

    @abstractmethod
    def on_first_token(self, event: ModelEvent, seconds: float) -> ModelEvent:
        """Gives the event to pass on in its place."""

    def on_reset(self, event: TurnReset) -> None:
        pass

    async def time(self, block: AbstractAsyncContextManager[AsyncIterable[ModelEvent]]) -> Turn:
        """The turn of `block`. The watch stops however it ends."""
        try:
            return await self.ask(block)
        finally:
            self._stop()
            self._outer = _NOWHERE  # its queue may hold the very events that keep this alive

    def put(self, events: list[ModelEvent]) -> bool:
        super().put(events)
        for at, event in enumerate(events):
            if self._first is not None and type(event) in _DELTAS:
                self._later_deltas += 1
            else:
                events[at] = self._milestone(event)
        self._latest = self._waited()
        return self._outer.put(events)

    async def room(self) -> None:
        before = self._now()
        try:
            await self._outer.room()
        finally:
            if (seconds := self._now() - before) > _SHORTEST_HOLD:
                self._attempt_held += seconds
                if self._pace is None and self._first is not None and self._later_deltas:
                    self._pace = (self._latest - self._first) / self._later_deltas

    def _stop(self) -> None:
        """End the attempt now."""
        passed = self._now() - self._started
        paced = (self._first or 0.0) + (self._pace or 0.0) * self._later_deltas
        self.attempt_seconds = min(max(paced, passed - self._attempt_held), passed)
        self.seconds += self.attempt_seconds
        self.held += self._attempt_held

    def _begin_attempt(self) -> None:
        self.attempt += 1
        self._started = self._now()
        self._first: float | None = None
        self._later_deltas = 0
        self._latest = self._attempt_held = 0.0
        self._pace = None

    def _waited(self) -> float:
        return self._now() - self._started - self._attempt_held

    def _milestone(self, event: ModelEvent) -> ModelEvent:
        if isinstance(event, TurnReset):
            self._stop()
            self._begin_attempt()
            self.on_reset(event)
        elif self._first is None and _is_output(event):
            self._first = self._waited()
            return self.on_first_token(event, self._first)
        return event


def _is_output(event: ModelEvent) -> bool:
    if isinstance(event, TextDelta | ReasoningDelta):
        return bool(event.text)
    return isinstance(event, ToolCallDelta | PartComplete)
