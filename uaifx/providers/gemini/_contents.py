"""Lowers messages to Gemini's `contents`."""

import mimetypes
import re

from uaifx.llm import (
    Document,
    HostedToolCall,
    HostedToolResult,
    Image,
    Json,
    JsonObject,
    Message,
    Ok,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    UnsupportedError,
    encode_json,
)

from .._content import base64_text, json_text, media_type, without_none
from .._history import encoded_with_answers
from ._hosted import native_part

_READABLE = re.compile(r"application/pdf|(image|audio|video|text)/")
# In a response `$ref` points to a file, and every number is read as a double.
_MISREAD = re.compile(rb'"\$ref":|[:,\[]-?\d{16}')


def contents(messages: tuple[Message, ...]) -> list[Json]:
    """One content for each message. A response has an id only if Gemini gave its call one."""
    return encoded_with_answers(messages, _content, _content, "id")


def _content(message: Message, of_calls: tuple[Json, ...] = ()) -> list[Json]:
    if message.role == "tool":
        remaining = iter(of_calls)
        parts = [_response(result, next(remaining, None)) for result in message.tool_results]
    else:
        parts = [native for part in message.parts if (native := _part(part))]
    role = "model" if message.role == "assistant" else "user"
    return [{"role": role, "parts": parts}] if parts else []


def _part(part: Part) -> JsonObject | None:
    if isinstance(part, HostedToolCall | HostedToolResult):
        return native_part(part)
    if not isinstance(part, Text | Reasoning | ToolCall | Image | Document):
        return None  # a cache hint; Gemini caches by itself
    own = part.origin.data if part.origin else {}
    signed = without_none(thoughtSignature=own.get("thoughtSignature"))
    match part:
        case ToolCall():
            call = without_none(id=own.get("id"), name=part.name, args=part.input)
            return {"functionCall": call, **signed}
        case Image() | Document():
            return _file(part) | signed
    if not (part.text or signed):
        return None
    return {
        "text": part.text,
        **({"thought": True} if isinstance(part, Reasoning) else {}),
        **signed,
    }


def _response(result: ToolResult, id: str | None) -> JsonObject:
    # Always wrapped: in a bare object, a key named "output" or "error" would be taken for ours.
    if isinstance(result, Ok):
        response = {"output": result.value}
        if not isinstance(result.value, str) and _MISREAD.search(encode_json(response)):
            response = {"output": json_text(result.value)}
        files = [_file(file) for file in result.attachments]
    else:
        response, files = {"error": {"kind": result.kind, "reason": result.reason}}, []
    native = without_none(id=id, name=result.name, response=response, parts=files or None)
    return {"functionResponse": native}


def _file(file: Image | Document) -> JsonObject:
    if file.url is None:
        if file.origin is None and not _READABLE.match(file.media_type or ""):
            raise UnsupportedError(
                f"Gemini cannot read {file.name or 'a file'} of type {file.media_type}. "
                "It takes PDF, text, images, audio and video."
            )
        kind = media_type(file) if isinstance(file, Image) else file.media_type
        return {"inlineData": {"mimeType": kind, "data": base64_text(file)}}
    kind = file.media_type or mimetypes.guess_type(re.split("[?#]", file.url)[0])[0]
    return {"fileData": without_none(fileUri=file.url, mimeType=kind)}
