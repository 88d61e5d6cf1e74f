"""One call of one local tool, through its middleware. Whatever goes wrong becomes a `Failure`."""

import functools
import inspect
import logging
from collections.abc import Callable
from typing import Any

import trio

from uaifx.effect import Env, open_scope
from uaifx.llm import Failure, Ok, ToolCall, ToolResult

from ._context import ToolContext
from ._errors import ToolFailure, ToolValidationError
from ._middleware import Middleware
from ._output import ANY_VALUE, encode_output
from ._threads import run_in_thread
from ._timer import Timer
from ._tool import LocalTool

logger = logging.getLogger("uaifx.tools")


class Invocation:
    """`on_start` is called once code that could take effect is about to run."""

    __slots__ = ("_env", "_on_start", "_progress", "_tool")

    def __init__(
        self,
        env: Env[Any],
        tool: LocalTool[Any],
        progress: trio.MemorySendChannel[object] | None,
        on_start: Callable[[], None],
    ) -> None:
        self._env = env
        self._tool = tool
        self._progress = progress
        self._on_start = on_start

    async def run(self, call: ToolCall, depth: int = 0) -> ToolResult:
        """Run the middleware at `depth`, or the handler below the last one."""
        await trio.lowlevel.checkpoint_if_cancelled()
        layers = self._tool.middleware
        try:
            if depth < len(layers):
                result = await self._run_middleware(layers[depth], call, depth)
            else:
                result = await self._run_handler(call)
        except Exception as error:
            result = encode_output(_failure_of(error), ANY_VALUE, self._tool.max_output_bytes)
        except BaseExceptionGroup as group:
            errors, rest = group.split(Exception)
            if errors is None or rest is None:
                raise
            logger.error("Tool %s failed as it was cancelled", self._tool.name, exc_info=errors)
            raise rest from None
        if depth == 0 and isinstance(result, Failure) and result.exception is not None:
            logger.error("Tool %s failed", self._tool.name, exc_info=result.exception)
        return result

    async def _run_middleware(
        self, layer: Middleware[Any], call: ToolCall, depth: int
    ) -> ToolResult:
        self._on_start()
        async with open_scope() as scope:
            emit = functools.partial(self._emit, Timer(None))
            context: ToolContext[Any] = ToolContext(self._env, layer.requires, scope, call, emit)
            result = await layer.handler(
                context, call, functools.partial(self.run, depth=depth + 1)
            )
        if not isinstance(result, (Ok, Failure)):
            raise TypeError(
                f"Middleware {layer.name} must return Ok or Failure, not {type(result)}."
            )
        return encode_output(result, ANY_VALUE, self._tool.max_output_bytes)

    async def _run_handler(self, call: ToolCall) -> ToolResult:
        tool = self._tool
        try:
            decoded = tool.decode_args(call.input)
        except ToolValidationError as error:
            return Failure("input_validation_error", str(error))
        args, keywords = ((), decoded) if tool.takes_keywords else ((decoded,), {})
        timer = Timer(tool.timeout)
        with timer.scope:
            if tool.takes_context:
                async with open_scope() as scope:
                    emit = functools.partial(self._emit, timer)
                    context: ToolContext[Any] = ToolContext(
                        self._env, tool.services, scope, call, emit
                    )
                    value = await self._call(timer, (context, *args), keywords)
            else:
                value = await self._call(timer, args, keywords)
            return encode_output(value, tool.output, tool.max_output_bytes)
        return Failure("timeout", f"No result within {tool.timeout:g} s. It may have taken effect.")

    async def _call(self, timer: Timer, args: tuple[Any, ...], keywords: dict[str, Any]) -> object:
        if self._tool.is_async:
            self._on_start()
            return await self._tool.handler(*args, **keywords)
        work = functools.partial(self._tool.handler, *args, **keywords)
        value = await run_in_thread(work, timer, self._on_start)
        return await value if inspect.isawaitable(value) else value

    async def _emit(self, timer: Timer, event: object) -> None:
        assert self._progress is not None  # a call with a context has a channel
        await trio.lowlevel.checkpoint()
        try:
            self._progress.send_nowait(event)
        except trio.WouldBlock:
            with timer.paused():
                await self._progress.send(event)


def _failure_of(error: Exception) -> Failure:
    sole = error
    while isinstance(sole, ExceptionGroup) and len(sole.exceptions) == 1:
        sole = sole.exceptions[0]
    if isinstance(sole, ToolFailure):
        return Failure("execution_error", str(sole))
    return Failure("execution_error", "The tool failed with an internal error.", exception=error)
