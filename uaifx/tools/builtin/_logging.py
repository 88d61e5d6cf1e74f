"""One log record for each call."""

import json
import logging
import re
from typing import Any, Never

import trio

from uaifx.effect import Env, Requirements
from uaifx.llm import Failure, Ok, ToolCall, ToolResult

from .._context import ToolContext
from .._hiding import hidden, hiders
from .._middleware import Middleware, Next
from ._common import Builtin

_LOGGER = logging.getLogger("uaifx.tools.calls")
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_MAX_ID_CHARS = 100
_MAX_VALUE_CHARS = 2000


def log_calls(
    logger: logging.Logger = _LOGGER,
    *,
    level: int = logging.INFO,
    arguments: bool = False,
    results: bool = False,
) -> Middleware[Never]:
    """Log each call's tool, id, outcome and duration as it ends, also if denied or cancelled.

    `arguments` and `results` add those, less what a `redact` of the call hides. Text from models
    and tools is written as ASCII JSON and cut after 2,000 characters, so a record is always one
    line. A record also has the attributes `tool`, `outcome` and `duration`.

    The outcome is `ok` or the kind of failure, and `interrupted` for a call that was cancelled. A
    call that is stopped before any middleware runs has a duration of 0. On an environment, this
    also logs unknown tools, and signals and interactions that fail or wait.
    """

    def write(
        env: Env[Any], call: ToolCall, given: str, result: ToolResult | None, duration: float
    ) -> None:
        outcome = "ok" if isinstance(result, Ok) else result.kind if result else "interrupted"
        if results and result is not None:
            said = result.value if isinstance(result, Ok) else result.reason
            given += f" result={_quoted(env, said)}"
        is_plain = _PLAIN_NAME.fullmatch(call.name)  # a model can make up any name
        name = call.name if is_plain else _quoted(env, call.name, _MAX_ID_CHARS)
        logger.log(
            level,
            "tool=%s id=%s outcome=%s duration=%.3fs%s",
            *(name, _quoted(env, call.id, _MAX_ID_CHARS), outcome, duration, given),
            extra={"tool": name, "outcome": outcome, "duration": duration},
        )

    def arguments_of(env: Env[Any], call: ToolCall) -> str:
        return f" arguments={_quoted(env, call.input)}" if arguments else ""

    async def handle(ctx: ToolContext, call: ToolCall, next: Next) -> ToolResult:
        if not logger.isEnabledFor(level):
            return await next(call)
        started, given, result = trio.current_time(), arguments_of(ctx, call), None
        try:
            result = await next(call)
            return result
        finally:
            write(ctx, call, given, result, trio.current_time() - started)

    def refused(env: Env[Any], call: ToolCall, failure: Failure) -> None:
        if logger.isEnabledFor(level):
            write(env, call, arguments_of(env, call), failure, 0.0)

    return Builtin("log_calls", handle, Requirements(), on_refusal=refused)


def _quoted(env: Env[Any], value: object, limit: int = _MAX_VALUE_CHARS) -> str:
    try:
        text = hidden(json.dumps(value, separators=(",", ":")), hiders(env))
    except (TypeError, ValueError, RecursionError):
        return "<not JSON>"
    # Quoted again, so that a cut never leaves a string open.
    return text if len(text) <= limit else json.dumps(text[:limit] + "...")
