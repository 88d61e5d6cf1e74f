"""What a run has done so far. It is true at every moment, so a run may end at any one."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import attrs

from uaifx.llm import Message, ToolResult, Turn, Usage
from uaifx.llm._turn import bill_of
from uaifx.llm._usage import Tally

Outcome: TypeAlias = Literal[
    "finished",
    "truncated",
    "filtered",
    "step_limit",
    "over_budget",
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


@attrs.define(eq=False, repr=False)
class AgentState:
    """Read it during a run or after it, however it ended."""

    _messages: list[Message]
    _results: Sequence[ToolResult] = attrs.field(default=(), init=False)
    """Those of the last turn's calls, which change while the calls run."""
    _tally: Tally = attrs.field(factory=Tally, init=False)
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
        if not self._results:
            return tuple(self._messages)
        return (*self._messages, Message("tool", self._results))

    @property
    def usage(self) -> Usage:
        """The tokens of all finished turns, those of sub-agents included."""
        return self._tally.usage

    @property
    def cost(self) -> float | None:
        """What those turns cost in US dollars, or None if that is unknown for any of them."""
        return self._tally.cost

    @property
    def text(self) -> str:
        """The text of the last finished turn: the answer, if the outcome is `finished`."""
        return self.turn.text if self.turn else ""

    def _record(self, message: Message) -> None:
        if self._results:
            self._messages.append(Message("tool", self._results))
        self._messages.append(message)
        self._results = ()

    def _record_turn(self, turn: Turn, results: Sequence[ToolResult]) -> None:
        self._record(turn.message)
        self._results = results
        self.turn = turn
        self.steps += 1
        self._tally.add(bill_of(turn))

    def _follow(self, results: Sequence[ToolResult], *, replacing_last: bool) -> None:
        if replacing_last:
            self._messages.pop()
        self._results = results
