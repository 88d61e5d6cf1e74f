"""Lowers a request to the Messages API."""

import functools
import re
from collections.abc import Callable, Iterable

from uaifx.llm import (
    Document,
    Failure,
    HostedToolCall,
    HostedToolResult,
    Image,
    Json,
    JsonObject,
    Message,
    Ok,
    Part,
    Reasoning,
    Request,
    Text,
    ToolCall,
    ToolDescriptor,
    UnsupportedError,
)
from uaifx.wire import Decoder, Patch, Protocol, encoded_once

from .._blocks import checked_image_type, empty_document, visible_result
from .._caching import cache_control, cache_ttl, tools_ttl
from .._claude import check_settings, claude, max_tokens, thinking_fields, tool_choice
from .._content import base64_text, media_type, without_none
from .._ordering import alternating
from .._repairs import document_text
from .._schemas.strict import output_schema
from ._decoder import MessagesDecoder
from ._patches import PATCHES, cites_documents, has_schema_mode, open_turn

# The versions that the most models accept.
_TOOL_VERSIONS = {
    "web_search": "20250305",
    "web_fetch": "20250910",
    "code_execution": "20250825",
    "tool_search_tool_regex": "20251119",
    "tool_search_tool_bm25": "20251119",
}
_OUR_NOTES = ("cache", "container", "paused")


class Messages(Protocol):
    """Anthropic's Messages API.

    Up to Claude 4.5, the efforts from `minimal` to `max` are budgets of 1,024, 2,048, 8,192,
    16,384, 24,576 and 28,672 tokens, cut to half of a `max_tokens` that the request sets. Later
    versions think adaptively, where `minimal` is `low`, and on 4.6 `xhigh` is `high`. A model whose
    id does not say `claude` gets budgets, 8,192 tokens beyond them, and no schema mode.

    After Claude 5.0, thinking is valid only after the prompt that led to it, so the server is asked
    to skip stale thinking. Images are PNG, JPEG, GIF or WebP. Hosted calls, their results and
    citations go back to the same model unchanged.
    """

    patches: tuple[Patch, ...] = PATCHES

    def validate(self, request: Request) -> None:
        check_settings(request)

    def prepare(self, request: Request) -> JsonObject:
        cite, is_claude = cites_documents(request), claude(request.model.id) is not None
        lower = _lowering(cite, is_claude)
        fields = thinking_fields(request)
        if schema := output_schema(request, supported=has_schema_mode(request)):
            config = fields.setdefault("output_config", {})
            config["format"] = {"type": "json_schema", "schema": schema}
        return without_none(
            model=request.model.id,
            max_tokens=max_tokens(request),
            system=_blocks(request.system, cite, is_claude) or None,
            messages=alternating(request.messages, lower, lower),
            stream=True,
            tools=_tools(request) or None,
            tool_choice=tool_choice(request),
            temperature=request.temperature,
            top_p=request.top_p,
            stop_sequences=[*request.stop] or None,
            container=_container(request),
            **fields,
        )

    def decoder(self, request: Request) -> Decoder:
        return MessagesDecoder(request)


@functools.cache
def _lowering(cite: bool, is_claude: bool) -> Callable[[Message], list[Json]]:
    return lambda message: _blocks(message.parts, cite, is_claude)


def _blocks(parts: Iterable[Part], cite: bool, is_claude: bool) -> list[Json]:
    blocks: list[Json] = []
    for part in parts:
        if isinstance(part, Reasoning):
            blocks += _thinking(part, is_claude)
        elif (block := _block(part, cite)) is not None:
            blocks.append(block)
        if blocks and (ttl := cache_ttl(part)):
            blocks[-1]["cache_control"] = cache_control(ttl)
    return blocks


def _data(part: Part) -> JsonObject:
    origin = getattr(part, "origin", None)
    return origin.data if origin else {}


