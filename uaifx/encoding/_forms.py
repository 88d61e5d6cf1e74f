"""The JSON records of a run: its events, then its result or its error. Each has a `type`.

Unless the reader is `trusted`, a record leaves out what is the server's own business: providers'
opaque data, what resuming needs, exceptions, and the words of a provider's errors.
"""

import dataclasses
import reprlib
import typing
from collections.abc import Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from typing import Any

import attrs

from uaifx.agents import AgentEvent, AgentState, MessageReceived, open_questions
from uaifx.llm import (
    MAX_DEPTH,
    Conversation,
    Failure,
    HostedToolCall,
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
    ReasoningDelta,
    Request,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    TurnComplete,
    TurnReset,
    encode_json,
    to_json,
)
from uaifx.observe import (
    CustomMetric,
    Throughput,
    TimeToCompletion,
    TimeToFirstToken,
    TokenTotals,
)
from uaifx.tools import Asked, Question, ToolOutput, ToolProgress
from uaifx.tools.schema import codec_for

RECORDS_VERSION = 1

_ANY_VALUE = codec_for(Any)
_METRICS = {
    TimeToFirstToken: "time_to_first_token",
    Throughput: "throughput",
    TokenTotals: "token_totals",
    TimeToCompletion: "time_to_completion",
    CustomMetric: "custom",
}
_EVENTS = (*typing.get_args(AgentEvent), Question, Asked, *_METRICS)
_PRIVATE = (BaseException, Origin, Model, Request, AgentState)
_PRIVATE_IN_PARTS = ("origin", "suspension", "output")  # a hosted tool's output can be encrypted
_MODEL_FAILED = "The model could not answer."

_abridged = reprlib.Repr()
_abridged.maxother = _abridged.maxstring = 1000


def start_json() -> JsonObject:
    """The first record of a stream. It has the version of the others' format."""
    return {"type": "start", "version": RECORDS_VERSION}


def event_json(event: object, *, trusted: bool = False) -> JsonObject:
    """The record of any event. One of your own becomes `custom`, so it cannot pass for ours."""
    match event:
        case TextDelta():
            return {"type": "text_delta", "text": event.text, "index": event.index}
        case ReasoningDelta():
            return {"type": "reasoning_delta", "text": event.text, "index": event.index}
        case ToolProgress(inner, call_id=call_id, name=name):
            record = {"type": "tool_progress", "call_id": call_id, "name": name}
            if isinstance(inner, _EVENTS):
                return record | {"event": event_json(inner, trusted=trusted)}
            return record | {"value": value_json(inner, trusted=trusted)}
        case ToolCallDelta():
            return dict(to_json(event))
        case PartComplete(part, index):
            return {"type": "part_complete", "part": _part_json(part, trusted), "index": index}
        case TurnComplete(turn):
            said = _message_json(turn.message, trusted)
            form = {"message": said, "finish": turn.finish, "usage": to_json(turn.usage)}
            return {"type": "turn_complete", "turn": form}
        case TurnReset(kind, why):
            return {"type": "turn_reset", "kind": kind, "reason": why if trusted else _MODEL_FAILED}
        case ToolOutput(result):
            output = {"type": "tool_output", "result": _part_json(result, trusted)}
            if trusted and isinstance(result, Failure) and (error := result.exception) is not None:
                output["exception"] = {"type": type(error).__name__, "message": str(error)}
            return output
        case MessageReceived(message):
            return {"type": "message_received", "message": _message_json(message, trusted)}
        case Asked():
            return event_json(event.question, trusted=trusted)
        case Question(kind, call, schema):
            about = {"call": _part_json(call, trusted), "answer_schema": schema}
            return {"type": "question", "id": event.id, "kind": kind, **about}
    if metric := _METRICS.get(type(event)):
        return {"type": "metric", "metric": metric, **_ANY_VALUE.encode(event)}
    value = value_json(event, trusted=trusted)
    return {"type": "custom", "name": type(event).__name__, "value": value}


def result_json(state: object, *, trusted: bool = False) -> JsonObject:
    """The last record of a stream that raised nothing, from its state."""
    record: JsonObject = {"type": "result"}
    match state:
        case AgentState():
            signals = [
                {"name": one.name, "value": value_json(one.value, trusted=trusted)}
                for one in state.signals
            ]
            questions = [event_json(one, trusted=trusted) for one in open_questions(state.history)]
            record |= {"outcome": state.outcome, "text": state.text}
            record |= {"signals": signals, "questions": questions, **_cost(state)}
        case Conversation():
            with suppress(IncompleteError):
                turn = state.turn
                record |= {"finish": turn.finish, "text": turn.text, "usage": to_json(turn.usage)}
        case tuple():  # of `merge`
            record["results"] = [result_json(one, trusted=trusted) for one in state]
    return record


def error_json(error: Exception, state: object = None, *, trusted: bool = False) -> JsonObject:
    """The last record of a stream that raised `error`."""
    if isinstance(error, ModelError):
        kind, message, retryable = str(error.kind), _MODEL_FAILED, error.retryable
    else:
        kind, message, retryable = "internal", "The run failed with an internal error.", False
    record = {
        "type": "error",
        "outcome": "failed",
        "kind": kind,
        "message": str(error) if trusted else message,
        "retryable": retryable,
    }
    return record | _cost(state) if isinstance(state, AgentState) else record


def value_json(value: object, *, trusted: bool = False) -> Json:
    """`value` as a tool's result would be encoded.

    If it has no JSON form, the name of its class stands for it or, if `trusted`, its repr.
    """
    try:
        form = _ANY_VALUE.encode(value if trusted else _public(value, 0))
        encode_json(form)
    except Exception:  # progress is only shown, so no value may fail the run
        with suppress(ValueError):  # an integer with more digits than Python will print
            if trusted:
                return _abridged.repr(value)
        return _placeholder(value)
    return form


def _public(value: Any, depth: int) -> object:
    """A user's value may hold ours at any depth, so those are redacted here too."""
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, _EVENTS):
        return event_json(value)
    if isinstance(value, Part):
        return _part_json(value, False)
    if isinstance(value, _PRIVATE):
        return _placeholder(value)
    if (fields := _shown_fields(value)) is not None:
        return {name: _public(item, depth + 1) for name, item in fields.items()}
    if isinstance(value, Sequence | Set | ValuesView):
        return [_public(item, depth + 1) for item in value]
    return value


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
    return {one.name: getattr(value, one.name) for one in fields if one.repr and one.name[0] != "_"}


def _placeholder(value: object) -> str:
    return f"<{type(value).__name__}>"


def _cost(state: AgentState) -> JsonObject:
    return {"steps": state.steps, "usage": to_json(state.usage)}


def _message_json(message: Message, trusted: bool) -> JsonObject:
    return {"role": message.role, "parts": [_part_json(part, trusted) for part in message.parts]}


def _part_json(part: Part, trusted: bool) -> JsonObject:
    form: JsonObject = to_json(part)
    # The stored form leaves defaults out, but a client should not have to know them.
    if isinstance(part, ToolCall | HostedToolCall):
        form.setdefault("input", part.input)
    elif isinstance(part, Ok):
        form.setdefault("value", None)
    if not trusted:
        for one in (form, *form.get("attachments", ())):
            for name in _PRIVATE_IN_PARTS:
                one.pop(name, None)
    return form
