"""How a typed answer is asked for and read. `generate_as` and `agent(output=)` share it. No I/O."""

import re
from collections.abc import Collection, Container
from typing import Any, Literal, TypeAlias

from typing_extensions import TypedDict

from uaifx.llm import (
    ForceTool,
    HostedToolCall,
    HostedToolResult,
    Json,
    JsonObject,
    Message,
    OutputSchema,
    Request,
    Text,
    ToolDescriptor,
    Turn,
    decode_json,
    encode_json,
)
from uaifx.tools.schema import Codec, SchemaMismatch, codec_for, codec_from_schema
from uaifx.wire._limits import has_too_many_values

Mode: TypeAlias = Literal["auto", "native", "tool"]
Way: TypeAlias = Literal["native", "forced tool", "offered tool"]

_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_DEFINITIONS = ("$defs", "definitions")


def ways_to_ask(request: Request, mode: Mode) -> tuple[Way, ...]:
    """Best first. A model that lacks one raises `UnsupportedError` before anything is sent.

    Some models cannot be forced while they reason, and a forced one could not search first.
    """
    by_tool: tuple[Way, ...] = (
        ("offered tool",) if request.tools else ("forced tool", "offered tool")
    )
    match mode:
        case "native":
            return ("native",)
        case "auto" if request.model.capabilities.structured_output:
            return ("native", *by_tool)
        case "auto" | "tool":
            return by_tool
    raise ValueError(f"mode is auto, native or tool; not {mode!r}.")


class Shape:
    """The type or JSON Schema of an answer.

    Providers want an object with named fields at the root, so anything else goes in a box,
    `{"value": ...}`. `name` is that of the tool that takes the answer, and is not among `taken`.
    """

    def __init__(self, kind: Any, taken: Container[str] = ()) -> None:
        self.name = "answer"
        while self.name in taken:
            self.name = f"final_{self.name}"
        is_schema = isinstance(kind, dict)
        self._codec: Codec[Any] = codec_from_schema(kind) if is_schema else codec_for(kind)
        schema = kind if is_schema else self._codec.schema
        self.boxed = not schema.get("properties") or schema.get("type", "object") != "object"
        if self.boxed and is_schema:
            self._codec = codec_from_schema(_in_a_box(kind))
        elif self.boxed:
            make_class: Any = TypedDict
            self._codec = codec_for(make_class("Answer", {"value": kind}))
        self._schema = self._codec.schema
        self.fields: Collection[str] = self._schema["properties"]
        purpose = "Give the final answer with this tool, not in text."
        self.tool = ToolDescriptor(self.name, purpose, self._schema)

    def phrased(self, request: Request, way: Way) -> Request:
        if way == "native":
            return request.evolve(output_schema=OutputSchema(self.name, self._schema))
        tools = (*request.tools, self.tool)
        if way == "forced tool":
            return request.evolve(tools=tools, tool_choice=ForceTool(self.name))
        return request.evolve(tools=tools, system=(*request.system, self.advice(way)))

    def advice(self, way: Way) -> str:
        if way == "native":  # not every server shows the schema to its model
            return f"Answer again, with only JSON that fits {encode_json(self._schema).decode()}"
        return f"Give your answer by calling the `{self.name}` tool, once."

    def value_in(self, turn: Turn) -> Any:
        """Raises `SchemaMismatch`, with words for the model."""
        answer = self._answer_in(turn)
        if self.boxed:
            boxed = answer if isinstance(answer, dict) else {"value": answer}
            return self._codec.decode(boxed)["value"]
        if isinstance(answer, str):  # the codec would read an empty one as {}
            raise SchemaMismatch("expected an object, got a string")
        return self._codec.decode(answer)

    def _answer_in(self, turn: Turn) -> Json:
        if calls := turn.tool_calls:
            if any(call.name != self.name for call in calls):
                raise SchemaMismatch("no other tool can be called here")
            if any(call.input != calls[0].input for call in calls):
                raise SchemaMismatch(f"expected one call that holds everything, got {len(calls)}")
            if not isinstance(text := calls[0].input, str):
                return text
        else:
            text = _last_words(turn.message).strip()
        if has_too_many_values(text):
            raise SchemaMismatch("it is far too large")
        try:
            return decode_json(fenced[1] if (fenced := _FENCE.fullmatch(text)) else text)
        except ValueError as error:
            raise SchemaMismatch(f"expected JSON and nothing else ({error})") from None


def _in_a_box(schema: JsonObject) -> JsonObject:
    """Definitions move to the new root, and every other local reference follows the schema."""
    lifted = {key: schema[key] for key in ("$schema", "$id", *_DEFINITIONS) if key in schema}
    inner = {key: value for key, value in schema.items() if key not in lifted}
    box = {"type": "object", "required": ["value"], "additionalProperties": False}
    return dict(_repointed({**lifted, **box, "properties": {"value": inner}}))


def _repointed(node: Json) -> Json:
    if isinstance(node, list):
        return [*map(_repointed, node)]
    if not isinstance(node, dict):
        return node
    moved = {key: _repointed(value) for key, value in node.items()}
    if isinstance(target := node.get("$ref"), str):
        root, *steps = target.split("/")
        if root == "#" and not (steps and steps[0] in _DEFINITIONS):
            moved["$ref"] = "/".join(["#/properties/value", *steps])
    return moved


def _last_words(message: Message) -> str:
    """What leads up to a provider's tool, such as "Let me search", is not the answer."""
    passages: list[list[str]] = [[]]
    for part in message.parts:
        if isinstance(part, Text):
            passages[-1].append(part.text)
        elif isinstance(part, HostedToolCall | HostedToolResult):
            passages.append([])
    return next(filter(str.strip, map("".join, reversed(passages))), "")
