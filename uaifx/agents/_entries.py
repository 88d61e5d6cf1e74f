"""The entries of a journal, version 1. Each is a JSON object, told apart by its first key.

| Entry                                    | Says                                                 |
| ---------------------------------------- | ---------------------------------------------------- |
| `version`                                | The format of the entries that follow                |
| `run`, `version`                         | A run with this random id started                    |
| `message`                                | A prompt, correction or summary, or imported history |
| `turn`, the rest of a `Turn`, `outcome`  | The model answered with these parts                  |
| `answer`, `at`                           | The call at this position of the turn got an answer  |
| `waits`, `resume`                        | That call asks a person who is there, or has asked   |
| `began`, `resume`                        | It begins. With `resume` it may run again            |
| `result`, `at`                           | It ended, or was suspended                           |
| `inner`                                  | An event of a sub-agent                              |
| `used`                                   | The bill of a summary or of a sub-agent's turn       |
| `ended`, `error`, `retryable`            | The run ended with this outcome                      |
| `ended`, `withdraws`                     | And its last messages were refused, and are left out |

An entry leaves out what the earlier ones imply, such as a result's call id or a turn's model when
it is that of the turn before. That keeps a journal near the size of its history. A result that
was cut for the model is stored with its `whole`, and a message with the `wholes` of its parts.
"""

import typing
from collections.abc import Callable, Iterable
from typing import Any

import attrs

from uaifx.llm import (
    Failure,
    Json,
    JsonObject,
    Message,
    ModelEvent,
    Ok,
    Part,
    ToolCall,
    ToolResult,
    Turn,
    decode_json,
    encode_json,
    from_json,
    to_json,
)
from uaifx.llm._messages import answering
from uaifx.tools import Answer, ToolOutput, ToolProgress
from uaifx.tools._whole import keep_whole

from ._events import (
    AgentEvent,
    AnswerReceived,
    Compacted,
    MessageReceived,
    ToolStarted,
    TurnRejected,
)
from ._round import Slot, blank_resumption

VERSION = 1

_EVENTS: dict[str, type] = {
    "output": ToolOutput,
    "started": ToolStarted,
    "received": MessageReceived,
    "rejected": TurnRejected,
    "compacted": Compacted,
}
_TAGS = {kind: tag for tag, kind in _EVENTS.items()}


def entries_for(history: Iterable[Message]) -> list[bytes]:
    """The entries of a journal that holds `history`, open questions included."""
    messages = map(message_json, history)
    return [encode_json(entry) for entry in ({"version": VERSION}, *messages)]


def turn_json(turn: Turn, before: Turn | None) -> JsonObject:
    rest: JsonObject = to_json(turn)
    entry = {"turn": rest.pop("message")["parts"]}
    if usage := {name: count for name, count in rest.pop("usage").items() if count is not None}:
        entry["usage"] = usage
    if turn.finish == _usual_finish(turn.message):
        del rest["finish"]
    if before is not None and (before.model, before.price) == (turn.model, turn.price):
        rest.pop("price", None)
        rest.pop("model", None)
    else:
        rest["model"] = turn.model
    return entry | rest


def turn_from(entry: JsonObject, before: Turn | None) -> Turn:
    rest = {name: value for name, value in entry.items() if name not in ("turn", "outcome")}
    turn = from_json({"message": {"role": "assistant", "parts": entry["turn"]}, **rest}, Turn)
    implied: dict[str, Any] = {} if "finish" in rest else {"finish": _usual_finish(turn.message)}
    if before is not None and "model" not in rest:
        implied |= {"model": before.model, "price": before.price}
    return attrs.evolve(turn, **implied)


def _usual_finish(message: Message) -> str:
    return "tool_calls" if message.tool_calls else "stop"


def result_json(result: ToolResult) -> JsonObject:
    data = {k: v for k, v in to_json(result).items() if k not in ("call_id", "name")}
    if isinstance(result, Ok) and result.whole:
        data["whole"] = result_json(result.whole())
    return data


def result_from(data: Json, call_id: str, name: str) -> ToolResult:
    rest = {key: value for key, value in data.items() if key != "whole"}
    result = answering(call_id, name, from_json(rest, ToolResult))
    return _with_whole(result, data["whole"]) if "whole" in data else result


def message_json(message: Message) -> JsonObject:
    wholes = [
        [at, result_json(part.whole())]
        for at, part in enumerate(message.parts)
        if isinstance(part, Ok) and part.whole
    ]
    return {"message": to_json(message), **({"wholes": wholes} if wholes else {})}


def message_from(entry: JsonObject) -> Message:
    message = from_json(entry["message"], Message)
    parts = list(message.parts)
    for at, whole in entry.get("wholes", ()):
        parts[at] = _with_whole(parts[at], whole)
    return attrs.evolve(message, parts=parts)


def _with_whole(cut: Part, data: Json) -> Ok:
    if isinstance(cut, Ok) and isinstance(whole := result_from(data, cut.call_id, cut.name), Ok):
        return attrs.evolve(cut, whole=keep_whole(whole))
    raise ValueError("only an Ok can have been cut")


def resumption_json(resumption: Failure, slot: Slot) -> Json:
    """`true` stands for one that remembers nothing but the key that the call has anyway."""
    remembered = [value for value in (resumption.suspension or {}).values() if value]
    return remembered == [slot.key] or result_json(resumption)


def resumption_from(data: Json, call: ToolCall) -> Failure:
    if data is True:
        return blank_resumption(call)
    return attrs.evolve(from_json(data, Failure), call_id=call.id, name=call.name)


def answer_json(answer: Answer) -> list[Json]:
    return [answer.question_id, answer.approved, answer.value]


def event_json(event: object, plain: Callable[[object], Json]) -> JsonObject:
    if isinstance(event, ModelEvent):
        return {"model": to_json(event)}
    if isinstance(event, ToolProgress):
        return {"progress": event_json(event.event, plain), "of": [event.call_id, event.name]}
    if isinstance(event, AnswerReceived):
        return {"answer": answer_json(event.answer)}
    if tag := _TAGS.get(type(event)):
        return {tag: to_json(event)}
    return {"plain": plain(event)}


def event_from(data: JsonObject) -> Any:
    match data:
        case {"model": event}:
            return from_json(event, ModelEvent)
        case {"progress": inner, "of": [call_id, name]}:
            return ToolProgress(event_from(inner), call_id=call_id, name=name)
        case {"answer": answer}:
            return AnswerReceived(Answer(*answer))
        case {"plain": value}:
            return value
    ((tag, fields),) = data.items()
    return from_json(fields, _EVENTS[tag])


def dump_event(event: AgentEvent, plain: Callable[[object], Json]) -> bytes:
    """An event that a run shows, for a follower in another process.

    `plain` gives the JSON of a value of the user's that a tool emitted.
    """
    return encode_json(event_json(event, plain))


def load_event(data: bytes) -> AgentEvent:
    """The inverse of `dump_event`, except that the user's values stay JSON."""
    return typing.cast(AgentEvent, event_from(decode_json(data)))
