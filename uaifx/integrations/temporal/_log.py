"""Folds what a workflow's history says into a run's state and events. No I/O.

Callers and workers both read a run this way, so they agree on it. As in the executor, every call
has a true result at every moment: `cancelled`, `interrupted` once it is scheduled, then its own.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeAlias

import attrs

from uaifx.agents import AgentState, Compacted, Signal, TurnRejected
from uaifx.agents._decisions import Verdict, signalled
from uaifx.agents._round import is_pending
from uaifx.llm import (
    Json,
    JsonObject,
    Message,
    ToolCall,
    ToolResult,
    Turn,
    TurnComplete,
    Usage,
    from_json,
    to_json,
)
from uaifx.llm._turn import bill_of
from uaifx.llm._usage import Bill
from uaifx.tools import (
    Answer,
    Question,
    ToolOutput,
    ToolValidationError,
)
from uaifx.tools._policy._suspension import questions_in
from uaifx.tools._run._call import interrupted, not_started
from uaifx.tools.schema import codec_for

from ._errors import error_of
from ._records import Address, Again, Answered, Called, Ended, Job, Record, Start, Turned

DurableEvent: TypeAlias = TurnComplete | ToolOutput | Question | TurnRejected | Compacted

_ANY_VALUE = codec_for(Any)


@attrs.frozen
class Lost:
    """An activity ended without a report."""

    began: bool


@attrs.frozen
class Closing:
    """The workflow takes no more answers: it was cancelled, or it hands over."""

    cancelled: bool


@attrs.frozen
class Fact:
    """One event of a history. `key` is the same for a job and for its end."""

    what: Record | Lost | Closing | Address
    key: int = 0


@attrs.define(eq=False)
class Call:
    call: ToolCall
    kind: str
    result: ToolResult
    """Leaving aside a job that is under way."""
    job: int | None = None
    """The serial of the job that is under way."""
    announced: ToolResult | None = None
    pending: ToolResult | None = None
    """What the call resumes from."""
    questions: dict[str, Question] = attrs.Factory(dict)
    answers: dict[str, Answer] = attrs.Factory(dict)
    taken: tuple[Answer, ...] = ()
    """The answers that had come when the job was scheduled."""

    @property
    def current(self) -> ToolResult:
        return self.result if self.job is None else interrupted(self.call)


class Log:
    def __init__(self) -> None:
        self.agent = ""
        self.calls: list[Call] = []
        self.serial = 0
        """Of the last job that was scheduled."""
        self.receipts: dict[str, bool] = {}
        """Whether each answer was accepted."""
        self.verdict = Verdict()
        """What the next turn must know of the last one's."""
        self.summaries = 0
        """Since the last turn."""
        self._messages: list[Message] = []
        self.state = AgentState(self._messages)
        self._jobs: dict[int, Job] = {}
        self._cancelled = self._handing_over = False

    @property
    def questions(self) -> dict[Question, int]:
        """The open ones, each with the position of its call."""
        if self._cancelled or self.state.outcome is not None:
            return {}
        calls = enumerate(self.calls)
        return {question: at for at, call in calls for question in call.questions.values()}

    def apply(self, fact: Fact, body: Json) -> list[DurableEvent]:
        """Take in the next fact, with the value of its body if it has one."""
        match what := fact.what:
            case Start():
                self.agent = what.agent
                self._messages.extend(from_json(body, tuple[Message, ...]))
            case Job():
                self._schedule(fact.key, what)
            case Answered() if not self._handing_over:  # else its sender tries the next segment
                self.receipts[what.receipt] = self._accept(what.position, body)
            case Closing(cancelled=True):
                self._cancelled = True
            case Closing():
                self._handing_over = True
            case Address():
                self._handing_over = False
            case Turned() if self._jobs.pop(fact.key, None):
                return self._record_turn(what, body if what.judged else {"turn": body})
            case Again() if body is not None:
                del self._jobs[fact.key]
                self._messages.append(summary := from_json(body["summary"], Message))
                self._count(body)
                self.summaries += 1
                return [Compacted(summary)]
            case Ended() if not fact.key:
                return [*self._end(what)]
            case Called() | Lost() | Again() | Ended():
                if (position := self._jobs.pop(fact.key).position) is not None:
                    return self._close(self.calls[position], what, body)
        return []

    def _schedule(self, key: int, job: Job) -> None:
        self._jobs[key], self.serial = job, job.serial
        if job.position is not None:
            call = self.calls[job.position]
            call.job, call.taken = job.serial, tuple(call.answers.values())
            self._show_results()

    def _record_turn(self, turned: Turned, body: JsonObject) -> list[DurableEvent]:
        state, turn = self.state, from_json(body["turn"], Turn)
        pairs = zip(turn.tool_calls, turned.kinds, strict=True)
        self.calls = [Call(call, kind, not_started(call)) for call, kind in pairs]
        self.verdict = Verdict(rejections=body.get("rejections", 0), insists="insists" in body)
        self.summaries = 0
        self._messages.append(turn.message)
        state.turn, state.output, state.signals = turn, body.get("output"), ()
        state.steps += 1
        state._tally.add(bill_of(turn))
        events: list[DurableEvent] = [TurnComplete(turn)]
        for position, result in body.get("results", ()):
            self.calls[position].result = from_json(result, ToolResult)
            events += self._announce(self.calls[position])
        if self.calls:
            self._messages.append(Message("tool", [call.result for call in self.calls]))
        if "correction" in body:
            self._messages.append(correction := from_json(body["correction"], Message))
            events.append(TurnRejected(correction))
        return events

    def _count(self, body: JsonObject) -> None:
        for bill in _bills_in(body):
            self.state._tally.add(bill)

    def _close(self, call: Call, end: object, body: Json) -> list[DurableEvent]:
        events: list[DurableEvent] = []
        call.job = None
        if isinstance(end, Called):
            call.result = from_json(body["result"], ToolResult)
            self._count(body)
            if end.status is not None:
                events = self._settle(call)
        elif end == Lost(began=True):
            call.result = interrupted(call.call)
        self._show_results()
        return events

    def _settle(self, call: Call) -> list[DurableEvent]:
        call.pending = call.result if is_pending(call.result) else None
        asked = {question.id: question for question in questions_in([call.result])}
        late = {id: a for id, a in call.answers.items() if id in asked and a not in call.taken}
        known, call.answers = call.questions, late
        call.questions = {id: question for id, question in asked.items() if id not in late}
        new = [question for id, question in call.questions.items() if id not in known]
        return [*self._announce(call), *new]

    def _announce(self, call: Call) -> Iterator[ToolOutput]:
        if call.announced != call.current:
            call.announced = call.current
            yield ToolOutput(call.announced)

    def _accept(self, position: int, body: Json) -> bool:
        if self._cancelled or not 0 <= position < len(self.calls):
            return False
        call = self.calls[position]
        with suppress(KeyError, TypeError, ValueError, ToolValidationError):
            answer = Answer(**body)
            call.answers[answer.question_id] = call.questions[answer.question_id].checked(answer)
            del call.questions[answer.question_id]
            return True
        return False

    def _end(self, ended: Ended) -> Iterator[ToolOutput]:
        state = self.state
        state.outcome = ended.outcome
        state.error = None if ended.fault is None else error_of(ended.fault)
        kinds = {one.call.name: one.kind for one in self.calls}
        calls, results = [one.call for one in self.calls], [one.current for one in self.calls]
        state.signals = tuple(Signal(c.name, c.input) for c in signalled(calls, results, kinds))
        for call in self.calls:
            yield from self._announce(call)

    def _show_results(self) -> None:
        self._messages[-1] = Message("tool", [call.current for call in self.calls])


def turn_body(turn: Turn, verdict: Verdict) -> JsonObject:
    said = {
        "results": [[position, to_json(result)] for position, result in verdict.results.items()],
        "correction": verdict.correction and to_json(verdict.correction),
        "rejections": verdict.rejections,
        "insists": verdict.insists,
    }
    body = {"turn": to_json(turn)} | {name: value for name, value in said.items() if value}
    return body if verdict.output is None else body | {"output": _ANY_VALUE.encode(verdict.output)}


def summary_body(summary: Message, bills: list[Bill]) -> JsonObject:
    return {"summary": to_json(summary), "bills": [*map(to_json, bills)]}


def call_body(result: ToolResult, bills: list[Bill]) -> JsonObject:
    return {"result": to_json(result), "bills": [*map(to_json, bills)]}


def _bills_in(body: JsonObject) -> tuple[Bill, ...]:
    if "bills" in body:
        return from_json(body["bills"], tuple[Bill, ...])
    usage = from_json(body["usage"], Usage)  # version 1 kept only the sum
    return () if usage == Usage() else (Bill(None, None, usage),)
