"""The JSON records of a run: its events, then its result or its error. Each has a `type`.

This is the one place that decides what a reader may see. The front ends' protocols are
translated from these records, so they cannot show more.
"""

import dataclasses
import reprlib
import typing
from collections.abc import Collection, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from typing import Any, final

import attrs

from uaifx.agents import (
    AgentState,
    AnswerReceived,
    Compacted,
    JournalBusy,
    JournalEvent,
    MessageReceived,
    RunEnded,
    RunStarted,
    StaleAnswer,
    ToolStarted,
    TurnRejected,
    open_questions,
)
from uaifx.llm import (
    Conversation,
    Document,
    Failure,
    HostedToolCall,
    Image,
    IncompleteError,
    Json,
    JsonObject,
    Message,
    Model,
    ModelError,
    Ok,
    Origin,
    Part,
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
    TurnReset,
    encode_json,
    to_json,
)
from uaifx.llm._converter import tag_of
from uaifx.llm._json import MAX_DEPTH
from uaifx.observe import (
    CustomMetric,
    Throughput,
    TimeToCompletion,
    TimeToFirstToken,
    TokenTotals,
)
from uaifx.tools import Asked, Question, ToolOutput, ToolProgress
from uaifx.tools.schema import codec_for

RECORDS_VERSION = 2
"""The version of the records' format, which `start_json` announces."""

_ANY_VALUE = codec_for(Any)
_METRICS = {
    TimeToFirstToken: "time_to_first_token",
    Throughput: "throughput",
    TokenTotals: "token_totals",
    TimeToCompletion: "time_to_completion",
    CustomMetric: "custom",
}
_EVENTS = (*typing.get_args(JournalEvent), Question, Asked, *_METRICS)
_PRIVATE = (BaseException, Origin, Model, Request, AgentState)
_PRIVATE_IN_PARTS = ("origin", "suspension", "output")  # a hosted tool's output can be encrypted
_FRONT_END = "front-end"
_MODEL_FAILED = "The model could not answer."
_FAILURES = {
    "internal": "The run failed with an internal error.",
    "crashed": "The server stopped during the run.",
    "busy": "An answer is still under way.",
    "stale_answer": "That question is no longer open.",
}

_abridged = reprlib.Repr()
_abridged.maxother = _abridged.maxstring = 1000


def _as_names(results: bool | Collection[str]) -> bool | frozenset[str]:
    if isinstance(results, str):
        return frozenset([results])
    return results if isinstance(results, bool) else frozenset(results)


@final
@attrs.frozen(kw_only=True)
class Show:
    """What a reader gets beyond the answer's text, the calls, their progress and how they ended.

    `Show(results={"weather"})` lets a page draw the weather, while the rows that another tool
    read from your database stay on the server.
    """

    reasoning: bool = False
    """The model's reasoning, which can quote the system prompt and any tool's result."""
    results: bool | frozenset[str] = attrs.field(default=False, converter=_as_names)
    """The results of all tools, or of those named: values, files and the reasons for failures.
    What a sub-agent writes counts as the result of its tool."""


NOTHING_MORE = Show()
_EVERYTHING = Show(reasoning=True, results=True)


def start_json() -> JsonObject:
    """The first record of a stream. It has the version of the others' format."""
    return {"type": "start", "version": RECORDS_VERSION}


