"""What the reader hears of a running call: any progress, then exactly one output."""

from typing import TypeAlias

import attrs

from uaifx.llm import ToolResult


@attrs.frozen
class ToolProgress:
    """`event` is what the tool passed to `ctx.emit`. The model never sees it."""

    event: object
    call_id: str = attrs.field(kw_only=True)
    name: str = attrs.field(kw_only=True)


@attrs.frozen
class ToolOutput:
    """`result` is `Ok` or `Failure`; both carry the `call_id` and the tool's `name`."""

    result: ToolResult


ToolEvent: TypeAlias = ToolProgress | ToolOutput
