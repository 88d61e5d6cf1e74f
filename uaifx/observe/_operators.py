"""Operators that add metric events to a turn or a run.

They wrap the environment's model, which also serves tools and sub-agents. So each timing is tied
to the event that it is about, and is reported only if that very event reaches the reader.
"""

import copy
import weakref
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import trio

from uaifx.effect import Env, Events, Stream, service
from uaifx.llm import (
    BaseLanguageModel,
    LanguageModel,
    ModelEvent,
    Request,
    Turn,
    TurnComplete,
    Usage,
)
from uaifx.llm._metering import metered_stream
from uaifx.llm._relay import Relay, RelayedTurn
from uaifx.llm._turn import bill_of
from uaifx.llm._usage import Tally
from uaifx.tools import ToolProgress

from ._events import Throughput, TimeToCompletion, TimeToFirstToken, TokenTotals, TurnMetric
from ._stopwatch import Stopwatch

A = TypeVar("A")
R = TypeVar("R")
S = TypeVar("S")


def time_to_first_token(stream: Stream[A, R, S]) -> Stream[A | TimeToFirstToken, R, S]:
    """Add a `TimeToFirstToken` before each turn's first output, and again after a reset."""
    return _measured(stream, TimeToFirstToken)


def throughput(stream: Stream[A, R, S]) -> Stream[A | Throughput, R, S]:
    """Add a `Throughput` before each `TurnComplete` whose output tokens are known."""
    return _measured(stream, Throughput)


def token_totals(stream: Stream[A, R, S]) -> Stream[A | TokenTotals, R, S]:
    """Add a `TokenTotals` before each `TurnComplete`."""
    return _measured(stream, TokenTotals)


def time_to_completion(stream: Stream[A, R, S]) -> Stream[A | TimeToCompletion, R, S]:
    """Add a `TimeToCompletion` before each `TurnComplete`."""
    return _measured(stream, TimeToCompletion)


def all_metrics(stream: Stream[A, R, S]) -> Stream[A | TurnMetric, R, S]:
    """All four operators at the cost of one. As with each, a cancelled read loses nothing."""
    return _measured(stream, TimeToFirstToken, Throughput, TokenTotals, TimeToCompletion)


def _measured(stream: Stream[Any, R, S], *wanted: type) -> Stream[Any, R, S]:
    @asynccontextmanager
    async def open_measured(env: Env[Any]) -> AsyncIterator[Events[Any, S]]:
        marks = _Marks()
        if LanguageModel in env:
            env = env.bind(LanguageModel).to(_TimedModel(service(env, LanguageModel), marks))
        async with stream.open(env) as source:
            events = _Measured(source, marks, wanted)
            try:
                yield events
            finally:
                events.due.clear()

    return Stream(stream.requires, open_measured)


class _Marks(dict[int, tuple["weakref.ref[Any]", "_Timing"]]):
    """Timings by the identity of an event or a turn, for as long as that lives."""

    def put(self, value: A, timing: "_Timing") -> A:
        if id(value) in self:  # a stand-in model may give one object to several turns
            value = copy.copy(value)
        key = id(value)
        self[key] = (weakref.ref(value, lambda _: self.pop(key, None)), timing)
        return value


class _Timing(Stopwatch):
    def __init__(self, outer: Relay, model: str, marks: _Marks) -> None:
        super().__init__(outer)
        self.model = model
        self.number: int | None = None
        self.first_tokens: deque[tuple[float, int]] = deque()
        self._marks = marks

    def on_first_token(self, event: ModelEvent, seconds: float) -> ModelEvent:
        self.first_tokens.append((seconds, self.attempt))
        return self._marks.put(event, self)


class _TimedModel(BaseLanguageModel):
    meters_attempts = True

    def __init__(self, inner: LanguageModel, marks: _Marks) -> None:
        self._inner = inner
        self._marks = marks

    def stream(self, request: Request, /) -> RelayedTurn:
        async def answer(relay: Relay) -> Turn:
            timing = _Timing(relay, str(request.model), self._marks)
            return self._marks.put(await timing.time(metered_stream(self._inner, request)), timing)

        return RelayedTurn(answer)


class _Measured(Events[Any, S]):
    def __init__(self, source: Events[Any, S], marks: _Marks, wanted: tuple[type, ...]) -> None:
        self._source = source
        self._marks = marks
        self._wanted = wanted
        self._turns = 0
        self._total = self._delegated = Usage()
        self._tally = Tally()
        self.due: deque[object] = deque()

    @property
    def state(self) -> S:
        return self._source.state

    async def __anext__(self) -> Any:
        if self.due:
            await trio.lowlevel.checkpoint_if_cancelled()
            return self.due.popleft()
        event = await self._source.__anext__()
        if type(event) is TurnComplete:
            self._complete(event)
        elif id(event) in self._marks:
            self._first_token(self._marks.pop(id(event))[1])
        else:
            if type(event) is ToolProgress and isinstance(inner := innermost(event), TurnComplete):
                self._delegated += inner.turn.usage
                self._tally.add(bill_of(inner.turn))
            return event
        self.due.append(event)
        return self.due.popleft()

    def _number(self, timing: _Timing) -> int:
        if timing.number is None:
            timing.number = self._turns = self._turns + 1
        return timing.number

    def _add(self, kind: type, timing: _Timing, *values: object) -> None:
        turn = self._number(timing)
        if kind in self._wanted:
            self.due.append(kind(*values, turn=turn, model=timing.model))

    def _first_token(self, timing: _Timing) -> None:
        if timing.first_tokens:
            self._add(TimeToFirstToken, timing, *timing.first_tokens.popleft())

    def _complete(self, event: TurnComplete) -> None:
        if (mark := self._marks.pop(id(event.turn), None)) is None:
            return
        timing, usage = mark[1], event.turn.usage
        while timing.first_tokens:  # an earlier operator dropped or replaced their events
            self._first_token(timing)
        timing.model = event.turn.model or timing.model
        if (tokens := usage.output_tokens) is not None and (seconds := timing.attempt_seconds):
            self._add(Throughput, timing, tokens / seconds, tokens, seconds)
        self._total += usage
        if TokenTotals in self._wanted:  # pricing is slow
            self._tally.add(bill_of(event.turn))
            costs = event.turn.cost, self._tally.cost
            self._add(TokenTotals, timing, usage, self._total, self._delegated, *costs)
        self._add(TimeToCompletion, timing, timing.seconds, timing.held)


def innermost(event: object) -> object:
    while isinstance(event, ToolProgress):
        event = event.event
    return event
