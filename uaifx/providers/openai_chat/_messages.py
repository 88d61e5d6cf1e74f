"""Lowers one message to Chat Completions."""

from typing import Literal, TypeAlias

from uaifx.llm import (
    CacheHint,
    Document,
    Failure,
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

from .._caching import cache_control
from .._content import json_text, media_url, result_text, without_none
from .._openai import BREAKPOINT, checked_image_url, file_name, plain_content

Dialect: TypeAlias = Literal[
    "openai",
    "openai-breakpoints",
    "openai-azure",
    "openrouter",
    "openrouter-marked",
    "ollama",
    "no-files",
    "compatible",
]
"""What sets servers apart in how they take files and cache hints."""


def chat_messages(message: Message, dialect: Dialect) -> list[Json]:
    if message.role == "assistant":
        return [_assistant(message)]
    blocks: list[JsonObject] = []
    results: list[tuple[str, list[JsonObject]]] = []
    for part in message.parts:
        if isinstance(part, CacheHint):
            _mark(blocks, part, dialect)
        elif isinstance(part, Text | Image | Document):
            blocks.append(_block(part, dialect))
        elif isinstance(part, Ok | Failure):
            blocks = [{"type": "text", "text": result_text(part)}]
            results.append((part.call_id, blocks))
    # Marks move on with each turn, and a message must keep its shape when it loses one.
    content = _listed_content if dialect == "openrouter-marked" else plain_content
    if message.role != "tool":
        return [{"role": message.role, "content": content(blocks)}]
    return [
        {"role": "tool", "tool_call_id": id, "content": content(result)} for id, result in results
    ]


def _listed_content(blocks: list[JsonObject]) -> Json:
    """Claude refuses a blank block."""
    return [block for block in blocks if block.get("text", "-").strip()] or plain_content(blocks)


def _mark(blocks: list[JsonObject], hint: CacheHint, dialect: Dialect) -> None:
    """Other servers cache by themselves."""
    if dialect == "openai-breakpoints" and blocks and blocks[-1].get("text") != "":
        blocks[-1] |= BREAKPOINT
    elif dialect == "openrouter-marked":
        # Only text can be marked.
        text = next((block for block in reversed(blocks) if block.get("text", "").strip()), {})
        text["cache_control"] = cache_control(hint.ttl)


def _block(part: Text | Image | Document, dialect: Dialect) -> JsonObject:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Image):
        url = checked_image_url(part) if dialect.startswith("openai") else media_url(part)
        if dialect == "ollama" and not url.startswith("data:"):
            raise UnsupportedError("Ollama fetches no URL. Pass the image's bytes instead.")
        return {"type": "image_url", "image_url": {"url": url}}
    if dialect in ("no-files", "ollama", "openai-azure"):
        raise UnsupportedError("This provider takes no PDF or other document but plain text.")
    if part.media_type not in (None, "application/pdf") or (
        part.url and not dialect.startswith("openrouter")
    ):
        raise UnsupportedError(
            "Chat Completions takes a document only as the bytes of a PDF or of plain text."
        )
    file = {"filename": file_name(part, ".pdf"), "file_data": media_url(part)}
    return {"type": "file", "file": file}


def _assistant(message: Message) -> JsonObject:
    calls = [_call(call) for call in message.tool_calls]
    native = without_none(
        role="assistant", content=message.text or (None if calls else ""), tool_calls=calls or None
    )
    for part in message.parts:
        if isinstance(part, Reasoning) and part.origin:
            native |= part.origin.data  # whole fields of the message, as the server wants them
    return native


def _call(call: ToolCall) -> JsonObject:
    function = {"name": call.name, "arguments": json_text(call.input)}
    signature = call.origin.data.get("extra_content") if call.origin else None
    return without_none(id=call.id, type="function", function=function, extra_content=signature)
