"""Folds a journal's events into runs, each a tree of steps."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Literal

import attrs

from uaifx.agents import (
    AnswerReceived,
    Compacted,
    MessageReceived,
    RunEnded,
    RunStarted,
    ToolStarted,
    Transcript,
    TurnRejected,
    open_questions,
)
from uaifx.llm import (
    Document,
    Failure,
    Image,
    Message,
    ToolResult,
    Turn,
    TurnComplete,
    Usage,
)
from uaifx.tools import Answer, Question, ToolOutput, ToolProgress

from .._text import describe_cost, describe_seconds, describe_usage, readable_json

Entry = tuple[datetime | None, bytes]
"""A history file has no times."""

_Path = tuple[str, ...]
"""The ids of the calls that something happens within, from the outermost."""
_Names = tuple[str, ...]
"""The names of those calls."""


@attrs.define(eq=False)
class Step:
    kind: Literal["message", "note", "turn", "call"]
    title: str
    start: datetime | None
    end: datetime | None = None
    text: str = ""
    """What was said, or what a call gave."""
    status: str = ""
    """A call's: `ok`, the kind of its failure, or how far it has come."""
    input: object = None
    turn: Turn | None = None
    inner: list["Step"] = attrs.Factory(list)
    """The steps of the sub-agent that a call runs."""

    @property
    def duration(self) -> str:
        return _between(self.start, self.end) if self.kind in ("turn", "call") else ""

    @property
    def spent(self) -> str:
        return _spent(self.turn.usage, self.turn.cost) if self.turn else ""


@attrs.define(eq=False)
class Run:
    start: datetime | None
    end: datetime | None = None
    outcome: str = ""
    usage: Usage = attrs.Factory(Usage)
    cost: float | None = None
    steps: list[Step] = attrs.Factory(list)

    @property
    def facts(self) -> list[str]:
        return [*filter(None, [_between(self.start, self.end), _spent(self.usage, self.cost)])]


@attrs.frozen
class Timeline:
    title: str
    runs: Sequence[Run]
    questions: Sequence[Question]
    spent: str


def walk(steps: Iterable[Step], depth: int = 0) -> Iterator[tuple[Step, int]]:
    for step in steps:
        yield step, depth
        yield from walk(step.inner, depth + 1)


def local_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def fold(title: str, entries: Iterable[Entry], *, is_running: bool) -> Timeline:
    folder, last = _Folder(), None
    for last, data in entries:
        folder.read(last, data)
    if not is_running:  # its writer died
        for data in folder.transcript.closing():
            folder.read(last, data)
    folder.place_early_starts()
    transcript = folder.transcript
    return Timeline(
        title, folder.runs, transcript.questions, _spent(transcript.usage, transcript.cost)
    )


