"""Folds a model's events into a turn."""

from collections.abc import Iterable
from typing import Literal, TypeAlias, final

from ._errors import IncompleteError
from ._events import (
    ModelEvent,
    PartComplete,
    ReasoningDelta,
    TextDelta,
    ToolCallDelta,
    TurnComplete,
    TurnReset,
)
from ._messages import Message
from ._parts import Part, Reasoning, Text, ToolResult
from ._request import Request
from ._turn import Turn

Change: TypeAlias = Literal["started", "extended", "completed", "finished", "reset", "ignored"]


@final
class Conversation:
    """The turn so far. Feed it events with `mutate`, or make one with `fold`."""

    __slots__ = ("_complete", "_growing", "_turn")

    def __init__(self) -> None:
        self._growing: dict[tuple[int, type], list[str]] = {}
        self._complete: dict[int, Part] = {}
        self._turn: Turn | None = None

    @classmethod
    def empty(cls) -> "Conversation":
        return cls()

    @classmethod
    def fold(cls, events: Iterable[object]) -> "Conversation":
        conversation = cls()
        for event in events:
            conversation.mutate(event)
        return conversation

    def mutate(self, event: ModelEvent | object) -> Change:
        """Take in one event and say what it meant: a part was `started`, `extended` or
        `completed`, or the turn `finished` or was `reset`. Others, such as a tool's, are `ignored`.

        A model event after the end of a turn begins the next one.
        """
        if not isinstance(event, ModelEvent):
            return "ignored"
        if self._turn is not None or type(event) is TurnReset:
            self._growing, self._complete, self._turn = {}, {}, None
        match event:
            case (
                TextDelta(text, index)
                | ReasoningDelta(text, index)
                | ToolCallDelta(arguments=text, index=index)
            ):
                pieces = self._growing.setdefault((index, type(event)), [])
                pieces.append(text)
                return "started" if len(pieces) == 1 else "extended"
            case PartComplete(part, index):
                self._complete[index] = part
                return "completed"
            case TurnComplete(turn):
                self._turn = turn
                return "finished"
            case TurnReset():
                return "reset"

    @property
    def message(self) -> Message:
        """What has arrived, for display. A tool call appears once its arguments are whole."""
        if self._turn is not None:
            return self._turn.message
        parts: list[tuple[int, Part]] = list(self._complete.items())
        for (index, kind), pieces in self._growing.items():
            if index not in self._complete and kind is not ToolCallDelta:
                parts.append((index, (Text if kind is TextDelta else Reasoning)("".join(pieces))))
        return Message("assistant", [part for _, part in sorted(parts, key=lambda item: item[0])])

    @property
    def turn(self) -> Turn:
        """The finished turn. Raises `IncompleteError` until `TurnComplete` has arrived."""
        if self._turn is None:
            raise IncompleteError("The model's events ended before its turn did.")
        return self._turn

    def continue_request(self, request: Request, results: Iterable[ToolResult] = ()) -> Request:
        """`request` followed by this turn and the results of its calls, one for each."""
        turn, answers = self.turn, tuple(results)
        if sorted(call.id for call in turn.tool_calls) != sorted(r.call_id for r in answers):
            raise ValueError("Give exactly one result for each tool call of the turn.")
        messages = [*request.messages, turn.message]
        if answers:
            messages.append(Message("tool", answers))
        return request.evolve(messages=messages)
