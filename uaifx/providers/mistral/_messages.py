"""Lowers messages to Mistral's, whose content is text or a list of typed chunks."""

import hashlib
import re

from uaifx.llm import (
    Document,
    HostedToolCall,
    HostedToolResult,
    Image,
    Json,
    JsonObject,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    UnsupportedError,
)

from .._content import json_text, media_url, result_text, without_none
from ._patches import CALL_ID

_READABLE = re.compile(r"application/(pdf|epub|rtf|vnd\.(openxmlformats|oasis\.opendocument))")


def lower_message(message: Message) -> list[Json]:
    if message.role == "tool":
        return [_result(one.call_id, one.name, result_text(one)) for one in message.tool_results]
    if message.role == "assistant":
        return _model_turn(message)
    chunks = [chunk for part in message.parts if (chunk := _user_chunk(part))]
    if all(chunk["type"] == "text" for chunk in chunks):
        return [{"role": "user", "content": "\n\n".join(chunk["text"] for chunk in chunks)}]
    return [{"role": "user", "content": chunks}]


def _user_chunk(part: Part) -> JsonObject | None:
    match part:
        case Text(text):
            return {"type": "text", "text": text}
        case Image():
            return {"type": "image_url", "image_url": {"url": media_url(part)}}
        case Document() if part.url or _READABLE.match(part.media_type or ""):
            url = media_url(part)
            return without_none(type="document_url", document_url=url, document_name=part.name)
        case Document():
            raise UnsupportedError(
                f"Mistral cannot read {part.name or 'a file'} of type {part.media_type}. "
                "It takes PDF, text and office documents."
            )
    return None  # a cache hint; Mistral caches by itself


def _model_turn(message: Message) -> list[Json]:
    """A hosted tool ran between messages, so a turn that used one goes back as several."""
    hosted = {part.id: part for part in message.parts if isinstance(part, HostedToolCall)}
    natives: list[Json] = []
    said: list[Part] = []
    for part in message.parts:
        if isinstance(part, HostedToolResult) and (call := hosted.pop(part.call_id, None)):
            id = call.id if re.fullmatch(CALL_ID, call.id) else _legal_id(call.id)
            output = part.output if isinstance(part.output, str) else json_text(part.output)
            natives += [_assistant(said, [_call(id, call)]), _result(id, call.name, output)]
            said = []
        else:
            said.append(part)
    return [*natives, _assistant(said, [_call(call.id, call) for call in message.tool_calls])]


def _assistant(parts: list[Part], calls: list[JsonObject]) -> JsonObject:
    text = "".join(part.text for part in parts if isinstance(part, Text))
    if not (text or calls):
        text = "Done."  # a hosted tool had the last word, which no user message may follow
    content: Json = text
    if thoughts := [_thinking(part) for part in parts if isinstance(part, Reasoning)]:
        content = [*thoughts, {"type": "text", "text": text}] if text else thoughts
    return without_none(role="assistant", content=content or None, tool_calls=calls or None)


def _thinking(part: Reasoning) -> JsonObject:
    signature = part.origin.data.get("signature") if part.origin else None
    thinking = [{"type": "text", "text": part.text}]
    return without_none(type="thinking", thinking=thinking, signature=signature)


def _call(id: str, call: ToolCall | HostedToolCall) -> JsonObject:
    function = {"name": call.name, "arguments": json_text(call.input or {})}
    return {"id": id, "type": "function", "function": function}


def _result(id: str, name: str, content: str) -> JsonObject:
    return {"role": "tool", "tool_call_id": id, "name": name, "content": content}


def _legal_id(id: str) -> str:
    return hashlib.sha256(id.encode(errors="surrogatepass")).hexdigest()[:9]
