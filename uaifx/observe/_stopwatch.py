"""Times one turn where the model's events are read, ahead of any buffer, tool or reader.

A reader that falls a whole buffer behind holds up that reading too. The server may or may not go
on meanwhile, so the model's time lies between the time spent waiting for it and the time that
passed. Within those bounds it is estimated from the model's pace before the first hold.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, AsyncIterator
from typing import Self

import trio

from uaifx.llm import (
    ModelEvent,
    PartComplete,
    ReasoningDelta,
    TextDelta,
    ToolCallDelta,
    TurnComplete,
    TurnReset,
)

_DELTAS = frozenset([TextDelta, ReasoningDelta, ToolCallDelta])
_SHORTEST_HOLD = 0.001  # anything less is the ordinary work of passing an event on


class _Closed(AsyncIterator[ModelEvent]):
    async def __anext__(self) -> ModelEvent:
        raise trio.ClosedResourceError("Read a stream inside its `async with`.")


_CLOSED = _Closed()


class Stopwatch(ABC):
    """The events of one turn. A subclass is told of the few that matter, and may replace them."""

    def __init__(self) -> None:
        self._now = trio.lowlevel.current_clock().current_time
        self._source: AsyncIterator[ModelEvent] = _CLOSED
        self._last = self._now()
        self.attempt = 0
        self.seconds = 0.0
        """Of the attempts that have ended, as is `held`."""
        self.held = 0.0
        self.attempt_seconds = 0.0
        self._begin_attempt()

    @abstractmethod
    def on_first_token(self, event: ModelEvent, seconds: float) -> ModelEvent: ...

    @abstractmethod
    def on_complete(self, event: TurnComplete) -> ModelEvent: ...

    def on_reset(self, event: TurnReset) -> None:  # noqa: B027  # optional
        pass

    def on_failure(self, error: Exception) -> None:  # noqa: B027  # optional
        """A read raised `error`, which may be the end of the events."""

    def watch(self, events: AsyncIterable[ModelEvent]) -> Self:
        self._source = aiter(events)
        self._last = self._now()
        return self

    def release(self) -> None:
        """Let go of the model's stream, which may hold the very events that keep this alive."""
        self._source = _CLOSED

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ModelEvent:
        if (away := self._now() - self._last) > _SHORTEST_HOLD:
            self._hold(away)
        try:
            event = await self._source.__anext__()
        except Exception as error:
            self.on_failure(error)
            raise
        finally:
            self._last = self._now()
        if self._first is not None and type(event) in _DELTAS:
            self._later_deltas += 1
            return event
        return self._milestone(event)

    def stop(self) -> None:
        """End the attempt now."""
        passed = self._now() - self._started
        paced = (self._first or 0.0) + (self._pace or 0.0) * self._later_deltas
        self.attempt_seconds = min(max(paced, passed - self._attempt_held), passed)
        self.seconds += self.attempt_seconds
        self.held += self._attempt_held

    def _begin_attempt(self) -> None:
        self.attempt += 1
        self._started = self._last
        self._first: float | None = None
        self._later_deltas = 0
        self._attempt_held = 0.0
        self._pace: float | None = None

    def _waited(self) -> float:
        return self._last - self._started - self._attempt_held

    def _hold(self, seconds: float) -> None:
        if self._pace is None and self._first is not None and self._later_deltas:
            self._pace = (self._waited() - self._first) / self._later_deltas
        self._attempt_held += seconds

    def _milestone(self, event: ModelEvent) -> ModelEvent:
        if isinstance(event, TurnComplete):
            self.stop()
            return self.on_complete(event)
        if isinstance(event, TurnReset):
            self.stop()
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
