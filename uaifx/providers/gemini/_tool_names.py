"""A tool whose name starts with a digit or a hyphen gets a prefix, there and back."""

from typing import TypeVar

import attrs

from uaifx.llm import (
    Failure,
    ForceTool,
    Model,
    ModelEvent,
    Ok,
    Part,
    Request,
    ToolCall,
    ToolCallDelta,
)
from uaifx.wire import Patch

from .._repairs import part_patch
from .._replies import with_final_parts

T = TypeVar("T")

_PREFIX = "tool."  # a dot is legal for Gemini, and in no name of ours
_NAME, _REASON = "gemini.tool-names", "A tool's name must start with a letter or an underscore."


def _needs_prefix(name: str) -> bool:
    return name[:1].isdigit() or name.startswith("-")


def _in_history(part: Part, _model: Model) -> Part:
    if isinstance(part, ToolCall | Ok | Failure) and _needs_prefix(part.name):
        return attrs.evolve(part, name=_PREFIX + part.name)
    return part


def _in_tools(request: Request) -> Request:
    choice = request.tool_choice
    if isinstance(choice, ForceTool) and _needs_prefix(choice.name):
        choice = ForceTool(_PREFIX + choice.name)
    tools = [
        attrs.evolve(tool, name=_PREFIX + tool.name) if _needs_prefix(tool.name) else tool
        for tool in request.tools
    ]
    return request.evolve(tools=tools, tool_choice=choice)


def _restored(value: T) -> T:
    if isinstance(value, ToolCall | ToolCallDelta) and value.name.startswith(_PREFIX):
        return attrs.evolve(value, name=value.name.removeprefix(_PREFIX))
    return value


def _in_reply(events: list[ModelEvent]) -> list[ModelEvent]:
    restored = [*map(_restored, with_final_parts(events, _restored))]
    return events if restored == events else restored


TOOL_NAMES = (
    part_patch(_NAME, reason=_REASON, repair=_in_history),
    Patch.prompt(
        _NAME,
        reason=_REASON,
        apply=_in_tools,
        when=lambda request: any(_needs_prefix(tool.name) for tool in request.tools),
    ),
    Patch.reply(
        _NAME,
        reason=_REASON,
        apply=lambda _request: _in_reply,
        when=lambda request: any(tool.name.startswith(_PREFIX) for tool in request.tools),
    ),
)
