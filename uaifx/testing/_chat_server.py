"""The server's side of Chat Completions: it reads requests and writes replies. No I/O."""

import base64
from collections.abc import Iterator
from contextlib import suppress

import attrs
import httpx

from uaifx.llm import (
    Document,
    ErrorKind,
    Failure,
    ForceTool,
    Image,
    Json,
    JsonObject,
    Message,
    Model,
    ModelError,
    ModelEvent,
    Ok,
    OutputSchema,
    Part,
    Reasoning,
    ReasoningDelta,
    Request,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    ToolDescriptor,
    ToolResult,
    Turn,
    decode_json,
    encode_json,
)
from uaifx.llm._messages import answering

from ._scripted import deltas

_FINISHES = ("stop", "tool_calls", "length", "content_filter")
_REFUSALS: dict[ErrorKind, tuple[int, str]] = {
    "authentication": (401, "invalid_api_key"),
    "content_filter": (400, "content_filter"),
    "context_length": (400, "context_length_exceeded"),
    "invalid_request": (400, "invalid_request_error"),
    "not_found": (404, "model_not_found"),
    "overloaded": (503, "overloaded"),
    "quota": (429, "insufficient_quota"),
    "rate_limit": (429, "rate_limit_exceeded"),
    "server": (500, "server_error"),
}


@attrs.frozen
class Response:
    chunks: list[bytes]
    failure: Exception | None = None
    """What follows the chunks in place of a clean end. With none, it comes before the status."""
    status: int = 200
    headers: dict[str, str] = attrs.Factory(lambda: {"content-type": "text/event-stream"})


def response_for(turn: Turn, error: Exception | None) -> Response:
    if turn.finish not in _FINISHES:
        raise ValueError(f"Chat Completions has no finish reason {turn.finish!r}.")
    for part in turn.message.parts:
        if not isinstance(part, Text | Reasoning | ToolCall):
            raise ValueError(f"Chat Completions cannot stream a {type(part).__name__}.")
    chunks = [*map(delta_chunk, deltas(turn))]
    if error is None:
        return Response([*chunks, *_ending(turn)])
    if not isinstance(error, ModelError):
        return Response(chunks, error)
    if error.kind == "incomplete":
        return Response(chunks)
    if error.kind not in _REFUSALS:
        lost = {"timeout": httpx.ReadTimeout, "connection": httpx.ReadError}.get(error.kind)
        return Response(chunks, lost(error.message) if lost else error)
    status, code = _REFUSALS[error.kind]
    if chunks:
        return Response([*chunks, _event({"error": {"message": error.message, "code": code}})])
    return refusal(error.status or status, error.message, error.retry_after, code)


def refusal(status: int, message: str, retry_after: float | None, code: str = "") -> Response:
    headers = {"content-type": "application/json"}
    if retry_after is not None:
        headers["retry-after"] = f"{retry_after:g}"
    body = encode_json({"error": {"message": message, "code": code}})
    return Response([body], None, status, headers)


def delta_chunk(event: ModelEvent) -> bytes:
    delta: JsonObject = {}
    match event:
        case TextDelta(text):
            delta["content"] = text
        case ReasoningDelta(text):
            delta["reasoning"] = text
        case ToolCallDelta(id, name, arguments, index):
            function = {"name": name, "arguments": arguments}
            delta["tool_calls"] = [{"index": index, "id": id, "function": function}]
    return _event({"choices": [{"index": 0, "delta": delta}]})


def _ending(turn: Turn) -> Iterator[bytes]:
    yield _event({"choices": [{"index": 0, "delta": {}, "finish_reason": turn.finish}]})
    usage = turn.usage
    counts = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "prompt_tokens_details": {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
    yield _event({"choices": [], "usage": counts})
    yield b"data: [DONE]\n\n"


def _event(chunk: JsonObject) -> bytes:
    return b"data: %s\n\n" % encode_json(chunk)


def request_in(body: JsonObject, model: Model) -> Request:
    """As much of the neutral request as the native one still shows."""
    messages = _messages(body["messages"])
    system = messages.pop(0) if messages[0].role == "system" else None
    choice = body.get("tool_choice")
    output = body.get("response_format", {}).get("json_schema")
    return Request(
        attrs.evolve(model, id=body["model"]),
        system=system,
        messages=messages,
        tools=[ToolDescriptor(**t["function"]) for t in body.get("tools", ()) if "function" in t],
        tool_choice=ForceTool(choice["function"]["name"]) if isinstance(choice, dict) else choice,
        parallel_tool_calls=body.get("parallel_tool_calls"),
        max_tokens=body.get("max_tokens", body.get("max_completion_tokens")),
        temperature=body.get("temperature"),
        top_p=body.get("top_p"),
        stop=body.get("stop", ()),
        reasoning=body.get("reasoning_effort"),
        output_schema=output and OutputSchema(output["name"], output["schema"]),
    )


def _messages(natives: list[JsonObject]) -> list[Message]:
    messages: list[Message] = []
    names: dict[str, str] = {}
    for native in natives:
        parts = _parts(native.get("content"))
        if native["role"] == "tool":
            id, text = native["tool_call_id"], Message("user", parts).text
            earlier = messages.pop().parts if messages[-1].role == "tool" else ()
            parts = [*earlier, answering(id, names[id], _result(text))]
        for call in native.get("tool_calls", ()):
            names[call["id"]] = name = call["function"]["name"]
            input = _parsed(text := call["function"]["arguments"])
            parts.append(ToolCall(call["id"], name, input if isinstance(input, dict) else text))
        messages.append(Message(native["role"], parts))
    return messages


def _parts(content: str | list[JsonObject] | None) -> list[Part]:
    if isinstance(content, list):
        return [*map(_part, content)]
    return [Text(content)] if content else []


def _part(block: JsonObject) -> Part:
    if block["type"] == "text":
        return Text(block["text"])
    is_image = block["type"] == "image_url"
    kind = Image if is_image else Document
    url = block["image_url"]["url"] if is_image else block["file"]["file_data"]
    if not url.startswith("data:"):
        return kind(url=url)
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return kind(base64.b64decode(data), media_type)


def _result(text: str) -> ToolResult:
    match value := _parsed(text):
        case {"error": kind, "reason": str(reason), **rest} if not rest:
            return Failure(kind, reason)
    return Ok(value)


def _parsed(text: str) -> Json:
    with suppress(ValueError):
        return decode_json(text)
    return text