def event_json(event: object, *, show: Show = NOTHING_MORE, trusted: bool = False) -> JsonObject:
    """The record of any event. One of your own becomes `custom`, so it cannot pass for ours.

    Args:
        event: An event of a run, or any other value.
        show: Whether to include reasoning and tools' results. An event that holds nothing
            else becomes `{"type": "withheld"}`, which there is no need to send.
        trusted: Include everything, with a turn's `model` and a run's `cost`. Otherwise these are
            left out at any depth, also inside your own events: each part's `origin`, a hosted
            tool's `output`, the `suspension` of a pending call, exceptions, the words of errors
            and resets, and fields of your attrs classes and dataclasses that are private or have
            `repr=False`. A Pydantic model goes out as it dumps itself.
            `"<ClassName>"` stands for a `Request`, `Model` or `AgentState`, and for a value
            with no JSON form.

    | `type` | Other fields |
    | --- | --- |
    | `text_delta`, `reasoning_delta` | `text`, `index` |
    | `tool_call_delta` | `id`, `name`, `arguments`, `index` |
    | `part_complete` | `part`, `index` |
    | `turn_reset` | `kind`, `reason`. Discard the turn's records so far |
    | `turn_complete` | `turn`, with `message`, `finish` and `usage` |
    | `tool_progress` | `call_id`, `name`, and `value` or `event` (a sub-agent's record) |
    | `tool_output` | `result`: `ok` with its `value`, or `failure` with `kind` and `reason` |
    | `message_received` | `message`, and the `id` that a front end gave it |
    | `answer_received` | `question_id`, `approved` |
    | `turn_rejected`, `compacted` | `message`, for a trusted reader |
    | `run_started` | None. This and the next two come from a journal |
    | `tool_started` | `call_id`, `name` |
    | `result`, `error` | For `RunEnded`. They have `questions`, but no `signals` or `output` |
    | `question` | `id`, `kind`, `call`, `answer_schema` |
    | `metric` | `metric`, such as `time_to_first_token`, and the event's fields |
    | `custom` | `name` (the class) and `value` |
    """
    return _Audience.of(show, trusted).event(event)


def result_json(state: object, *, show: Show = NOTHING_MORE, trusted: bool = False) -> JsonObject:
    """The last record of a stream that raised nothing, from its state.

    An agent's has `outcome`, `text`, `signals`, `questions` (those that are open), `steps`,
    `usage` and any `output`. That of `stream_turn` has `finish`, `text` and `usage`, and that of
    `merge` has `results`, one for each stream. `show` and `trusted` are as for `event_json`.
    """
    return _Audience.of(show, trusted).result(state)


def error_json(error: Exception, state: object = None, *, trusted: bool = False) -> JsonObject:
    """The last record of a stream that raised `error`.

    It has `kind`, `message` and `retryable`, and an agent's `steps` and `usage`. The kind is a
    `ModelError.kind`, or `busy`, `stale_answer`, `crashed` or `internal`. Only a `trusted` reader
    gets the error's own words, which can name your account.
    """
    if isinstance(error, ModelError):
        record = _failure(error.kind, error.retryable)
    elif isinstance(error, JournalBusy):
        record = _failure("busy", retryable=True)
    else:
        kind = "stale_answer" if isinstance(error, StaleAnswer) else "internal"
        record = _failure(kind, retryable=False)
    if trusted:
        record["message"] = str(error)
    return record | _spent(state, trusted) if isinstance(state, AgentState) else record


def value_json(value: object, *, trusted: bool = False) -> Json:
    """`value` as a tool's result would be encoded.

    If it has no JSON form, the name of its class stands for it or, if `trusted`, its repr.
    """
    return _Audience.of(NOTHING_MORE, trusted).value(value)


