"""Prompt caching: marks what is likely to be sent again, in places that the provider accepts.

Claude writes a cache entry only at a mark, and looks for an earlier entry only at a mark and the
twenty blocks before it. OpenAI caches by itself, on the machine that a key leads it to.
"""

import hashlib
from collections.abc import Callable
from typing import Literal, TypeAlias

import attrs

from uaifx.llm import (
    CacheHint,
    ForceTool,
    JsonObject,
    Message,
    Model,
    Part,
    Request,
    Text,
    ToolCall,
    encode_json,
    estimate_tokens,
)
from uaifx.llm._memo import memoized
from uaifx.wire import Patch

from ._content import system_text, with_options, without_none
from ._openai import takes_breakpoints
from ._repairs import latest_variant

_MAX_POINTS = 4
_SHORTEST_OPENAI_ENTRY = 1024
_MARK = CacheHint()

Ttl: TypeAlias = Literal["5m", "1h"]
_Points: TypeAlias = tuple[tuple[int, Ttl], ...]
"""For one message: the positions of the parts that end a cached prefix."""


def cache_ttl(part: Part) -> Ttl | None:
    """How long to cache the prompt up to and including `part`, if it asks for that."""
    if isinstance(part, CacheHint):
        return part.ttl
    origin = part.origin if isinstance(part, Text | ToolCall) else None
    return origin.data.get("cache") if origin else None


def tools_ttl(request: Request) -> Ttl | None:
    """The tools come first in a prompt, so a hint that opens the system prompt ends them."""
    return cache_ttl(request.system[0]) if request.tools and request.system else None


def cache_control(ttl: Ttl) -> JsonObject:
    return without_none(type="ephemeral", ttl=None if ttl == "5m" else ttl)


def _points(message: Message) -> _Points:
    """A hint that nothing precedes in its message has position -1."""
    points, last = [], -1
    for position, part in enumerate(message.parts):
        if isinstance(part, CacheHint):
            points.append((last, part.ttl))
        else:
            last = position
    return tuple(points)


def _end_before(messages: list[Message], index: int) -> tuple[int, int] | None:
    for earlier in reversed(range(index)):
        message = messages[earlier]
        for position, part in reversed([*enumerate(message.parts)]):
            if isinstance(part, Text | ToolCall) or not (
                message.role == "assistant" or isinstance(part, CacheHint)
            ):
                return earlier, position
    return None


def _with_points(message: Message, points: _Points, model: Model) -> Message:
    def rewrite(message: Message) -> Message:
        ttls = dict(points)
        parts: list[Part] = [CacheHint(ttls[-1])] if -1 in ttls else []
        for position, part in enumerate(message.parts):
            if position not in ttls:
                parts += [] if isinstance(part, CacheHint) else [part]
            elif message.role == "assistant" and isinstance(part, Text | ToolCall):
                # The model's own message cannot hold a hint.
                data = {**(part.origin.data if part.origin else {}), "cache": ttls[position]}
                parts.append(attrs.evolve(part, origin=model.origin(data)))
            else:
                parts += [part, CacheHint(ttls[position])]
        return Message(message.role, parts)

    return latest_variant(message, _with_points, (points, str(model)), rewrite)


def _place(request: Request) -> Request:
    messages = [Message("system", request.system), *request.messages]
    hinted = {i: found for i, found in enumerate(memoized(messages, _points, _points)) if found}
    if not hinted:
        return request
    wanted: dict[tuple[int, int], Ttl] = {}
    end: tuple[int, int] | None = None
    for index, points in hinted.items():
        for position, ttl in points:
            if position >= 0 or (index == 0 and request.tools):
                end = index, position
            elif index and len(hinted.get(index - 1, ())) < len(messages[index - 1].parts):
                end = _end_before(messages, index)  # else only hints lie between the two
            if end is not None and wanted.get(end) != "1h":
                wanted[end] = ttl
    ends = sorted(wanted)
    if len(ends) > _MAX_POINTS:
        # Other conversations share the system prompt; otherwise a later point covers more.
        shared = [end for end in ends[:-_MAX_POINTS] if end[0] == 0][-1:]
        latest = ends[-_MAX_POINTS:]
        ends = latest if latest[0][0] == 0 else shared + latest[len(shared) :]
    last_long = max((end for end in ends if wanted[end] == "1h"), default=(-1, -1))
    for index in {*hinted, *(index for index, _ in ends)}:
        points = tuple(
            (end[1], "1h" if end <= last_long else "5m") for end in ends if end[0] == index
        )
        messages[index] = _with_points(messages[index], points, request.model)
    return request.evolve(system=messages[0], messages=[m for m in messages[1:] if m.parts])


