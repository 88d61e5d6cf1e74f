"""A round is one turn's calls and their results. The loop and a journal's readers share it.

Each call has a slot, which holds what is true if nothing more is heard of the call, and what a
later run may do about it:

| The call              | `result`      | `settled` | `due`                 |
| --------------------- | ------------- | --------- | --------------------- |
| has not begun         | `cancelled`   | no        | yes                   |
| asks a person, live   | `pending`     | no        | yes                   |
| has begun             | `interrupted` | no        | only if idempotent    |
| is suspended          | `pending`     | yes       | yes                   |
| has ended             | its own       | yes       | no                    |

A run settles every slot as it ends. Only a crash leaves one unsettled.
"""

import hashlib
from collections.abc import Iterable, Sequence

import attrs

from uaifx.llm import Failure, Message, ToolCall, ToolResult
from uaifx.tools import Answer, Question
from uaifx.tools._policy._suspension import questions_in
from uaifx.tools._run._call import interrupted, not_started


@attrs.define(eq=False)
class Slot:
    call: ToolCall
    position: int
    place: str
    """Differs for every turn of every run."""
    result: ToolResult
    settled: bool = False
    due: bool = True
    resumption: Failure | None = None
    """The pending result that the call goes on from. Without one it starts afresh."""
    answers: tuple[Answer, ...] = ()
    """Given, and not yet spent."""
    taken: tuple[Answer, ...] = ()
    """All that it was given, spent or not."""
    may_start: bool = True
    """Whether the run that goes on now may start the call with no further event."""

    @property
    def key(self) -> str:
        return hashlib.sha256(f"{self.place}/{self.position}".encode()).hexdigest()[:32]

    @property
    def questions(self) -> tuple[Question, ...]:
        """Those that were asked, with or without an answer."""
        return questions_in([self.resumption]) if self.resumption else ()

    def shown(self, goes_on: bool) -> ToolResult:
        return interrupted(self.call) if goes_on and self.may_start else self.result

    def wait(self, resumption: Failure) -> None:
        self.result = self.resumption = resumption
        self.settled, self.due, self.may_start = False, True, True
        still_open = [question.id for question in self.questions]
        self.answers = tuple(one for one in self.answers if one.question_id in still_open)

    def begin(self, resumption: Failure | None) -> None:
        self.result, self.resumption, self.answers = interrupted(self.call), resumption, ()
        self.settled, self.due = False, resumption is not None

    def settle(self, result: ToolResult) -> None:
        self.result, self.answers = result, ()
        self.settled, self.due, self.may_start = True, is_pending(result), False
        self.resumption = result if self.due and isinstance(result, Failure) else None

    def take(self, answer: Answer) -> None:
        self.answers += (answer,)
        self.taken += (answer,)


def slots_for(calls: Iterable[ToolCall], place: str) -> list[Slot]:
    return [Slot(call, at, place, not_started(call)) for at, call in enumerate(calls)]


def blank_resumption(call: ToolCall) -> Failure:
    """Makes a call start afresh in a batch whose other calls resume."""
    return Failure("pending", "", call_id=call.id, name=call.name)


def lapsed(slot: Slot) -> Failure:
    """The result of a pending call that the conversation has left behind."""
    call, reason = slot.call, "The conversation went on before this call got its answer."
    if slot.resumption and (slot.resumption.suspension or {}).get("work"):
        reason += " Part of it may have taken effect."
        return Failure("interrupted", reason, call_id=call.id, name=call.name)
    return Failure("cancelled", f"{reason} It had no effect.", call_id=call.id, name=call.name)


def is_pending(result: ToolResult) -> bool:
    return isinstance(result, Failure) and result.kind == "pending"


def suspended_round(
    history: Sequence[Message],
) -> tuple[tuple[ToolCall, ...], tuple[ToolResult, ...]] | None:
    """The calls and results that a history ends in, if some of them are pending."""
    if len(history) < 2 or not any(map(is_pending, results := history[-1].tool_results)):
        return None
    calls = history[-2].tool_calls
    return (calls, results) if [c.id for c in calls] == [r.call_id for r in results] else None


def open_questions(history: Sequence[Message]) -> tuple[Question, ...]:
    """What a suspended run waits for. Pass the answers to `agent(..., answers=)`."""
    suspended = suspended_round(history)
    return questions_in(suspended[1]) if suspended else ()