@attrs.define
class _Audience:
    """Writes records for one reader."""

    show: Show
    trusted: bool
    sees_text: bool = True
    """False inside a call whose result is withheld, since a sub-agent's text is that result."""

    @staticmethod
    def of(show: Show, trusted: bool) -> "_Audience":
        return _Audience(_EVERYTHING if trusted else show, trusted)

    def event(self, event: object) -> JsonObject:
        match event:
            case TextDelta() if self.sees_text:
                return {"type": "text_delta", "text": event.text, "index": event.index}
            case ReasoningDelta() if self.show.reasoning:
                return {"type": "reasoning_delta", "text": event.text, "index": event.index}
            case PartComplete(part, index) if self._sees(part):
                return {"type": "part_complete", "part": self._part(part), "index": index}
            case TextDelta() | ReasoningDelta() | PartComplete():
                return {"type": "withheld"}
            case ToolProgress():
                return self._progress(event)
            case ToolCallDelta():
                return dict(to_json(event))
            case TurnComplete(turn):
                return {"type": "turn_complete", "turn": self._turn(turn)}
            case TurnReset(kind, why):
                reason = why if self.trusted else _MODEL_FAILED
                return {"type": "turn_reset", "kind": kind, "reason": reason}
            case ToolOutput(result):
                output = {"type": "tool_output", "result": self._part(result)}
                error = result.exception if isinstance(result, Failure) else None
                if self.trusted and error is not None:
                    output["exception"] = {"type": type(error).__name__, "message": str(error)}
                return output
            case MessageReceived(message):
                return {"type": "message_received", "message": self._message(message)} | _id(
                    message
                )
            case AnswerReceived(answer):
                record = {"question_id": answer.question_id, "approved": answer.approved}
                value = {"value": answer.value} if self.trusted else {}
                return {"type": "answer_received", **record, **value}
            case TurnRejected(message) | Compacted(message):
                # Both are written for the model, and a summary retells tools' results.
                told = {"message": self._message(message)} if self.trusted else {}
                return {"type": tag_of(type(event)), **told}
            case RunStarted():
                return {"type": "run_started"}
            case ToolStarted(call_id, name):
                return {"type": "tool_started", "call_id": call_id, "name": name}
            case RunEnded():
                return self._ending(event)
            case Asked():
                return self.event(event.question)
            case Question(kind, call, schema):
                about = {"call": self._part(call), "answer_schema": schema}
                return {"type": "question", "id": event.id, "kind": kind, **about}
        if metric := _METRICS.get(type(event)):
            return {"type": "metric", "metric": metric, **_ANY_VALUE.encode(event)}
        return {"type": "custom", "name": type(event).__name__, "value": self.value(event)}

    def result(self, state: object) -> JsonObject:
        record: JsonObject = {"type": "result"}
        match state:
            case AgentState():
                signals = [{"name": s.name, "value": self.value(s.value)} for s in state.signals]
                questions = [*map(self.event, open_questions(state.history))]
                record |= {"outcome": state.outcome, "text": state.text, "signals": signals}
                record |= {"questions": questions, **_spent(state, self.trusted)}
                if state.output is not None:
                    record["output"] = self.value(state.output)
            case Conversation():
                with suppress(IncompleteError):
                    turn = state.turn
                    record |= {"finish": turn.finish, "text": turn.text}
                    record["usage"] = to_json(turn.usage)
            case tuple():  # of `merge`
                record["results"] = [*map(self.result, state)]
        return record

    def value(self, value: object) -> Json:
        try:
            encoded = _ANY_VALUE.encode(value if self.trusted else self._public(value, 0))
            encode_json(encoded)
        except Exception:  # progress is only shown, so no value may fail the run
            with suppress(ValueError):  # an integer with more digits than Python will print
                if self.trusted:
                    return _abridged.repr(value)
            return _placeholder(value)
        return encoded

    def _ending(self, ended: RunEnded) -> JsonObject:
        if ended.outcome == "failed":
            record = _failure(ended.error_kind or "internal", ended.retryable)
        else:
            record = {"type": "result", "outcome": ended.outcome, "text": ended.text}
        record["questions"] = [*map(self.event, ended.questions)]
        return record | {"steps": ended.steps, "usage": to_json(ended.usage)}

    def _progress(self, progress: ToolProgress) -> JsonObject:
        within = _Audience(self.show, self.trusted, self._sees_result_of(progress.name))
        record = {"type": "tool_progress", "call_id": progress.call_id, "name": progress.name}
        if not isinstance(progress.event, _EVENTS):
            return record | {"value": within.value(progress.event)}
        inner = within.event(progress.event)
        return inner if inner["type"] == "withheld" else record | {"event": inner}

    def _public(self, value: Any, depth: int) -> object:
        """A user's value may hold ours at any depth, so those are redacted here too."""
        if value is None or isinstance(value, str | bytes | int | float):
            return value
        if depth > MAX_DEPTH:
            raise RecursionError
        if isinstance(value, _EVENTS):
            return self.event(value)
        if isinstance(value, Part):
            return self._part(value) if self._sees(value) else _placeholder(value)
        if isinstance(value, Turn):
            return self._turn(value)
        if isinstance(value, _PRIVATE):
            return _placeholder(value)
        if (fields := _shown_fields(value)) is not None:
            return {name: self._public(item, depth + 1) for name, item in fields.items()}
        if isinstance(value, Sequence | Set | ValuesView):
            return [self._public(item, depth + 1) for item in value]
        return value

    def _turn(self, turn: Turn) -> JsonObject:
        said = {"message": self._message(turn.message), "finish": turn.finish}
        record = said | {"usage": to_json(turn.usage)}
        if self.trusted:  # a model's id can name the account, as Bedrock's ARNs do
            private = {"model": turn.model, "price": turn.price and to_json(turn.price)}
            record |= {name: value for name, value in private.items() if value is not None}
        return record

    def _message(self, message: Message) -> JsonObject:
        parts = [self._part(part) for part in message.parts if self._sees(part)]
        return {"role": message.role, "parts": parts}

    def _part(self, part: Part) -> JsonObject:
        if isinstance(part, Ok | Failure) and not self._sees_result_of(part.name):
            call = {"call_id": part.call_id, "name": part.name}
            if isinstance(part, Ok):
                return {"type": "ok", **call}
            return {"type": "failure", "kind": part.kind, **call}
        record: JsonObject = to_json(part)
        # A stored part leaves defaults out, but a client should not have to know them.
        if isinstance(part, ToolCall | HostedToolCall):
            record.setdefault("input", part.input)
        elif isinstance(part, Ok):
            record.setdefault("value", None)
        if not self.trusted:
            for one in (record, *record.get("attachments", ())):
                for name in _PRIVATE_IN_PARTS:
                    one.pop(name, None)
        return record

    def _sees(self, part: Part) -> bool:
        if isinstance(part, Reasoning):
            return self.show.reasoning
        return self.sees_text or not isinstance(part, Text)

    def _sees_result_of(self, tool: str) -> bool:
        results = self.show.results
        return results if isinstance(results, bool) else tool in results


