"""Turns cache hints into breakpoints that Anthropic and Bedrock accept."""

from typing import Literal, TypeAlias

import attrs

from uaifx.llm import CacheHint, Message, Model, Part, Request, Text, ToolCall, memoized
from uaifx.wire import Patch

_MAX_POINTS = 4

Ttl: TypeAlias = Literal["5m", "1h"]
_Points: TypeAlias = tuple[tuple[int, Ttl], ...]
"""For one message: the positions of the parts that end a cached prefix."""


def cache_ttl(part: Part) -> Ttl | None:
    """How long to cache the prompt up to and including `part`, if it asks for that."""
    if isinstance(part, CacheHint):
        return part.ttl
    origin = part.origin if isinstance(part, Text | ToolCall) else None
    return origin.data.get("cache") if origin else None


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
    def rewrite(message: Message) -> Message | None:
        ttls = dict(points)
        parts: list[Part] = []
        for position, part in enumerate(message.parts):
            if position not in ttls:
                parts += [] if isinstance(part, CacheHint) else [part]
            elif message.role == "assistant" and isinstance(part, Text | ToolCall):
                # The model's own message cannot hold a hint.
                data = {**(part.origin.data if part.origin else {}), "cache": ttls[position]}
                parts.append(attrs.evolve(part, origin=model.origin(data)))
            else:
                parts += [part, CacheHint(ttls[position])]
        return None if tuple(parts) == message.parts else Message(message.role, parts)

    return memoized([message], (_with_points, points, str(model)), rewrite)[0] or message


def _place(request: Request) -> Request:
    messages = [Message("system", request.system), *request.messages]
    hinted = {i: found for i, found in enumerate(memoized(messages, _points, _points)) if found}
    if not hinted:
        return request
    wanted: dict[tuple[int, int], Ttl] = {}
    end: tuple[int, int] | None = None
    for index, points in hinted.items():
        for position, ttl in points:
            if position >= 0:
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
