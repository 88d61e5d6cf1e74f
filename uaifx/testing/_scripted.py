"""A model that says what a test tells it to."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self, TypeAlias

import attrs
import trio

from uaifx.llm import (
    BaseLanguageModel,
    Message,
    Model,
    ModelEvent,
    PartComplete,
    Reasoning,
    ReasoningDelta,
    Request,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    Turn,
    TurnComplete,
    Usage,
    assistant,
    encode_json,
)

Reply: TypeAlias = (
    str | ToolCall | Sequence[str | ToolCall | Exception] | Message | Turn | Exception
)
"""What the model says in one turn. An exception is raised, after whatever stands before it."""

ScriptLine: TypeAlias = Reply | Callable[[Request], Reply]


class Script:
    """Replies in order. A function at the end answers all later requests."""

    def __init__(self, lines: Iterable[ScriptLine]) -> None:
        self._lines = deque(lines)
        self._asked = 0

    def __bool__(self) -> bool:
        return bool(self._lines)

    def answer(self, request: Request) -> tuple[Turn, Exception | None]:
        """The next turn, and the error that cuts it short, if one does."""
        self._asked += 1
        if not self._lines:
            raise AssertionError(f"The script has no reply for request {self._asked}.")
        line = self._lines[0]
        if len(self._lines) > 1 or not callable(line):
            self._lines.popleft()
        reply, error = line(request) if callable(line) else line, None
        if not isinstance(reply, Turn | Message):
            items = [reply] if isinstance(reply, str | ToolCall | Exception) else reply
            if isinstance(items, bytes) or not isinstance(items, Sequence):
                raise TypeError(
                    f"Reply {self._asked} is of type {type(reply).__name__}. Give a string (JSON "
                    "too), a ToolCall, an exception, a list of these, a Message or a Turn."
                )
            error = next((item for item in items if isinstance(item, Exception)), None)
            reply = assistant(*_until_error(items))
        if isinstance(reply, Message):
            reply = Turn(reply, "tool_calls" if reply.tool_calls else "stop", Usage(1, 1))
        if reply.model is None:
            reply = attrs.evolve(reply, model=str(request.model), price=request.model.price)
        return reply, error


def _until_error(items: Iterable[str | ToolCall | Exception]) -> Iterator[str | ToolCall]:
    for item in items:
        if isinstance(item, Exception):
            return
        yield item


class ScriptedModel(BaseLanguageModel):
    """A `LanguageModel` that streams `replies`, one for each request.

    A reply may be a function of the request. If the last one is, it answers all later requests.
    """

    model = Model("scripted", "scripted", "scripted", "http://scripted.invalid")
    """For `Request(scripted.model, ...)`. Any other model is answered just the same."""

    def __init__(self, *replies: ScriptLine) -> None:
        self._script = Script(replies)
        self.requests: list[Request] = []

    def stream(self, request: Request) -> "_Playback":
        self.requests.append(request)
        return _Playback(_events(*self._script.answer(request)))


class _Playback:
    def __init__(self, events: Iterator[ModelEvent]) -> None:
        self._events = events

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ModelEvent:
        await trio.lowlevel.checkpoint()
        if (event := next(self._events, None)) is None:
            raise StopAsyncIteration
        return event


def _events(turn: Turn, error: Exception | None) -> Iterator[ModelEvent]:
    yield from deltas(turn)
    if error is not None:
        raise error
    for index, part in enumerate(turn.message.parts):
        yield PartComplete(part, index)
    yield TurnComplete(turn)


def deltas(turn: Turn) -> Iterator[ModelEvent]:
    """Text comes a word at a time."""
    for index, part in enumerate(turn.message.parts):
        yield from _deltas(part, index)


def _deltas(part: object, index: int) -> Iterable[ModelEvent]:
    match part:
        case Text(text) | Reasoning(text):
            delta = TextDelta if isinstance(part, Text) else ReasoningDelta
            return [delta(word, index) for word in re.findall(r"\S+\s*|\s+", text)]
        case ToolCall(id, name, input):
            arguments = input if isinstance(input, str) else encode_json(input).decode()
            return [ToolCallDelta(id, name, arguments, index)]
    return []