def _shown_fields(value: Any) -> Mapping[Any, object] | None:
    fields: Sequence[Any]
    if attrs.has(type(value)):
        fields = attrs.fields(type(value))
    elif dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    else:
        return value if isinstance(value, Mapping) else None
    infos = getattr(type(value), "__pydantic_fields__", {})
    hidden = {name for name, info in infos.items() if info.exclude}
    names = [one.name for one in fields if one.repr and one.name[0] != "_"]
    return {name: getattr(value, name) for name in names if name not in hidden}


def sent_as(id: str, parts: Sequence[Text | Image | Document]) -> Message:
    """Keep a front end's id with its message, so that one which is sent twice is known again."""
    origin = Origin(_FRONT_END, "", "", {"id": id})
    return Message("user", [attrs.evolve(parts[0], origin=origin), *parts[1:]])


def _id(message: Message) -> JsonObject:
    origin = getattr(message.parts[0], "origin", None) if message.parts else None
    return {"id": origin.data["id"]} if origin and origin.provider == _FRONT_END else {}


def _placeholder(value: object) -> str:
    return f"<{type(value).__name__}>"


def _failure(kind: str, retryable: bool) -> JsonObject:
    about = {"kind": kind, "message": _FAILURES.get(kind, _MODEL_FAILED), "retryable": retryable}
    return {"type": "error", "outcome": "failed", **about}


def _spent(state: AgentState, trusted: bool) -> JsonObject:
    spent = {"steps": state.steps, "usage": to_json(state.usage)}
    return spent | {"cost": state.cost} if trusted else spent
