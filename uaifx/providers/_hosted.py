"""Keeps hosted calls and their results in pairs, which may span several messages."""

from collections.abc import Callable

from uaifx.llm import HostedToolCall, HostedToolResult, Message, Part, Request
from uaifx.llm._memo import memoized
from uaifx.wire import Patch

from ._repairs import latest_variant


def _link(part: Part) -> str:
    """The id that ties a hosted call to its result. Empty for any other part."""
    if isinstance(part, HostedToolCall):
        return part.id
    return part.call_id if isinstance(part, HostedToolResult) else ""


def _links(message: Message) -> tuple[tuple[int, str, bool], ...]:
    return tuple(
        (position, id, isinstance(part, HostedToolCall))
        for position, part in enumerate(message.parts)
        if (id := _link(part))
    )


def _without(message: Message, positions: frozenset[int]) -> Message:
    def drop(message: Message) -> Message:
        parts = (part for position, part in enumerate(message.parts) if position not in positions)
        return Message(message.role, parts)

    return latest_variant(message, _without, positions, drop)


def hosted_pairs(resumed: Callable[[Request], set[str]] = lambda _request: set()) -> Patch:
    """`resumed` gives the ids of the calls that the server will finish on this request."""

    def apply(request: Request) -> Request:
        links = memoized(request.messages, _links, _links)
        if not any(links):
            return request
        waiting: dict[str, tuple[int, int]] = {}
        seen: set[str] = set()
        lone: list[tuple[int, int]] = []
        for index, found in enumerate(links):
            for position, id, is_call in found:
                if is_call and id not in seen:
                    seen.add(id)
                    waiting[id] = index, position
                elif is_call or waiting.pop(id, None) is None:
                    lone.append((index, position))
        kept = resumed(request)
        lone += [place for id, place in waiting.items() if id not in kept]
        if not lone:
            return request
        positions: dict[int, set[int]] = {}
        for index, position in lone:
            positions.setdefault(index, set()).add(position)
        messages = [*request.messages]
        for index, dropped in positions.items():
            messages[index] = _without(messages[index], frozenset(dropped))
        return request.evolve(messages=[message for message in messages if message.parts])

    return Patch.prompt(
        "hosted-pairs",
        reason="A hosted call that will get no result is refused, as is a result without its call.",
        apply=apply,
    )
