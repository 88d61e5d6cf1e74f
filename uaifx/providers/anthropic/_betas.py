"""The blocks of a beta feature are refused in a request that does not turn the feature on."""

import functools

from uaifx.llm import (
    HostedToolCall,
    HostedToolResult,
    Json,
    Message,
    Model,
    Part,
    Reasoning,
    Request,
    Text,
    user,
)
from uaifx.wire import Patch
from uaifx.wire._adapting._patch import message_patch

from .._content import json_text

_NAME = "anthropic.beta-blocks"
_REASON = "A beta's blocks are refused once it is off, so what they said is sent as text."
# For each beta: how its flag begins, and how the types of its blocks do.
_BETAS = {
    "mcp-client-": "mcp_",
    "advisor-tool-": "advisor",
    "compact-": "compaction",
    "server-side-fallback-": "fallback",
}


def _turned_off(request: Request) -> tuple[str, ...]:
    flags = [value for name, value in request.headers.items() if name.lower() == "anthropic-beta"]
    off = [blocks for flag, blocks in _BETAS.items() if flag not in "".join(flags)]
    if "advisor" not in off and not any(t.provider and "advisor" in t.name for t in request.tools):
        off.append("advisor")
    return tuple(off)


def _block_type(part: Part) -> str:
    if not (isinstance(part, HostedToolCall | HostedToolResult) and part.origin):
        return ""
    kind = str(part.origin.data.get("type"))
    return part.name if isinstance(part, HostedToolCall) and kind == "server_tool_use" else kind


def _words(content: Json) -> str:
    """Without the images and ciphertext that may stand beside them."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(_words, content)))
    return str((content.get("text") if isinstance(content, dict) else content) or "")


def _as_text(message: Message, off: tuple[str, ...]) -> list[Message]:
    # After a fallback, the thinking is that of another model.
    is_foreign = "fallback" in off and "fallback" in map(_block_type, message.parts)
    summaries: list[Message] = []
    parts: list[Part] = []
    for part in message.parts:
        if not (kind := _block_type(part)).startswith(off):
            parts += [] if is_foreign and isinstance(part, Reasoning) else [part]
        elif isinstance(part, HostedToolCall):
            parts.append(Text(f"[Called {part.name}: {json_text(part.input)}]"))
        elif isinstance(part, HostedToolResult) and part.call_id:
            parts.append(Text(f"[Result: {_words(part.output)}]"))
        elif isinstance(part, HostedToolResult) and kind == "compaction":
            # In the model's turn it would stand before the thinking, which must come first.
            summaries.append(user(part.output.get("content") or ""))
    return [*summaries, Message(message.role, parts)]


@functools.cache
def _patch(off: tuple[str, ...]) -> Patch:
    def repair(message: Message, _model: Model) -> list[Message]:
        return _as_text(message, off)

    return message_patch(_NAME, reason=_REASON, repair=repair)


BETA_BLOCKS = Patch.prompt(
    _NAME, reason=_REASON, apply=lambda request: _patch(_turned_off(request)).apply(request)
)
