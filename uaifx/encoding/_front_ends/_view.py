"""A conversation as a front end shows it, built up from records.

A `View` keeps what the person said and the model's steps, and tells its subclass of each change,
which that turns into one protocol's events. The same view gives a page its history after a
reload. It smooths over what no protocol can take: providers repeat call ids from turn to turn, a
journal keeps no deltas of a stored turn, and a question may be about a call deep in a sub-agent.
"""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, TypeAlias

import attrs

from uaifx.llm import Json, JsonObject

Prose: TypeAlias = Literal["reasoning", "text"]
PROSE: tuple[Prose, ...] = ("reasoning", "text")

_INPUTS = ("run_started", "message_received", "answer_received")
_FAILURES = {
    "denied": "The call was not allowed.",
    "timeout": "The call took too long.",
    "interrupted": "The call was interrupted. It may have had an effect.",
    "cancelled": "The call did not run.",
}
_UNFINISHED = {
    "truncated": "The answer was cut short.",
    "filtered": "The provider withheld the answer.",
    "step_limit": "The run reached its limit of steps.",
    "over_budget": "The run spent its budget.",
    "no_answer": "The model gave no answer.",
}


@attrs.define(eq=False)
class Call:
    id: str
    """Unique in the conversation."""
    name: str
    parent: "Call | None" = None
    input: Json = None
    streamed: str = ""
    """The arguments as the model has spelled them so far."""
    is_made: bool = False
    result: JsonObject | None = None
    """None while it runs or waits."""
    question: JsonObject | None = None
    """The last one about this call."""
    approved: bool | None = None
    is_suspended: bool = False

    @property
    def open_question(self) -> JsonObject | None:
        return self.question if self.approved is None and self.result is None else None

    @property
    def failure(self) -> str | None:
        """For a person, unless the reason that the model got may be shown."""
        if self.result is None or self.result["type"] == "ok":
            return None
        return self.result.get("reason") or _FAILURES.get(self.result["kind"], "The call failed.")


@attrs.define(eq=False)
class Step:
    """One turn of the model, with its calls and those of its sub-agents."""

    id: str
    prose: dict[Prose, list[str]] = attrs.Factory(lambda: {kind: [] for kind in PROSE})
    calls: dict[tuple[str, ...], Call] = attrs.Factory(dict)
    """By the provider's ids, from the outermost call inwards. A repeated path is renamed."""
    extras: list[JsonObject] = attrs.Factory(list)
    """The files that the model made, and the web pages that it cited."""
    is_complete: bool = False

    def written(self, kind: Prose) -> str:
        return "".join(self.prose[kind])


@attrs.define(eq=False)
class Exchange:
    """A message of the person's, and all that the model did about it."""

    id: str
    said: list[JsonObject]
    steps: list[Step] = attrs.Factory(list)

    @property
    def answer_id(self) -> str:
        return f"{self.id}-answer"


def message_id(record: JsonObject, number: int) -> str:
    """The id that its front end gave the person's message, or else one from its number."""
    return str(record.get("id") or f"message-{number}")


def _extras(parts: list[JsonObject]) -> list[JsonObject]:
    cited = {
        citation["url"]: {"type": "citation", **citation}
        for part in parts
        for citation in part.get("citations", ())
        # A page makes it a link, so it must not be `javascript:`.
        if citation.get("url", "").lower().startswith(("https://", "http://"))
    }
    return [*(part for part in parts if part["type"] in ("image", "document")), *cited.values()]


