"""What a run has done so far. It is true at every moment, so a run may end at any one."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import attrs

from uaifx.llm import Message, ToolCall, ToolResult, Turn, Usage

Outcome: TypeAlias = Literal[
    "finished",
    "truncated",
    "filtered",
    "step_limit",
    "signalled",
    "suspended",
    "failed",
    "cancelled",
]


@attrs.frozen
class Signal:
    """A call of a signal tool. `value` is its decoded arguments."""

    name: str
    value: Any


@attrs.define
class Round:
    """The results of one turn's calls: those that the loop gave, and the toolkit's for the rest."""

    calls: Sequence[ToolCall]
    given: dict[int, ToolResult]
    from_toolkit: Sequence[ToolResult]

    def message(self) -> Message:
        rest = iter(self.from_toolkit)
        return Message("tool", [self.given.get(at) or next(rest) for at in range(len(self.calls))])


@attrs.define(eq=False, repr=False)
class AgentState:
    """Read it during a run or after it, however it ended."""

    _messages: list[Message]
    _round: Round | None = attrs.field(default=None, init=False)
    usage: Usage = attrs.Factory(Usage)
    """Of all finished turns, those of sub-agents included."""
    steps: int = 0
    turn: Turn | None = None
    """The last finished turn."""
    signals: tuple[Signal, ...] = ()
    outcome: Outcome | None = None
    """None while the run goes on."""
    error: Exception | None = None

    def __repr__(self) -> str:
        return f"AgentState(outcome={self.outcome!r}, steps={self.steps}, usage={self.usage})"

    @property
    def history(self) -> tuple[Message, ...]:
        """The request's messages and the run's. Any provider accepts it as it is."""
        if self._round is None:
            return tuple(self._messages)
        return (*self._messages, self._round.message())

    @property
    def text(self) -> str:
        """The text of the last finished turn: the answer, if the outcome is `finished`."""
        return self.turn.text if self.turn else ""

    def _record_turn(self, turn: Turn, round: Round | None) -> None:
        if self._round is not None:
            self._messages.append(self._round.message())
        self._messages.append(turn.message)
        self._round = round
        self.turn = turn
        self.steps += 1
        self.usage += turn.usage
