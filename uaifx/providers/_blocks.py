"""What Anthropic Messages and Bedrock Converse share: turns are ordered lists of blocks."""

import itertools
from collections.abc import Sequence

from uaifx.llm import (
    Document,
    HostedToolCall,
    HostedToolResult,
    JsonObject,
    Message,
    Model,
    Part,
    Reasoning,
    Request,
    Text,
    ToolCall,
    ToolResult,
    UnsupportedError,
    decode_json,
)
from uaifx.llm._json import nests_too_deeply
from uaifx.wire import Patch
from uaifx.wire._adapting._patch import message_patch
from uaifx.wire._limits import check_values

from ._content import json_text, result_text

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def checked_image_type(kind: str) -> str:
    if kind not in _IMAGE_TYPES:
        raise UnsupportedError(f"This model takes PNG, JPEG, GIF and WebP images, not {kind!r}.")
    return kind


def visible_result(result: ToolResult) -> str:
    """Blank text is refused, so a blank result stands in quotes."""
    text = result_text(result)
    return text if text.strip() else json_text(text)


def empty_document(document: Document) -> str:
    return f"(The document {document.name or document.media_type} is empty.)"


def whole_input(text: str) -> JsonObject | None:
    """The arguments that arrived as `text`, or None if they are cut."""
    check_values(text)
    try:
        value = decode_json(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) and not nests_too_deeply(value) else None


def is_signed(part: Part) -> bool:
    """Whether `part` is reasoning that its producer can verify."""
    if not isinstance(part, Reasoning) or part.origin is None:
        return False
    return bool(part.origin.data.get("signature") or part.origin.data.get("redacted"))


def is_paused(message: Message) -> bool:
    """Whether the server stopped this turn in mid-work, and resumes it when it comes back."""
    last = message.parts[-1]
    if isinstance(last, HostedToolCall | HostedToolResult):
        return True
    return isinstance(last, Text) and last.origin is not None and "paused" in last.origin.data


def _without_blanks(parts: Sequence[Part]) -> list[Part]:
    return [part for part in parts if not isinstance(part, Text) or part.text.strip()]


def _trim_message(message: Message, _model: Model) -> list[Message]:
    parts = _without_blanks(message.parts)
    return [Message(message.role, parts)] if parts else []


_TRIM_MESSAGES = message_patch(
    "trim-text",
    reason="Empty and blank text is refused, and so is a message with nothing in it.",
    repair=_trim_message,
)


def _trim(request: Request) -> Request:
    if len(system := _without_blanks(request.system)) < len(request.system):
        request = request.evolve(system=Message("system", system))
    trimmed: Request = _TRIM_MESSAGES.apply(request)
    return trimmed


TRIM_TEXT = Patch.prompt(_TRIM_MESSAGES.name, reason=_TRIM_MESSAGES.reason, apply=_trim)


def _calls_last(message: Message, _model: Model) -> list[Message]:
    if message.role != "assistant":
        return [message]
    parts = [*message.parts]
    while parts and isinstance(parts[-1], Reasoning):
        parts.pop()
    # Signatures cover the order of a turn in which the model thought between its calls.
    from_first_call = [*itertools.dropwhile(lambda part: not isinstance(part, ToolCall), parts)]
    if not (any(map(is_signed, from_first_call)) and isinstance(parts[-1], ToolCall)):
        parts.sort(key=lambda part: isinstance(part, ToolCall))
    return [Message("assistant", parts)] if parts else []


CALLS_LAST = message_patch(
    "calls-last",
    reason="Nothing may follow the calls of a turn, and a turn may not end in reasoning.",
    repair=_calls_last,
)
