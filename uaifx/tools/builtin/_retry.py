"""Runs a call again after a failure that may pass."""

from collections.abc import Callable
from typing import Never

import trio

from uaifx.effect import Requirements, Schedule
from uaifx.llm import Failure, ModelError, ToolCall, ToolResult

from .._context import ToolContext
from .._middleware import Middleware, Next
from ..commands import declared_error
from ._common import Builtin

_THREE_TIMES = Schedule.exponential(0.5).jittered().take(3)
_OF_A_TOOL_THAT_RAN = ("timeout", "execution_error", "output_validation_error")


def _is_transient(ctx: ToolContext, failure: Failure) -> bool:
    if isinstance(failure.exception, ModelError):
        return failure.exception.retryable
    # A `ToolFailure`, which leaves no exception, and a declared error are considered answers.
    raised = failure.kind == "execution_error" and failure.exception is not None
    return (raised and declared_error(ctx.tool, failure) is None) or failure.kind == "timeout"


def retry(
    schedule: Schedule = _THREE_TIMES,
    *,
    when: Callable[[Failure], bool] | None = None,
    idempotent_only: bool = True,
) -> Middleware[Never]:
    """Call again after each delay of `schedule`, and give the last attempt's result.

    Nothing is retried once a byte stream or card of the call was consumed. A cancellation ends the
    attempt or the delay at once.

    Args:
        schedule: By default three retries, after at most 0.5, 1 and 2 seconds.
        when: Says which failures to retry. It is asked only about `timeout`, `execution_error` and
            `output_validation_error`. The default retries timeouts and unexpected exceptions, but
            not a `ToolFailure`, a declared error, or a model error that will not pass.
        idempotent_only: If false, tools that are not declared idempotent are retried too.
    """
    if not isinstance(schedule, Schedule):
        raise TypeError("retry takes a Schedule, as in retry(Schedule.fixed(1).take(3)).")

    async def handle(ctx: ToolContext, call: ToolCall, next: Next) -> ToolResult:
        result = await next(call)
        if idempotent_only and not ctx.tool.idempotent:
            return result
        for delay in schedule:
            if not isinstance(result, Failure) or result.kind not in _OF_A_TOOL_THAT_RAN:
                break
            if _spent(ctx) or not (when(result) if when else _is_transient(ctx, result)):
                break
            await trio.sleep(delay)
            if _spent(ctx):  # by a thread that the last attempt abandoned
                break
            result = await next(call)
        return result

    return Builtin("retry", handle, Requirements())


def _spent(ctx: ToolContext) -> bool:
    return any(handle.consumed for handle in ctx.handles.values())
