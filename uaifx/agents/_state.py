"""What a run has done so far. It is true at every moment, so a run may end at any one."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, Literal, TypeAlias, final

import attrs
from typing_extensions import TypeVar

from uaifx._frozen import frozen
from uaifx.llm import Json, Message, ToolResult, Turn, Usage
from uaifx.llm._turn import bill_of
from uaifx.llm._usage import Tally

from ._round import Slot, slots_for, suspended_round

Output = TypeVar("Output", covariant=True, default=Any)

Outcome: TypeAlias = Literal[
    "finished",
    "truncated",
    "filtered",
    "no_answer",
    "step_limit",
    "over_budget",
    "signalled",
    "suspended",
    "failed",
    "cancelled",
]

_ON_ERROR = "_uaifx_state"


@final
@frozen
class Signal:
    """A call of a signal tool. `value` is its decoded arguments."""

    name: str
    value: Any


@final
@attrs.define(eq=False, repr=False)
class AgentState(Generic[Output]):
    """What a run has done. Read it during the run or after it, however it ended."""

    _messages: list[Message]
    _slots: Sequence[Slot] = attrs.field(default=(), init=False)
    """The calls of the last turn, until a message follows their results."""
    _results_message: Message | None = attrs.field(default=None, init=False)
    _tally: Tally = attrs.field(factory=Tally, init=False)
    _partial: Callable[[], Json] | None = attrs.field(default=None, init=False)
    steps: int = 0
    """The finished model turns."""
    turn: Turn | None = None
    """The last finished turn."""
    output: Output | None = None
    """With `agent(..., output=T)`, the answer as a `T`. None unless the outcome is `finished`."""
    signals: tuple[Signal, ...] = ()
    """The signals that ended the run."""
    outcome: Outcome | None = None
    """None while the run goes on."""
    error: Exception | None = None
    """What was raised, if the outcome is `failed`."""

    def __repr__(self) -> str:
        return f"AgentState(outcome={self.outcome!r}, steps={self.steps}, usage={self.usage})"

    @staticmethod
    def from_error(error: BaseException) -> "AgentState | None":
        """The state of the run that `error` ended, or None if it ended none.

        It also looks into groups and causes, and so finds the run behind a `trio.TooSlowError`.
        """
        errors, seen = [error], {id(error)}
        for one in errors:
            if isinstance(state := vars(one).get(_ON_ERROR), AgentState):
                return state
            members = one.exceptions if isinstance(one, BaseExceptionGroup) else ()
            for other in (*members, one.__cause__ or one.__context__):
                if other is not None and id(other) not in seen:
                    seen.add(id(other))
                    errors.append(other)
        return None

    @property
    def history(self) -> tuple[Message, ...]:
        """The earlier messages and the run's. Any provider accepts it as it is.

        While the run goes on, a call that may start at any moment is already `interrupted`, so
        a copy that you save never denies an effect.
        """
        return self._history(goes_on=self.outcome is None)

    @property
    def usage(self) -> Usage:
        """The tokens of all finished turns, those of summaries and sub-agents included."""
        return self._tally.usage

    @property
    def cost(self) -> float | None:
        """What those turns cost in US dollars, or None if that is unknown for any of them."""
        return self._tally.cost

    @property
    def text(self) -> str:
        """The text of the last finished turn: the answer, if the outcome is `finished`."""
        return self.turn.text if self.turn else ""

    @property
    def partial_output(self) -> Json:
        """With `output=`, the JSON of the answer as far as it has come, or None before it begins.

        It is for display: fields are missing, the last string is cut, and nothing is validated.
        A long answer shows in steps of under half a percent. Do not change the value.
        """
        return None if self._partial is None else self._partial()

    def _history(self, *, goes_on: bool) -> tuple[Message, ...]:
        if not self._slots:
            return tuple(self._messages)
        return (*self._messages, self._message_of([slot.shown(goes_on) for slot in self._slots]))

    def _message_of(self, results: list[ToolResult]) -> Message:
        """The same message while the results are the same, since it keeps its encoding."""
        last = self._results_message
        if last is None or [*map(id, last.parts)] != [*map(id, results)]:
            last = self._results_message = Message("tool", results)
        return last

    def _add(self, message: Message, run_id: str) -> None:
        if self._slots:
            self._messages.append(self._message_of([slot.result for slot in self._slots]))
        self._messages.append(message)
        self._slots = ()
        self._take_up_pending(run_id)

    def _add_turn(self, turn: Turn, run_id: str) -> None:
        self._add(turn.message, run_id)
        self._slots = slots_for(turn.tool_calls, f"{run_id}/{len(self._messages)}")
        self.turn = turn
        self.steps += 1
        self._tally.add(bill_of(turn))

    def _take_up_pending(self, run_id: str) -> None:
        """If the messages end in pending calls, those become the calls that may go on."""
        if suspended := suspended_round(self._messages):
            calls, results = suspended
            self._messages.pop()
            self._slots = slots_for(calls, f"{run_id}/{len(self._messages)}")
            for slot, result in zip(self._slots, results, strict=True):
                slot.settle(result)

    def _attach_to(self, error: BaseException) -> None:
        vars(error)[_ON_ERROR] = self