class View(ABC):
    def __init__(self) -> None:
        self.exchanges: list[Exchange] = []
        self.ending: JsonObject | None = None
        """The last run's last record, or None while it goes on."""
        self.events: list[JsonObject] = []
        """What the front end has yet to be sent."""
        self.is_replay = False
        """The request asked for a run, but the last one had left nothing to go on with."""
        self._step: Step | None = None
        self._writing: Prose | None = None
        self._call_ids: set[str] = set()
        self._is_live = self._is_stored = False

    def begin(self, stored: Sequence[JsonObject] | None = None) -> None:
        """Begin a response, with the records that a journal holds so far if there is one."""
        known, self._is_stored = self._count_past(stored or ()), stored is not None
        for record in (stored or ())[:known]:
            self.read(record)
        self.events.clear()
        self._is_live = True
        self._began()
        for record in (stored or ())[known:]:
            self.read(record)

    def end(self) -> None:
        """End the response as its last run ended."""
        ending = self.ending or {"type": "result", "outcome": "ended"}
        self._ended(ending, ending.get("message") or _UNFINISHED.get(ending["outcome"]))

    def read(self, record: JsonObject) -> None:
        match record["type"]:
            case "text_delta":
                self._write("text", record["text"])
            case "reasoning_delta":
                self._write("reasoning", record["text"])
            case "tool_call_delta":
                self._stream_call(record)
            case "turn_complete":
                self._complete(record["turn"]["message"]["parts"])
            case "turn_reset":
                self._discard_step(retract=True)
            case "message_received" if not self._is_live:
                for call in self._unended_calls():
                    self._end_call(call, {"type": "failure", "kind": "cancelled"})
                id = message_id(record, len(self.exchanges) + 1)
                self.exchanges.append(Exchange(id, record["message"]["parts"]))
            case "run_started":
                self.ending = None
            case "answer_received":
                self._answer(record["question_id"], record["approved"])
            case "result" | "error":
                self._settle(record)
            case _:
                self._read_within(None, (), record)

    @abstractmethod
    def messages(self) -> list[JsonObject]:
        """The whole conversation, as the front end keeps it."""

    @abstractmethod
    def _began(self) -> None: ...
    @abstractmethod
    def _step_began(self, step: Step) -> None: ...
    @abstractmethod
    def _step_retracted(self, step: Step) -> None: ...
    @abstractmethod
    def _prose_began(self, step: Step, kind: Prose) -> None: ...
    @abstractmethod
    def _prose_grew(self, step: Step, kind: Prose, text: str) -> None: ...
    @abstractmethod
    def _prose_ended(self, step: Step, kind: Prose) -> None: ...
    @abstractmethod
    def _extras_made(self, step: Step) -> None: ...
    @abstractmethod
    def _call_began(self, step: Step, call: Call) -> None: ...
    @abstractmethod
    def _call_grew(self, call: Call, text: str) -> None: ...
    @abstractmethod
    def _call_made(self, step: Step, call: Call) -> None: ...
    @abstractmethod
    def _call_progressed(self, call: Call, value: Json) -> None: ...
    @abstractmethod
    def _call_stopped(self, call: Call) -> None:
        """It has a result, or waits for an answer."""

    @abstractmethod
    def _passed_on(self, record: JsonObject, call: Call | None) -> None:
        """A record that the protocol has no event for."""

    @abstractmethod
    def _ended(self, record: JsonObject, problem: str | None) -> None: ...

    def _count_past(self, stored: Sequence[JsonObject]) -> int:
        """How many records are the past. The rest are sent as if they happened now."""
        return max((at for at, one in enumerate(stored, 1) if one["type"] in _INPUTS), default=0)

    def _open_step(self) -> Step:
        if self._step is None or self._step.is_complete:
            if not self.exchanges:
                self.exchanges.append(Exchange("message-0", []))
            exchange = self.exchanges[-1]
            # Every reader of a journal must arrive at the same ids.
            stored_id = f"{exchange.answer_id}-{len(exchange.steps) + 1}"
            self._step = Step(stored_id if self._is_stored else secrets.token_hex(8))
            exchange.steps.append(self._step)
            self._step_began(self._step)
        return self._step

    def _write(self, kind: Prose, text: str) -> None:
        if not text:
            return
        step = self._open_step()
        if self._writing != kind:
            self._stop_writing()
            self._writing = kind
            self._prose_began(step, kind)
        step.prose[kind].append(text)
        self._prose_grew(step, kind, text)

    def _stop_writing(self) -> None:
        if self._step is not None and self._writing is not None:
            self._prose_ended(self._step, self._writing)
        self._writing = None

    def _stream_call(self, delta: JsonObject) -> None:
        if delta["id"] and delta["name"]:
            step, path = self._open_step(), (delta["id"],)
            call = step.calls.get(path) or self._add_call(step, path, delta["name"], None)
            call.streamed += delta["arguments"]
            self._call_grew(call, delta["arguments"])

    def _complete(self, parts: list[JsonObject]) -> None:
        whole = {kind: "".join(p["text"] for p in parts if p["type"] == kind) for kind in PROSE}
        paths = {(part["id"],) for part in parts if "input" in part}
        step = self._open_step()
        agrees = all(whole[kind].startswith(step.written(kind)) for kind in PROSE)
        if not (agrees and step.calls.keys() <= paths):
            self._discard_step(retract=True)
            step = self._open_step()
        for kind in PROSE:
            self._write(kind, whole[kind][len(step.written(kind)) :])
        self._stop_writing()
        step.extras = _extras(parts)
        self._extras_made(step)
        self._make_calls(step, None, (), parts)
        step.is_complete = True

    def _discard_step(self, *, retract: bool) -> None:
        """An unfinished turn is not part of the conversation."""
        if (step := self._step) is None or step.is_complete:
            return
        self._stop_writing()
        for call in step.calls.values():
            self._call_made(step, call)
            self._end_call(call, {"type": "failure", "kind": "cancelled"})
            if self._is_stored:
                self._call_ids.discard(call.id)
        self.exchanges[-1].steps.pop()
        self._step = None
        if retract:
            self._step_retracted(step)

    def _add_call(self, step: Step, path: tuple[str, ...], name: str, parent: Call | None) -> Call:
        if (earlier := step.calls.pop(path, None)) is not None:
            step.calls[("", earlier.id)] = earlier
        id = path[-1] if path[-1] not in self._call_ids else f"{path[-1]}~{len(self._call_ids)}"
        self._call_ids.add(id)
        call = step.calls[path] = Call(id, name, parent)
        self._call_began(step, call)
        return call

    def _make_calls(
        self, step: Step, parent: Call | None, within: tuple[str, ...], parts: list[JsonObject]
    ) -> None:
        for part in parts:
            if "input" not in part:
                continue
            call = step.calls.get(path := (*within, part["id"]))
            if call is None or call.is_made:
                call = self._add_call(step, path, part["name"], parent)
            call.input, call.is_made = part["input"], True
            self._call_made(step, call)
            if part["type"] == "hosted_tool_call":
                self._end_call(call, {"type": "ok"})

    def _read_within(self, call: Call | None, path: tuple[str, ...], record: JsonObject) -> None:
        """Read a record of the agent that runs inside `call`, or of the outermost one."""
        step, kind = self._step, record["type"]
        id = record["result"]["call_id"] if kind == "tool_output" else record.get("call_id")
        inner = step.calls.get((*path, id)) if step and id else None
        if inner is not None and kind == "tool_output":
            if record["result"].get("kind") != "pending":
                self._end_call(inner, record["result"])
        elif inner is not None and kind == "tool_started":
            inner.result = None  # an idempotent call runs again after a crash
        elif inner is not None and "event" in record:
            self._read_within(inner, (*path, record["call_id"]), record["event"])
        elif inner is not None:
            self._call_progressed(inner, record["value"])
        elif step is not None and kind == "turn_complete":
            self._make_calls(step, call, path, record["turn"]["message"]["parts"])
        elif kind not in ("withheld", "part_complete", "tool_call_delta", "tool_started"):
            self._passed_on(record, call)

    def _end_call(self, call: Call, result: JsonObject) -> None:
        for inner in self._unended_calls():
            if inner.parent is call:
                kind = "cancelled" if inner.open_question else "interrupted"
                self._end_call(inner, {"type": "failure", "kind": kind})
        call.result, call.is_suspended = result, False
        self._call_stopped(call)

    def _unended_calls(self) -> list[Call]:
        return [call for call in self._step.calls.values() if not call.result] if self._step else []

    def _answer(self, question_id: str, approved: bool) -> None:
        for call in self._unended_calls():
            call.is_suspended = False
            if call.question and call.question["id"] == question_id:
                call.approved = approved
        for path, call in self._step.calls.items() if self._step else ():
            if path[0] == question_id:  # it stands for the question, and no record will end it
                denied = {"type": "failure", "kind": "denied"}
                self._end_call(call, {"type": "ok", "value": "Answered."} if approved else denied)

    def _settle(self, ending: JsonObject) -> None:
        self._discard_step(retract=False)
        self.ending = ending
        questions = ending.get("questions", ())
        asked: list[Call] = []
        for question in questions:
            asked.append(self._call_of(question, asked))
            asked[-1].question, asked[-1].approved = question, None
            asked[-1].input = question["call"]["input"]  # middleware may have changed it
        for call in self._unended_calls():
            if questions:
                call.is_suspended = True
                self._call_stopped(call)
            elif call.result is None:
                ran = ending["outcome"] not in ("truncated", "filtered")
                kind = "interrupted" if ran else "cancelled"
                self._end_call(call, {"type": "failure", "kind": kind})

    def _call_of(self, question: JsonObject, taken: list[Call]) -> Call:
        """The call that a question is about. If no record told of it, it is added now."""
        about = question["call"]
        step = self._step or self._open_step()
        alike = [
            call
            for path, call in step.calls.items()
            if (path[-1], call.name, call.result) == (about["id"], about["name"], None)
            and call not in taken
        ]
        if alike:
            return max(alike, key=lambda call: call.input == about["input"])
        self._make_calls(step, None, (question["id"],), [about])
        step.is_complete = True
        return step.calls[question["id"], about["id"]]
