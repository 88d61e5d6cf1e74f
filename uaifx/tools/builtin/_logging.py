"""One log record for each call."""

import json
import logging
from typing import Never

import trio

from uaifx.effect import Requirements
from uaifx.llm import Ok, ToolCall, ToolResult

from .._context import ToolContext
from .._middleware import Middleware, Next
from ._common import Builtin

_LOGGER = logging.getLogger("uaifx.tools.calls")
_MAX_ID_CHARS = 100
_MAX_VALUE_CHARS = 2000


def log_calls(
    logger: logging.Logger = _LOGGER,
    *,
    level: int = logging.INFO,
    arguments: bool = False,
    results: bool = False,
) -> Middleware[Never]:
    """Log each call's tool, id, outcome and duration as it ends, also when it is cancelled.

    `arguments` and `results` add those. Text from models and tools is written as ASCII JSON, so a
    record is always one line.
    """

    async def handle(ctx: ToolContext, call: ToolCall, next: Next) -> ToolResult:
        if not logger.isEnabledFor(level):
            return await next(call)
        started = trio.current_time()
        call_id = _quoted(call.id, _MAX_ID_CHARS)
        details = f" arguments={_quoted(call.input)}" if arguments else ""
        outcome = "interrupted"
        try:
            result = await next(call)
            outcome = "ok" if isinstance(result, Ok) else result.kind
            if results:
                said = result.value if isinstance(result, Ok) else result.reason
                details += f" result={_quoted(said)}"
            return result
        finally:
            duration = trio.current_time() - started
            logger.log(
                level,
                "tool=%s id=%s outcome=%s duration=%.3fs%s",
                *(ctx.tool.name, call_id, outcome, duration, details),
                extra={"tool": ctx.tool.name, "outcome": outcome, "duration": duration},
            )

    return Builtin("log_calls", handle, Requirements())


def _quoted(value: object, limit: int = _MAX_VALUE_CHARS) -> str:
    try:
        text = json.dumps(value, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError):
        return "<not JSON>"
    # Quoted again, so that a cut never leaves a string open.
    return text if len(text) <= limit else json.dumps(text[:limit] + "...")
