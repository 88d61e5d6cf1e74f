"""Renderings of parts that several protocols share."""

import base64

from uaifx.llm import Document, Image, Json, Ok, Request, Text, ToolResult, encode_json


def json_text(value: Json) -> str:
    return encode_json(value).decode()


def result_text(result: ToolResult) -> str:
    """A tool's result for a model that takes it as text."""
    if isinstance(result, Ok):
        return result.value if isinstance(result.value, str) else json_text(result.value)
    return json_text({"error": result.kind, "reason": result.reason})


def system_text(request: Request) -> str:
    return "\n\n".join(part.text for part in request.system if isinstance(part, Text) and part.text)


def base64_text(media: Image | Document) -> str:
    return base64.b64encode(media.data or b"").decode()


def media_url(media: Image | Document) -> str:
    """Its URL, or its bytes as a data URL."""
    return media.url or f"data:{media.media_type};base64,{base64_text(media)}"


def without_none(**fields: Json) -> dict[str, Json]:
    return {name: value for name, value in fields.items() if value is not None}
