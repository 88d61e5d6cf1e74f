"""Lowers a request to Converse."""

import functools
import mimetypes
from collections.abc import Callable, Iterable

from uaifx.llm import (
    Document,
    Failure,
    ForceTool,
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

from .._blocks import checked_image_type, empty_document, is_signed, visible_result
from .._caching import Ttl, cache_ttl, tools_ttl
from .._claude import check_settings, forces_a_call, max_tokens, tool_choice
from .._content import base64_text, json_text, media_type, without_none
from .._ordering import alternating
from .._repairs import document_text
from .._schemas.strict import output_schema
from ._decoder import ConverseDecoder
from ._families import Family, family, reasoning_fields
from ._patches import PATCHES

_SYSTEM_TOOLS = {"web_search": "nova_grounding", "code_execution": "nova_code_interpreter"}
_OFFICE = "application/vnd.openxmlformats-officedocument"
_DOCUMENT_FORMATS = {
    "application/pdf": "pdf",
    "application/msword": "doc",
    "application/vnd.ms-excel": "xls",
    f"{_OFFICE}.wordprocessingml.document": "docx",
    f"{_OFFICE}.spreadsheetml.sheet": "xlsx",
    "text/csv": "csv",
    "text/html": "html",
    "text/markdown": "md",
    "text/plain": "txt",
}


class Converse(Protocol):
    """Bedrock's ConverseStream, or Converse for a model that cannot stream with tools.

    Only signed reasoning goes back to the model. There is no tool choice "none", so the tools are
    withheld, and a request without tools tells past calls and results as text.
    """

    patches: tuple[Patch, ...] = PATCHES

    def validate(self, request: Request) -> None:
        takes = family(request.model.id)
        if takes.claude:
            check_settings(request)
        serial = bool(request.tools) and request.parallel_tool_calls is False
        refused = {
            "a forced tool call": forces_a_call(request) and not takes.can_be_forced,
            "parallel_tool_calls=False": serial and not takes.claude,
            "stop sequences": request.stop and not takes.takes_stop,
            "an empty stop sequence": "" in request.stop,
            "a temperature above 1": (request.temperature or 0) > 1,
        }
        for tool in request.tools:
            if tool.provider:
                refused[f"the tool {tool.name!r}"] = tool.name in _SYSTEM_TOOLS and not takes.nova
                refused[f"a config for the tool {tool.name!r}"] = bool(tool.config)
        if asked := [feature for feature, is_refused in refused.items() if is_refused]:
            raise UnsupportedError(f"{request.model} does not support {' or '.join(asked)}.")

    def prepare(self, request: Request) -> JsonObject:
        takes = family(request.model.id)
        cite = takes.cites and request.output_schema is None  # the two are refused together
        lower = _lowering(takes, cite)
        own_fields, choice = reasoning_fields(request), _tool_choice(request)
        if request.tools and request.parallel_tool_calls is False:
            # Only Claude's own field can say this, and it is refused beside Converse's.
            own_fields["tool_choice"], choice = tool_choice(request), None
        tools = encoded_once(request.tools, _tool, _tool)
        if (ttl := tools_ttl(request)) and takes.caches and takes.claude:
            tools.append(_cache_point(ttl, takes))
        settings = without_none(
            # Bedrock's default is near 4,096, which is all that it allows older models.
            maxTokens=max_tokens(request)
            if takes.claude and takes.claude.version >= (3, 7)
            else request.max_tokens,
            temperature=request.temperature,
            topP=request.top_p,
            stopSequences=[*request.stop] or None,
        )
        return without_none(
            system=_blocks(request.system, takes, cite) or None,
            messages=alternating(request.messages, lower, lower),
            inferenceConfig=settings or None,
            toolConfig=without_none(tools=tools, toolChoice=choice) if tools else None,
            outputConfig=_output_config(request, takes),
            additionalModelRequestFields=own_fields or None,
        )

    def decoder(self, request: Request) -> Decoder:
        return ConverseDecoder(request)


@functools.lru_cache(maxsize=512)
def _lowering(takes: Family, cite: bool) -> Callable[[Message], list[Json]]:
    return lambda message: _blocks(message.parts, takes, cite)


def _blocks(parts: Iterable[Part], takes: Family, cite: bool) -> list[Json]:
    blocks: list[Json] = []
    for part in parts:
        if (block := _block(part, takes, cite)) is not None:
            blocks.append(block)
        if blocks and (ttl := cache_ttl(part)) and _can_end_cache(blocks[-1], takes):
            blocks.append(_cache_point(ttl, takes))
    return blocks


def _cache_point(ttl: Ttl, takes: Family) -> JsonObject:
    long = ttl == "1h" and takes.caches_for_an_hour
    return {"cachePoint": without_none(type="default", ttl=ttl if long else None)}


def _can_end_cache(block: JsonObject, takes: Family) -> bool:
    if not takes.caches or takes.nova:
        return takes.caches and ("text" in block or "image" in block)
    document = block.get("document")
    return document is None or document["format"] == "pdf" or "citations" in document


def _block(part: Part, takes: Family, cite: bool) -> JsonObject | None:
    match part:
        case Text(text):
            return {"text": text}
        case Image():
            kind = checked_image_type(_type_of(part))
            return {"image": {"format": kind.removeprefix("image/"), "source": _source(part)}}
        case Document():
            return _document(part, cite)
        case Reasoning(text, origin=origin) if origin and is_signed(part):
            if "redacted" in origin.data:
                return {"reasoningContent": {"redactedContent": origin.data["redacted"]}}
            signed = {"text": text, "signature": origin.data["signature"]}
            return {"reasoningContent": {"reasoningText": signed}}
        case ToolCall(id, name, input):
            return {"toolUse": {"toolUseId": id, "name": name, "input": input}}
        case HostedToolCall(id, name, input):
            call = {"toolUseId": id, "name": name, "input": input, "type": "server_tool_use"}
            return {"toolUse": call}
        case HostedToolResult(id, output, origin=origin) if origin:
            return {"toolResult": {"toolUseId": id, "content": output, **origin.data}}
        case Ok() | Failure():
            files = part.attachments if isinstance(part, Ok) else ()
            content = _blocks([Text(visible_result(part)), *files], takes, cite)
            # Only these two take a status. The text of a failure says what it is too.
            failed = isinstance(part, Failure) and (takes.claude or takes.nova)
            status = "error" if failed else None
            return {
                "toolResult": without_none(toolUseId=part.call_id, content=content, status=status)
            }
    return None


def _type_of(media: Image | Document) -> str:
    if media.url and not media.url.startswith("s3://"):
        raise UnsupportedError("Bedrock fetches only s3:// URLs. Pass the file's bytes instead.")
    return media_type(media) or mimetypes.guess_type(media.url or "")[0] or ""


def _source(media: Image | Document) -> JsonObject:
    return {"s3Location": {"uri": media.url}} if media.url else {"bytes": base64_text(media)}


def _document(document: Document, cite: bool) -> JsonObject:
    format, text = _DOCUMENT_FORMATS.get(_type_of(document)), document_text(document)
    if document.data == b"" or (text is not None and not text.strip()):
        return {"text": empty_document(document)}
    if format is None and text is None:
        raise UnsupportedError(
            "Bedrock takes PDF, Word, Excel and plain text as a document; "
            f"not {document.media_type or 'one without a media_type'}."
        )
    if text is None:
        source, cite = _source(document), cite and format == "pdf"
    elif cite:  # only plain text that is sent as text can be cited
        source, format = {"text": text}, "txt"
    else:
        source = _source(Document(text.encode(), "text/plain"))  # without a byte order mark
    citations = {"enabled": True} if cite else None
    native = without_none(
        format=format or "txt", name=document.name, source=source, citations=citations
    )
    return {"document": native}


def _tool(tool: ToolDescriptor) -> list[Json]:
    if tool.provider:
        return [{"systemTool": {"name": _SYSTEM_TOOLS.get(tool.name, tool.name)}}]
    spec = without_none(
        name=tool.name,
        description=tool.description or None,
        inputSchema={"json": tool.parameters},
        strict=tool.strict or None,
    )
    return [{"toolSpec": spec}]


def _tool_choice(request: Request) -> JsonObject | None:
    """The default is "auto", which some models refuse to be told."""
    if isinstance(choice := request.tool_choice, ForceTool):
        return {"tool": {"name": choice.name}}
    return {"any": {}} if choice == "required" else None


def _output_config(request: Request, takes: Family) -> JsonObject | None:
    schema = output_schema(request, supported=takes.has_schema_mode)
    if request.output_schema is None:
        return None
    definition = {"name": request.output_schema.name, "schema": json_text(schema)}
    return {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": definition}}}
