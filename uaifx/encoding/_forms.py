"""The JSON form of an agent's events and of its result. Each object has a `type`."""

import reprlib
from typing import Any

from uaifx.agents import AgentEvent, AgentState
from uaifx.llm import Failure, Json, JsonObject, encode_json, to_json
from uaifx.tools import ToolOutput, ToolProgress
from uaifx.tools.schema import codec_for

_ANY_VALUE = codec_for(Any)

_abridged = reprlib.Repr()
_abridged.maxother = _abridged.maxstring = 1000


def event_json(event: AgentEvent) -> JsonObject:
    """Progress holds a sub-agent's event under `event`, and anything else under `value`."""
    match event:
        case ToolProgress(inner, call_id=call_id, name=name):
            line = {"type": "tool_progress", "call_id": call_id, "name": name}
            if isinstance(inner, AgentEvent):
                return line | {"event": event_json(inner)}
            return line | {"value": value_json(inner)}
        case ToolOutput(result):
            output = {"type": "tool_output", "result": to_json(result)}
            if isinstance(result, Failure) and (error := result.exception) is not None:
                output["exception"] = {"type": type(error).__name__, "message": str(error)}
            return output
        case _:
            form: JsonObject = to_json(event)
            return form


def result_json(state: AgentState) -> JsonObject:
    return {
        "type": "result",
        "outcome": state.outcome,
        "text": state.text,
        "signals": [{"name": one.name, "value": value_json(one.value)} for one in state.signals],
        "steps": state.steps,
        "usage": to_json(state.usage),
    }


def value_json(value: object) -> Json:
    """`value` as a tool's result would be encoded or, if it has no JSON form, its repr."""
    try:
        form = _ANY_VALUE.encode(value)
        encode_json(form)
    except Exception:  # progress is only shown, so no value may fail the run
        try:
            return _abridged.repr(value)
        except ValueError:  # an integer with more digits than Python will print
            return f"<{type(value).__name__}>"
    return form
