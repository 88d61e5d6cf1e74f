"""Converts between MCP's results and ours."""

import base64
from contextlib import suppress
from urllib.parse import quote

from mcp import types

from uaifx.llm import (
    Document,
    Failure,
    Image,
    Json,
    Message,
    Ok,
    Text,
    ToolResult,
    decode_json,
    encode_json,
)
from uaifx.llm._json import nests_too_deeply

from ._messages import MessageTooLarge, parse_json

ATTACHED = "(attached)"

# A file of another type would make every later request of the conversation unsendable.
_READABLE: dict[str, type[Image | Document]] = {
    **dict.fromkeys(("image/png", "image/jpeg", "image/gif", "image/webp"), Image),
    "application/pdf": Document,
}


def from_mcp(result: types.CallToolResult) -> ToolResult:
    if nests_too_deeply(result.structured_content):
        return Failure(
            "output_validation_error", "The tool ran, but its result is nested too deeply."
        )
    try:
        parts = [_part(block) for block in result.content]
    except ValueError:
        return Failure("output_validation_error", "The tool ran, but sent a damaged file.")
    texts = [part for part in parts if isinstance(part, str)]
    files = [part for part in parts if not isinstance(part, str)]
    structured = result.structured_content
    if result.is_error:
        details = "The tool failed." if structured is None else encode_json(structured).decode()
        return Failure("execution_error", "\n".join(texts) or details)
    if structured is None:
        return Ok(
            "\n".join(texts) or ("See the attached files." if files else ""), attachments=files
        )
    if files:
        structured = _without_copies(structured, {_base64(file) for file in files})
    if remarks := "\n".join(_news(texts, structured)).encode():
        files.append(Document(remarks, "text/plain", name="remarks.txt"))
    return Ok(structured, attachments=files)


def message_of(message: types.PromptMessage) -> Message:
    """Raises `ValueError` for a damaged file."""
    return Message(message.role, [_part(message.content)])


def resource_part(
    resource: types.TextResourceContents | types.BlobResourceContents,
) -> Text | Image | Document:
    """Raises `ValueError` for a damaged file."""
    if isinstance(resource, types.TextResourceContents):
        return Text(resource.text)
    data, media_type = _decoded(resource.blob, resource.mime_type)
    kind = Image if media_type.startswith("image/") else Document
    return kind(data, media_type, name=_file_name(resource.uri))


def _part(block: types.ContentBlock) -> str | Image | Document:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return _file(block.data, block.mime_type, None)
        case types.ResourceLink():
            about = f": {block.description}" if block.description else ""
            return f"Link to {block.name} at {block.uri}{about}"
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"Resource {resource.uri}:\n{resource.text}"
    return _file(resource.blob, resource.mime_type, resource.uri)


def _decoded(encoded: str, media_type: str | None) -> tuple[bytes, str]:
    data = base64.b64decode(encoded.encode("ascii").translate(None, b" \t\r\n"), validate=True)
    media_type = (media_type or "").partition(";")[0].strip().lower() or "application/octet-stream"
    return data, media_type.replace("image/jpg", "image/jpeg")


def _file_name(uri: str | None) -> str | None:
    return (uri or "").rpartition("/")[2] or None


def _file(encoded: str, stated_type: str | None, uri: str | None) -> str | Image | Document:
    data, media_type = _decoded(encoded, stated_type)
    if data and (kind := _READABLE.get(media_type)):
        return kind(data, media_type, name=_file_name(uri))
    what = f"Resource {uri}" if uri else "File"
    if media_type.startswith("text/") or media_type.endswith(("json", "xml")):
        return f"{what}:\n{data.decode('utf-8-sig', errors='replace')}"
    return f"{what} ({media_type}, {len(data)} bytes) is left out: models cannot read it."


def _without_copies(value: Json, attached: set[str]) -> Json:
    """Some servers repeat each file in the structured content, where it would flood the model."""
    if isinstance(value, dict):
        return {key: _without_copies(item, attached) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_copies(item, attached) for item in value]
    return ATTACHED if isinstance(value, str) and value in attached else value


def _news(texts: list[str], structured: Json) -> list[str]:
    """The texts that do more than repeat the structured content, a field of it, or an item."""
    fields = list(structured.values()) if isinstance(structured, dict) else [structured]
    items = [item for field in fields if isinstance(field, list) for item in field]
    known = {encode_json(value) for value in (*fields, *items)}

    def repeats(text: str) -> bool:
        with suppress(ValueError, RecursionError, MessageTooLarge):
            if (value := parse_json(text)) == structured or encode_json(value) in known:
                return True
        return encode_json(text) in known

    return [text for text in texts if not repeats(text)]


def to_mcp(result: ToolResult) -> types.CallToolResult:
    """A failure's `exception` stays here; its `reason` is what a model may read."""
    if isinstance(result, Failure):
        return types.CallToolResult(content=[types.TextContent(text=result.reason)], is_error=True)
    text = types.TextContent(text=as_text(result.value))
    answer = types.CallToolResult(content=[text, *map(_block, result.attachments)])
    if isinstance(result.value, dict):
        answer.structured_content = decode_json(text.text)
    return answer


def as_text(value: Json) -> str:
    encoded = encode_json(value)  # also mends lone surrogates, which the SDK cannot send
    text: str = decode_json(encoded) if isinstance(value, str) else encoded.decode()
    return text


def _block(file: Image | Document) -> types.ContentBlock:
    name, media_type = file.name or "file", file.media_type or ""
    if file.url is not None:
        return types.ResourceLink(name=name, uri=file.url, mime_type=file.media_type)
    if isinstance(file, Image):
        return types.ImageContent(data=_base64(file), mime_type=media_type)
    if media_type.startswith("audio/"):
        return types.AudioContent(data=_base64(file), mime_type=media_type)
    uri = f"attachment:///{quote(name)}"
    blob = types.BlobResourceContents(uri=uri, mime_type=media_type, blob=_base64(file))
    return types.EmbeddedResource(resource=blob)


def _base64(file: Image | Document) -> str:
    return base64.b64encode(file.data or b"").decode()