CACHE_POINTS = Patch.prompt(
    "cache-points",
    reason="There can be four breakpoints, each after some content, the longer-lived ones first.",
    apply=_place,
)


def _has_history(request: Request) -> bool:
    return any(message.role == "assistant" for message in reversed(request.messages))


def _may_go_on(request: Request) -> bool:
    """A lone forced call is a question with a typed answer, not the start of a tool loop."""
    choice = request.tool_choice
    may_call = bool(request.tools) and choice != "none" and not isinstance(choice, ForceTool)
    return may_call or _has_history(request)


def _hints_in_messages(request: Request) -> bool:
    def has_hint(message: Message) -> bool:
        return any(map(cache_ttl, message.parts))

    return any(memoized(request.messages, _hints_in_messages, has_hint))


def has_marks(request: Request) -> bool:
    return any(map(cache_ttl, request.system)) or _hints_in_messages(request)


def _has_native_marks(request: Request) -> bool:
    own = [*request.provider_options.values(), *(tool.config for tool in request.tools)]
    return any("cache_control" in fields for fields in own)


def _mark(request: Request) -> Request:
    if not _may_go_on(request) or _hints_in_messages(request) or _has_native_marks(request):
        return request
    hints = sum(isinstance(part, CacheHint) for part in request.system)
    if hints and not _has_history(request):
        return request
    # Other conversations share the tools and the system prompt.
    system = (*request.system, _MARK) if not hints and (request.system or request.tools) else None
    # The end of this request, and that of the one before, which many calls put out of reach.
    spare, messages, is_end = min(2, _MAX_POINTS - hints), [*request.messages], True
    for index in reversed(range(len(messages))):
        if not spare:
            break
        message = messages[index]
        if is_end and message.role != "assistant":
            # Not kept with the message, or a history would be in memory twice.
            messages[index] = Message(message.role, (*message.parts, _MARK))
            spare -= 1
        is_end = message.role == "assistant"
    return request.evolve(system=system or request.system, messages=messages)


def auto_cache(when: Callable[[Request], bool]) -> Patch:
    """Marks the prompt for a model that caches only when told. The last of the prompt patches."""
    return Patch.prompt(
        "auto-cache",
        reason="This prompt is likely to be sent again, and is cached only where it is marked.",
        apply=_mark,
        when=when,
    )


def _digest(message: Message) -> bytes:
    return hashlib.sha256(encode_json(message.text)).digest()


def _name_conversation(request: Request) -> Request:
    if _may_go_on(request):
        # One key for all agents would send more to one machine than its cache serves.
        start = memoized(request.messages[:1], _digest, _digest)
        key = hashlib.sha256(b"".join([encode_json(system_text(request)), *start])).hexdigest()
        return with_options(request, prompt_cache_key=key[:32])
    pays_to_write = takes_breakpoints(request.model) and not has_marks(request)
    if pays_to_write and estimate_tokens(request) >= _SHORTEST_OPENAI_ENTRY:
        return with_options(request, prompt_cache_options={"mode": "explicit"})
    return request


CACHE_KEY = Patch.prompt(
    "auto-cache",
    reason="A key keeps a conversation near its cache, and a one-off question needs no entry.",
    apply=_name_conversation,
    when=lambda request: request.model.provider in ("openai", "openai-chat"),
)
