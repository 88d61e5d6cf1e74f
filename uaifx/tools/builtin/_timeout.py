"""A deadline for everything inside it."""

from typing import Never

import trio

from uaifx.effect import Requirements
from uaifx.llm import Failure, ToolCall, ToolResult

from .._context import ToolContext
from .._middleware import Middleware, Next
from ._common import Builtin, check_seconds


def timeout(seconds: float) -> Middleware[Never]:
    """Cancel the inner middleware and the tool after `seconds`, and give a `timeout` failure.

    Unlike a tool's own `timeout=`, it counts all waiting. A sync tool's thread is abandoned.
    """
    check_seconds("seconds", seconds)

    async def handle(ctx: ToolContext, call: ToolCall, next: Next) -> ToolResult:
        with trio.move_on_after(seconds):
            return await next(call)
        return Failure("timeout", f"No result within {seconds:g} s. It may have taken effect.")

    return Builtin("timeout", handle, Requirements())
