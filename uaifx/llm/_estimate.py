"""Guesses token counts without a tokenizer, since every model has its own."""

from collections.abc import Iterable

from ._json import encode_json
from ._memo import memoized
from ._messages import Message
from ._parts import (
    Document,
    Failure,
    HostedToolCall,
    HostedToolResult,
    Image,
    Ok,
    Part,
    Reasoning,
    Text,
    ToolCall,
)
from ._request import Request, ToolDescriptor

BYTES_PER_TOKEN = 3
"""About right for code, JSON and Chinese, and a third too many tokens for English prose."""

_FRAME = 4  # the tokens that set a message or a part apart
_IMAGE = 1600
_LINKED_DOCUMENT = 10_000
_BINARY_BYTES_PER_TOKEN = 30


def estimate_tokens(value: Request | Message) -> int:
    """About how many input tokens a request, or one message of it, takes. It errs high for prose.

    Each message is measured once, so a long history is cheap to ask about on every turn.
    """
    if isinstance(value, Message):
        return memoized((value,), _of_message, _of_message)[0]
    schema = value.output_schema
    return (
        _FRAME
        + _of_parts(value.system)
        + sum(memoized(value.messages, _of_message, _of_message))
        + sum(memoized(value.tools, _of_tool, _of_tool))
        + (0 if schema is None else _of_json(schema.schema))
    )


def _of_message(message: Message) -> int:
    return _FRAME + _of_parts(message.parts)


def _of_tool(tool: ToolDescriptor) -> int:
    return _FRAME + _of_json([tool.name, tool.description, tool.parameters])


def _of_parts(parts: Iterable[Part]) -> int:
    return sum(map(_of_part, parts))


def _of_part(part: Part) -> int:
    match part:
        case Text(text) | Reasoning(text):
            return _of_json(text)
        case ToolCall(id, name, input) | HostedToolCall(id, name, input):
            return _FRAME + _of_json([id, name, input])
        case Ok(value):
            return _FRAME + _of_json([part.call_id, value]) + _of_parts(part.attachments)
        case Failure(kind, reason):
            return _FRAME + _of_json([part.call_id, kind, reason])
        case HostedToolResult(_, output):
            return _FRAME + _of_json(output)
        case Image():
            return _IMAGE
        case Document(data, media_type):
            if data is None:
                return _LINKED_DOCUMENT
            if media_type == "application/pdf":
                return _IMAGE + len(data) // _BINARY_BYTES_PER_TOKEN
            return len(data) // BYTES_PER_TOKEN
    return 0


def _of_json(value: object) -> int:
    return -(-len(encode_json(value)) // BYTES_PER_TOKEN)
