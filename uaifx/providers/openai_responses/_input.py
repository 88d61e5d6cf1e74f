"""Lowers one message to input items. Messages and calls go without their item ids, which would
tie them to reasoning that the server did not store."""

import functools

from uaifx.llm import (
    CacheHint,
    Document,
    Failure,
    HostedToolCall,
    HostedToolResult,
    Image,
    Json,
    JsonObject,
    Message,
    Ok,
    Reasoning,
    Text,
    ToolCall,
    UnsupportedError,
)
from uaifx.llm._memo import quick_key

from .._content import json_text, media_url, result_text, without_none
from .._history import encoded_with_answers
from .._openai import BREAKPOINT, checked_image_url, file_name, plain_content
from .._repairs import inlined_text
from ._hosted import replayed

_OFFICE = "application/vnd.openxmlformats-officedocument"
_FILE_SUFFIXES = {
    "application/pdf": ".pdf",
    "application/rtf": ".rtf",
    "application/msword": ".doc",
    "application/vnd.ms-excel": ".xls",
    "application/vnd.ms-powerpoint": ".ppt",
    "application/vnd.oasis.opendocument.text": ".odt",
    f"{_OFFICE}.wordprocessingml.document": ".docx",
    f"{_OFFICE}.spreadsheetml.sheet": ".xlsx",
    f"{_OFFICE}.presentationml.presentation": ".pptx",
}


def input_items(messages: tuple[Message, ...], *, hints: bool) -> list[Json]:
    """`hints` says whether the model takes cache breakpoints."""
    key, lower = quick_key(_items, hints), functools.partial(_items, hints=hints)
    return encoded_with_answers(messages, key, lower, "caller")


def _items(message: Message, of_calls: tuple[Json, ...] = (), *, hints: bool) -> list[Json]:
    """The result of a call that hosted code made names that caller too."""
    if message.role == "assistant":
        return _model_items(message)
    blocks: list[JsonObject] = []
    outputs: list[tuple[str, list[JsonObject]]] = []
    for part in message.parts:
        if isinstance(part, CacheHint):
            if hints and blocks:
                blocks[-1] |= BREAKPOINT
        elif isinstance(part, Text | Image | Document):
            blocks.append(_block(part))
        elif isinstance(part, Ok | Failure):
            files = part.attachments if isinstance(part, Ok) else ()
            blocks = [_block(Text(result_text(part))), *(_block(inlined_text(f)) for f in files)]
            outputs.append((part.call_id, blocks))
    if message.role != "tool":
        return [{"type": "message", "role": message.role, "content": plain_content(blocks)}]
    return [
        without_none(
            type="function_call_output", call_id=id, output=plain_content(output), caller=caller
        )
        for (id, output), caller in zip(outputs, of_calls or [None] * len(outputs), strict=False)
    ]


def _block(part: Text | Image | Document) -> JsonObject:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if isinstance(part, Image):
        return {"type": "input_image", "image_url": checked_image_url(part), "detail": "auto"}
    if part.url:
        return {"type": "input_file", "file_url": part.url}
    if (suffix := _FILE_SUFFIXES.get(part.media_type or "")) is None:
        raise UnsupportedError(
            f"The Responses API takes PDF, office and text documents, not {part.media_type}."
        )
    return {"type": "input_file", "filename": file_name(part, suffix), "file_data": media_url(part)}


def _model_items(message: Message) -> list[JsonObject]:
    items: list[JsonObject] = []
    for part in message.parts:
        match part:
            case Text(text):
                _say(items, text, _data(part))
            case Reasoning():
                items.append(_reasoning(part))
            case ToolCall(id, name, input):
                call = {"call_id": id, "name": name, "arguments": json_text(input)}
                items.append({"type": "function_call", **call, **_data(part)})
            case HostedToolCall() | HostedToolResult():
                _say(items, replayed(part, items), {})
    return items


def _say(items: list[JsonObject], text: str, data: JsonObject) -> None:
    """Neighbouring texts are one message, since citations cut a sentence into several."""
    if not text:
        return
    last = items[-1] if items else {}
    if last.get("role") == "assistant" and last.get("phase") == data.get("phase"):
        last["content"] += text
    else:
        items.append({"type": "message", "role": "assistant", "content": text, **data})


def _reasoning(part: Reasoning) -> JsonObject:
    item = {"type": "reasoning", "summary": [], **_data(part)}
    if item.pop("plain", False):
        item["content"] = [{"type": "reasoning_text", "text": part.text}]
    elif part.text:
        item["summary"] = [{"type": "summary_text", "text": part.text}]
    return item


def _data(part: Text | Reasoning | ToolCall) -> JsonObject:
    return part.origin.data if part.origin else {}