def _own_fields(part: Part) -> JsonObject:
    return {key: value for key, value in _data(part).items() if key not in _OUR_NOTES}


def _block(part: Part, cite: bool) -> JsonObject | None:
    match part:
        case Text(text):
            return without_none(type="text", text=text, citations=_data(part).get("citations"))
        case Image(url=None):
            kind = checked_image_type(media_type(part))
            source = {"type": "base64", "media_type": kind, "data": base64_text(part)}
            return {"type": "image", "source": source}
        case Image(url=url):
            return {"type": "image", "source": {"type": "url", "url": url}}
        case Document():
            return _document(part, cite)
        case ToolCall(id, name, input) | HostedToolCall(id, name, input):
            kind = "tool_use" if isinstance(part, ToolCall) else "server_tool_use"
            return {"type": kind, "id": id, "name": name, "input": input, **_own_fields(part)}
        case HostedToolResult("", block):
            return dict(block)
        case HostedToolResult(call_id, output):
            return {**_own_fields(part), "tool_use_id": call_id, "content": output}
        case Ok() | Failure():
            content: Json = visible_result(part)
            if isinstance(part, Ok) and part.attachments:
                content = [_block(item, cite) for item in (Text(content), *part.attachments)]
            return without_none(
                type="tool_result",
                tool_use_id=part.call_id,
                content=content,
                is_error=isinstance(part, Failure) or None,
            )
    return None


def _thinking(part: Reasoning, is_claude: bool) -> list[Json]:
    data = _data(part)
    if "redacted" in data:
        return [{"type": "redacted_thinking", "data": data["redacted"]}]
    if is_claude and not data.get("signature"):
        return []  # other models behind this API sign nothing, and still want their thinking
    return [{"type": "thinking", "thinking": part.text, "signature": data.get("signature", "")}]


def _document(document: Document, cite: bool) -> JsonObject:
    text = document_text(document)
    if document.data == b"" or (text is not None and not text.strip()):
        return {"type": "text", "text": empty_document(document)}
    source: JsonObject
    if text is not None:
        source = {"type": "text", "media_type": "text/plain", "data": text}
    elif media_type(document) not in ("application/pdf", ""):
        raise UnsupportedError(
            "The Messages API takes a PDF, or the bytes of plain text, as a document; "
            f"not {'a URL of ' if document.url else ''}{document.media_type}."
        )
    elif document.url:
        source = {"type": "url", "url": document.url}
    else:
        source = {"type": "base64", "media_type": "application/pdf", "data": base64_text(document)}
    return without_none(
        type="document",
        source=source,
        title=(document.name or "")[:500] or None,
        citations={"enabled": True} if cite else None,
    )


def _container(request: Request) -> Json:
    """Hosted code goes on in the same sandbox until the user speaks again."""
    message = open_turn(request)
    ids = (_data(part).get("container") for part in (message.parts if message else ()))
    return next(filter(None, ids), None)


def _tools(request: Request) -> list[Json]:
    if (ttl := tools_ttl(request)) is None:
        return encoded_once(request.tools, _tool, _tool)
    [last] = _tool(request.tools[-1])
    marked = last | {"cache_control": cache_control(ttl)}
    return [*encoded_once(request.tools[:-1], _tool, _tool), marked]


def _tool(tool: ToolDescriptor) -> list[Json]:
    if tool.provider:
        return [_provider_tool(tool)]
    native = without_none(
        name=tool.name,
        description=tool.description or None,
        input_schema=tool.parameters,
        strict=tool.strict or None,
    )
    return [native]


def _provider_tool(tool: ToolDescriptor) -> JsonObject:
    version = _TOOL_VERSIONS.get(tool.name)
    kind = tool.config.get("type") or (f"{tool.name}_{version}" if version else tool.name)
    name = None if "toolset" in kind else re.sub(r"_\d{8}$", "", tool.name)
    return without_none(type=kind, name=name) | tool.config
