"""Renderings of parts that several protocols share."""

import base64
import re
from typing import TypeVar

import attrs

from uaifx.llm import Document, Image, Json, JsonObject, Ok, Request, Text, ToolResult, encode_json

Media = TypeVar("Media", bound=Image | Document)

_DATA_URL = re.compile(r"data:([^;,]+)[^,]*;base64,")


def json_text(value: Json) -> str:
    return encode_json(value).decode()


def result_text(result: ToolResult) -> str:
    """A tool's result for a model that takes it as text."""
    if isinstance(result, Ok):
        return result.value if isinstance(result.value, str) else json_text(result.value)
    return json_text({"error": result.kind, "reason": result.reason})


def system_text(request: Request) -> str:
    return "\n\n".join(part.text for part in request.system if isinstance(part, Text) and part.text)


def media_type(media: Image | Document) -> str:
    """Without parameters such as a charset."""
    bare = (media.media_type or "").partition(";")[0].strip().lower()
    return "image/jpeg" if bare == "image/jpg" else bare


def base64_text(media: Image | Document) -> str:
    return base64.b64encode(media.data or b"").decode()


def media_url(media: Image | Document) -> str:
    """Its URL, or its bytes as a data URL."""
    return media.url or f"data:{media_type(media)};base64,{base64_text(media)}"


def from_data_url(media: Media) -> Media:
    """With its bytes in place of a data URL. Any other file stays as it is."""
    if not (inline := _DATA_URL.match(url := media.url or "")):
        return media
    text = "".join(url[inline.end() :].split())
    try:
        data = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        return media
    return attrs.evolve(media, data=data, media_type=inline[1], url=None)


def generated_image(block: JsonObject) -> Image:
    """The image in an `image_url` block of a reply."""
    url = block["image_url"]
    return from_data_url(Image(url=url if isinstance(url, str) else url["url"]))


def without_none(**fields: Json) -> dict[str, Json]:
    return {name: value for name, value in fields.items() if value is not None}


def with_options(request: Request, **fields: Json) -> Request:
    """With more fields for the native request. The caller's own options have the last word."""
    options, protocol = request.provider_options, request.model.protocol
    return request.evolve(
        provider_options={**options, protocol: {**fields, **options.get(protocol, {})}}
    )
