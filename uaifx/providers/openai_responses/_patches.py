"""The quirks of Responses, whose server is told to store nothing."""

import itertools

import attrs

from uaifx.llm import (
    HostedToolCall,
    HostedToolResult,
    Message,
    Model,
    Part,
    Reasoning,
    Request,
    Text,
    ToolCall,
)
from uaifx.llm._memo import memoized
from uaifx.wire import Patch
from uaifx.wire._adapting._patch import message_patch

from .._caching import CACHE_KEY
from .._efforts import NEAREST_EFFORT
from .._history import PAIR_RESULTS, call_ids
from .._openai import ONE_SYSTEM_MESSAGE
from .._repairs import (
    ASSISTANT_MEDIA,
    EMPTY_PARTS,
    FOREIGN_PARTS,
    MALFORMED_CALLS,
    RESULT_ATTACHMENTS,
    TEXT_DOCUMENTS,
    part_patch,
)
from .._replies import SLOPPY_REPLIES
from .._schemas.grammars import GRAMMARS
from .._schemas.strict import STRICT_TOOLS
from .._schemas.tools import PORTABLE_SCHEMAS, PROPERTIES


def _item_id(part: Part) -> str | None:
    if isinstance(part, Reasoning | HostedToolCall | HostedToolResult) and part.origin:
        return part.origin.data.get("id")
    return None


def _item_ids(message: Message) -> list[str]:
    return [id for part in message.parts if (id := _item_id(part))]


def _without_repeats(request: Request) -> Request:
    found = memoized(request.messages, _item_ids, _item_ids)
    ids = [*itertools.chain.from_iterable(found)]
    if len(set(ids)) == len(ids):
        return request
    seen: set[str] = set()
    messages = []
    for message in request.messages:
        parts = []
        for part in message.parts:
            if (id := _item_id(part)) not in seen:
                parts.append(part)
                seen.update([id] if id else ())
        is_whole = len(parts) == len(message.parts)
        messages.append(message if is_whole else Message(message.role, parts))
    return request.evolve(messages=messages)


def _self_contained(part: Part, _model: Model) -> Part | None:
    if not isinstance(part, Reasoning):
        return part
    data = part.origin.data if part.origin else {}
    return part if data.get("encrypted_content") or (data.get("plain") and part.text) else None


def _without_last_reasoning(message: Message, _model: Model) -> list[Message]:
    parts = list(message.parts)
    while parts and (
        isinstance(last := parts[-1], Reasoning) or (isinstance(last, Text) and not last.text)
    ):
        parts.pop()
    is_lone = any(isinstance(part, Reasoning) for part in message.parts[len(parts) :])
    return [Message(message.role, parts) if is_lone else message]


def _calls_last(message: Message, _model: Model) -> list[Message]:
    return [Message(message.role, sorted(message.parts, key=lambda p: isinstance(p, ToolCall)))]


PATCHES = (
    NEAREST_EFFORT,
    FOREIGN_PARTS,
    MALFORMED_CALLS,
    ASSISTANT_MEDIA,
    Patch.prompt(
        "openai.repeated-items",
        reason="An item's id may appear only once, also when a turn is in the history twice.",
        apply=_without_repeats,
    ),
    part_patch(
        "openai.unstored-reasoning",
        reason="The server cannot look up reasoning by its id, so it needs the content.",
        repair=_self_contained,
    ),
    message_patch(
        "deepseek.calls-last",
        reason="DeepSeek finds no result for a call that anything but another call follows.",
        repair=_calls_last,
        when=lambda request: "deepseek" in (request.model.id + request.model.base_url).lower(),
    ),
    message_patch(
        "openai.lone-reasoning",
        reason="A reasoning item is refused without the item that followed it.",
        repair=_without_last_reasoning,
    ),
    EMPTY_PARTS,
    PAIR_RESULTS,
    *ONE_SYSTEM_MESSAGE,
    call_ids("openai.call-ids", r"[ -~]{1,64}"),
    attrs.evolve(
        RESULT_ATTACHMENTS, when=lambda request: request.model.provider not in ("openai", "azure")
    ),
    TEXT_DOCUMENTS,
    CACHE_KEY,
    PORTABLE_SCHEMAS,
    *GRAMMARS,
    STRICT_TOOLS,
    PROPERTIES,
    *SLOPPY_REPLIES,
)