class _Folder:
    def __init__(self) -> None:
        self.transcript = Transcript()
        self.runs: list[Run] = []
        self._calls: dict[_Path, Step] = {}
        """Those of this run. A later turn may use an id again, and then takes its place."""
        self._early: dict[_Path, deque[tuple[_Names, datetime | None]]] = {}
        """Starts that wait for their call. A sub-agent's may be stored before their turns are."""
        self._inputs: dict[_Path, object] = {}
        self._last: dict[_Path, datetime | None] = {}
        """When each agent last did something, which is when its next turn began."""
        self._asked: dict[str, str] = {}

    def read(self, time: datetime | None, entry: bytes) -> None:
        for event in self.transcript.read(entry):
            if isinstance(event, RunStarted) or not self.runs:
                is_run = isinstance(event, RunStarted)
                self.runs.append(Run(time, outcome="running" if is_run else ""))
                self._calls, self._last = {}, {(): time}
            if not self._is_start(event, time):
                self._descend(event, (), time)
        if self.runs and (run := self.runs[-1]).outcome:
            run.end, state = time, self.transcript.state
            run.usage, run.cost = state.usage, state.cost

    def place_early_starts(self) -> None:
        """Show the calls that began, and of which nothing more was stored."""
        for place, starts in self._early.items():
            if not starts:
                continue
            names, time = starts[0]
            if place in self._calls and self._calls[place[:1]].status != "interrupted":
                continue  # it began again after a question
            self._calls.pop(place, None)
            for depth, name in enumerate(names, 1):
                call = self._call(place[:depth], name, time)
            if self._calls[place[:1]].status not in ("running", "interrupted"):
                call.status = "begun"
        self._early = {}

    def _is_start(self, event: object, time: datetime | None) -> bool:
        ids, names = [], []
        while isinstance(event, ToolProgress):
            ids.append(event.call_id)
            names.append(event.name)
            event = event.event
        if not isinstance(event, ToolStarted):
            return False
        place = (*ids, event.call_id)
        self._early.setdefault(place, deque()).append(((*names, event.name), time))
        if not ids or (place in self._calls and self._calls[place].status == "not begun"):
            self._begin(place, self._call(place, event.name, time))
        return True

    def _begin(self, place: _Path, call: Step) -> None:
        if starts := self._early.get(place):
            call.start, call.end, call.status = starts.popleft()[1], None, "running"
            self._last[place] = call.start

    def _descend(self, event: object, path: _Path, time: datetime | None) -> None:
        if isinstance(event, ToolProgress):
            caller = self._call(path := (*path, event.call_id), event.name, time)
            # A sub-agent's last steps may be stored a moment after its result.
            self._descend(event.event, path, caller.end or time)
        else:
            self._take(event, path, time)
            self._last[path] = time

    def _take(self, event: object, path: _Path, time: datetime | None) -> None:
        steps = self._steps(path)
        match event:
            case MessageReceived(message):
                steps.append(Step("message", message.role, time, text=_words(message)))
            case TurnRejected(message):
                steps.append(Step("note", "correction", time, text=message.text))
            case Compacted(message):
                steps.append(Step("note", "summary", self._last.get(path), time, message.text))
            case AnswerReceived(answer):
                steps.append(Step("note", self._verdict(answer), time, text=_shown(answer.value)))
            case TurnComplete(turn):
                self._turn(turn, path, time)
            case ToolOutput(result):
                call = self._call((*path, result.call_id), result.name, time)
                call.start = time if call.status == "not begun" else call.start
                call.end, (call.status, call.text) = time, _ending(result)
                if call.status == "pending" and not path:
                    for question in open_questions(self.transcript.history):
                        self._asked[question.id] = question.call.name
            case RunEnded(outcome=outcome, error_kind=kind):
                self.runs[-1].outcome = f"{outcome} ({kind})" if kind else outcome
                self.place_early_starts()
                for call in self._calls.values():
                    if call.status == "running":
                        call.end, call.status = time, "interrupted"

    def _turn(self, turn: Turn, path: _Path, time: datetime | None) -> None:
        steps, start = self._steps(path), self._last.get(path)
        step = Step("turn", turn.model or "model", start, time, _words(turn.message), turn=turn)
        steps.append(step)
        for hosted in turn.hosted_tool_calls:
            steps.append(Step("call", hosted.name, None, status="hosted", input=hosted.input))
        for one in turn.tool_calls:
            self._calls.pop(place := (*path, one.id), None)
            self._inputs[place] = one.input
            call = self._call(place, one.name, time)
            if call.start and step.end:
                step.end = min(step.end, call.start)

    def _call(self, place: _Path, name: str, time: datetime | None) -> Step:
        """The call at `place`. One that goes on from an earlier run is new to this one."""
        call = self._calls.get(place)
        if call is None:
            input = self._inputs.get(place)
            call = self._calls[place] = Step("call", name, time, status="not begun", input=input)
            self._steps(place[:-1]).append(call)
            self._begin(place, call)
        return call

    def _steps(self, path: _Path) -> list[Step]:
        return self._calls[path].inner if path else self.runs[-1].steps

    def _verdict(self, answer: Answer) -> str:
        yes = "approved" if answer.value is None else "answered"
        name = self._asked.get(answer.question_id, "")
        return f"{yes if answer.approved else 'refused'} {name}".strip()


def _ending(result: ToolResult) -> tuple[str, str]:
    if isinstance(result, Failure):
        return result.kind, result.reason
    result = result.whole() if result.whole else result
    value = result.value
    return "ok", "\n".join([_shown(value) or readable_json(value), *map(_file, result.attachments)])


def _shown(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else readable_json(value, 2)


def _words(message: Message) -> str:
    files = [_file(part) for part in message.parts if isinstance(part, Image | Document)]
    return "\n".join(filter(None, [message.text, *files]))


def _file(part: Image | Document) -> str:
    return f"[{type(part).__name__.lower()}: {part.name or part.url or part.media_type}]"


def _between(start: datetime | None, end: datetime | None) -> str:
    return describe_seconds(max(0, (end - start).total_seconds())) if start and end else ""


def _spent(usage: Usage, cost: float | None) -> str:
    counts = describe_usage(usage)
    return counts and f"tokens: {counts}; cost: {describe_cost(cost)}"
