"""One call of one local tool, through its middleware. Whatever goes wrong becomes a `Failure`."""

import functools
import inspect
import logging
from collections.abc import Callable
from typing import Any

import trio

from uaifx.effect import Env, open_scope
from uaifx.llm import Failure, FailureKind, Ok, ToolCall, ToolResult

from ._context import ToolContext
from ._errors import ToolFailure, ToolValidationError
from ._middleware import Middleware
from ._output import ANY_VALUE, encode_output
from ._progress import Reporter
from ._threads import run_in_thread
from ._timer import Timer
from ._tool import LocalTool
from .schema import Codec, SchemaMismatch

logger = logging.getLogger("uaifx.tools")


class Invocation:
    """`on_start` is called once code that could take effect is about to run."""

    __slots__ = ("_env", "_progress", "_tool", "on_start")

    def __init__(
        self, env: Env[Any], tool: LocalTool[Any], progress: trio.MemorySendChannel[object] | None
    ) -> None:
        self._env = env
        self._tool = tool
        self._progress = progress
        self.on_start: Callable[[], None] | None = None

    async def run(self, call: ToolCall, depth: int = 0) -> ToolResult:
        """Run the middleware at `depth`, or the handler below the last one."""
        await trio.lowlevel.checkpoint_if_cancelled()
        layers = self._tool.middleware
        try:
            if depth < len(layers):
                return await self._run_middleware(layers[depth], call, depth)
            return await self._run_handler(call)
        except Exception as error:
            return self._failure_of(error)
        except BaseExceptionGroup as group:
            errors, rest = group.split(Exception)
            if errors is None or rest is None:
                raise
            logger.error("Tool %s failed as it was cancelled", self._tool.name, exc_info=errors)
            raise rest from None

    async def _run_middleware(
        self, layer: Middleware[Any], call: ToolCall, depth: int
    ) -> ToolResult:
        self._start()
        with Reporter(self._progress, Timer(None)) as emit:
            async with open_scope() as scope:
                ctx: ToolContext[Any] = ToolContext(self._env, layer.requires, scope, call, emit)
                rest = functools.partial(self.run, depth=depth + 1)
                result = await layer.handler(ctx, call, rest)
        if not isinstance(result, (Ok, Failure)):
            raise TypeError(
                f"Middleware {layer.name} must return Ok or Failure, not {type(result)}."
            )
        return self._encode(result, ANY_VALUE)

    async def _run_handler(self, call: ToolCall) -> ToolResult:
        tool = self._tool
        try:
            decoded = tool.decode_args(call.input)
        except ToolValidationError as error:
            return Failure("input_validation_error", str(error))
        args, keywords = ((), decoded) if tool.takes_keywords else ((decoded,), {})
        timer = Timer(tool.timeout)
        with timer.scope:
            if not tool.takes_context:
                return self._encode(await self._call(timer, args, keywords), tool.output)
            with Reporter(self._progress, timer) as emit:
                async with open_scope() as scope:
                    ctx: ToolContext[Any] = ToolContext(self._env, tool.services, scope, call, emit)
                    value = await self._call(timer, (ctx, *args), keywords)
            return self._encode(value, tool.output)
        return Failure("timeout", f"No result within {tool.timeout:g} s. It may have taken effect.")

    async def _call(self, timer: Timer, args: tuple[Any, ...], keywords: dict[str, Any]) -> object:
        try:
            if self._tool.is_async:
                self._start()
                return await self._tool.handler(*args, **keywords)
            work = functools.partial(self._tool.handler, *args, **keywords)
            value = await run_in_thread(work, timer, self._start)
            return await value if inspect.isawaitable(value) else value
        except SystemExit as error:  # argparse's answer to a model's bad arguments
            raise RuntimeError(f"The tool raised {error!r}") from error

    def _start(self) -> None:
        if self.on_start is not None:
            self.on_start()

    def _encode(self, value: object, codec: Codec[Any]) -> ToolResult:
        try:
            return encode_output(value, codec, self._tool.max_output_bytes)
        except SchemaMismatch as mismatch:
            # The mismatch quotes the value, which was never meant for the model.
            reason = "The tool ran, but its output was not of the declared type."
            return self._logged("output_validation_error", reason, mismatch)

    def _failure_of(self, error: Exception) -> ToolResult:
        sole = error
        while isinstance(sole, ExceptionGroup) and len(sole.exceptions) == 1:
            sole = sole.exceptions[0]
        if isinstance(sole, ToolFailure):
            return self._encode(Failure("execution_error", str(sole)), ANY_VALUE)
        return self._logged("execution_error", "The tool failed with an internal error.", error)

    def _logged(self, kind: FailureKind, reason: str, error: Exception) -> Failure:
        # Here, not above the middleware, which may retry or replace the result.
        logger.error("Tool %s failed", self._tool.name, exc_info=error)
        return Failure(kind, reason, exception=error)
