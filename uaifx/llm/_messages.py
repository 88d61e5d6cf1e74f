"""Messages, and the short way to write them."""

import operator
from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias, final

import attrs

from uaifx._frozen import frozen

from ._json import Json, JsonObject
from ._memo import Memoizing
from ._parts import (
    CacheHint,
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
    ToolResult,
)

Role: TypeAlias = Literal["system", "user", "assistant", "tool"]

_PARTS_BY_ROLE: dict[str, tuple[type, ...]] = {
    "system": (Text, CacheHint),
    "user": (Text, Image, Document, CacheHint),
    "assistant": (Text, Image, Document, Reasoning, ToolCall, HostedToolCall, HostedToolResult),
    "tool": (Ok, Failure, CacheHint),
}


def _as_parts(parts: Iterable[Part | str]) -> tuple[Part, ...]:
    if isinstance(parts, str):
        return (Text(parts),)
    return tuple([Text(part) if isinstance(part, str) else part for part in parts])


@final
@frozen
class Message(Memoizing):
    """One entry of a history. Treat the JSON inside its parts as immutable too."""

    role: Role = attrs.field(validator=attrs.validators.in_(tuple(_PARTS_BY_ROLE)))
    parts: tuple[Part, ...] = attrs.field(converter=_as_parts)
    keeps: int | None = attrs.field(
        default=None,
        kw_only=True,
        repr=False,
        validator=attrs.validators.optional(attrs.validators.ge(0)),
    )
    """Set only on a summary, which stands for all messages before it but the last `keeps`."""

    def __attrs_post_init__(self) -> None:
        allowed = _PARTS_BY_ROLE[self.role]
        for part in self.parts:
            if not isinstance(part, allowed):
                raise TypeError(f"A {self.role} message cannot hold a {type(part).__name__}.")

    @property
    def text(self) -> str:
        return "".join([part.text for part in self.parts if isinstance(part, Text)])

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple([part for part in self.parts if isinstance(part, ToolCall)])

    @property
    def tool_results(self) -> tuple[ToolResult, ...]:
        return tuple([part for part in self.parts if isinstance(part, (Ok, Failure))])


_KEEPS = operator.attrgetter("keeps")


def summarised(history: Sequence[Message]) -> Sequence[Message]:
    """`history` with its latest summary in place of what that stands for. System messages stay."""
    if set(map(_KEEPS, history)) <= {None}:  # far quicker than the search, and nearly always so
        return history
    for at in range(len(history) - 1, -1, -1):
        if (keeps := history[at].keeps) is not None:
            start = max(0, at - keeps)
            rules = [message for message in history[:start] if message.role == "system"]
            return [*rules, history[at], *(m for m in history[start:] if m.keeps is None)]
    return history


def system(*parts: str | Text | CacheHint) -> Message:
    """Instructions as a message of the history. `Request(system=...)` puts them before it."""
    return Message("system", parts)


def user(*parts: str | Text | Image | Document | CacheHint) -> Message:
    """A message from the user: `user("What is this?", Image.from_path("cat.png"))`."""
    return Message("user", parts)


def assistant(*parts: str | Part) -> Message:
    """A message from the model, for a history that you write yourself."""
    return Message("assistant", parts)


def tool_call(id: str, name: str, input: JsonObject | None = None) -> ToolCall:
    """A part for `assistant(...)`."""
    return ToolCall(id, name, {} if input is None else input)


def tool_result(call: ToolCall | str, result: ToolResult | Json) -> Message:
    """The message that answers `call` (or its id) with a JSON value, an `Ok` or a `Failure`."""
    call_id, name = (call, "") if isinstance(call, str) else (call.id, call.name)
    outcome = result if isinstance(result, (Ok, Failure)) else Ok(result)
    return Message("tool", [answering(call_id, name, outcome)])


def answering(call_id: str, name: str, result: ToolResult) -> ToolResult:
    """`result`, marked as the answer to one call."""
    if isinstance(result, Ok):
        value, files = result.value, result.attachments
        return Ok(value, attachments=files, call_id=call_id, name=name, whole=result.whole)
    return attrs.evolve(result, call_id=call_id, name=name)
