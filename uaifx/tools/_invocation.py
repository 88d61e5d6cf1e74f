"""One call on its way to a local tool. Whatever goes wrong becomes a `Failure`.

The hops are the environment's middleware, the tool's, and the handler. The gate stands before each.
"""

import difflib
import functools
import inspect
import logging
from collections.abc import Mapping
from typing import Any

import attrs
import trio

from uaifx.effect import Env, open_scope
from uaifx.llm import Failure, Ok, ToolCall, ToolResult

from ._context import Site, ToolContext, Within
from ._errors import ToolFailure
from ._gate import Gate
from ._handles import Handles, check_unused
from ._hiding import hiders, hiding, without_secrets
from ._middleware import Middleware, Next, invalid_arguments
from ._output import ANY_VALUE, encode_output
from ._permissions import Card, Wallet
from ._policy import ToolPolicy
from ._progress import Maps, Reporter
from ._threads import run_in_thread
from ._timer import Timer
from ._tool import AnyTool, LocalTool
from .schema import Codec, SchemaMismatch

logger = logging.getLogger("uaifx.tools")


@attrs.define(eq=False)
class Invocation:
    env: Env[Any]
    policy: ToolPolicy
    tools: Mapping[str, AnyTool[Any]]
    gate: Gate
    progress: trio.MemorySendChannel[object] | None
    maps: Maps = ()

    async def run(
        self, call: ToolCall, handles: Handles, visited: tuple[str, ...] = ()
    ) -> ToolResult:
        tool = self.tools.get(call.name)
        if not isinstance(tool, LocalTool):
            return self._refusal(call, tool)
        if call.name in visited:
            raise RuntimeError(f"Middleware renames a call in a circle: {' -> '.join(visited)}.")
        env = hiding(self.env, tool.middleware)
        inner = self if env is self.env else attrs.evolve(self, env=env)
        return await inner._hop(tool, 0, (*visited, call.name), call, handles)

    async def _hop(
        self,
        tool: LocalTool[Any],
        depth: int,
        visited: tuple[str, ...],
        call: ToolCall,
        handles: Handles,
    ) -> ToolResult:
        await trio.lowlevel.checkpoint_if_cancelled()
        shared = self.policy.middleware
        own_depth = max(0, depth - len(shared))
        shape = tool.shapes[own_depth]
        try:
            # The tool's own predicate knows only the handler's arguments.
            marked = shape is tool.shapes[-1] and tool.needs_approval
            if isinstance(admitted := await self.gate.admit(call, shape, marked), Failure):
                return admitted
            call = admitted
            if depth < len(shared):
                layer = shared[depth].middleware
                env = shared[depth].env.under_policy_of(self.env)
            elif own_depth < len(tool.middleware):
                layer, env = tool.middleware[own_depth], self.env
            else:
                return await self._run_handler(tool, call, handles)
            inner = self
            if layer.on_progress is not None:
                inner = attrs.evolve(self, maps=(layer.on_progress, *self.maps))

            async def next(forwarded: ToolCall, replaced: Handles | None = None, /) -> ToolResult:
                passed = handles if replaced is None else replaced
                check_unused(passed)
                if forwarded.name != call.name:
                    return await inner.run(forwarded, passed, visited)
                return await inner._hop(tool, depth + 1, visited, forwarded, passed)

            return await self._run_middleware(layer, env, Site(tool, call, handles), next)
        except Exception as error:
            return self._failure_of(tool, error)
        except BaseExceptionGroup as group:
            errors, rest = group.split(Exception)
            if errors is None or rest is None:
                raise
            _log(self.env, tool.name, errors, "Tool %s failed as it was cancelled")
            raise rest from None

    async def _run_middleware(
        self, layer: Middleware[Any], env: Env[Any], site: Site, next: Next
    ) -> ToolResult:
        self.gate.start()
        with Reporter(self.progress, Timer(None), self.maps) as emit:
            async with open_scope() as scope:
                ctx: ToolContext[Any] = ToolContext(env, layer.requires, scope, site, emit)
                result = await layer.handler(ctx, site.call, next)
        if not isinstance(result, (Ok, Failure)):
            raise TypeError(
                f"Middleware {layer.name} must return Ok or Failure, not {type(result)}."
            )
        return self._encode(site.tool, result, ANY_VALUE)

    async def _run_handler(
        self, tool: LocalTool[Any], call: ToolCall, handles: Handles
    ) -> ToolResult:
        try:
            decoded = tool.shapes[-1].decode(call.input)
        except SchemaMismatch as mismatch:
            return invalid_arguments(call, mismatch)
        if handles:
            check_unused(handles)
            handles = {name: handle.delivered() for name, handle in handles.items()}
        args, keywords = ((), decoded) if tool.takes_keywords else ((decoded,), {})
        timer = Timer(tool.timeout)
        with timer.scope:
            if not tool.takes_context:
                value = await self._call(tool, call, timer, args, keywords)
                return self._encode(tool, value, tool.output)
            env = self.env.with_policy(Within(call))
            if cards := [handle for handle in handles.values() if isinstance(handle, Card)]:
                env = env.with_policy(Wallet(*cards))
            site = Site(tool, call, handles, self.gate, self.gate.take_resumed())
            with Reporter(self.progress, timer, self.maps) as emit:
                async with open_scope() as scope:
                    ctx: ToolContext[Any] = ToolContext(env, tool.services, scope, site, emit)
                    value = await self._call(tool, call, timer, (ctx, *args), keywords)
            return self._encode(tool, value, tool.output)
        return Failure("timeout", f"No result within {tool.timeout:g} s. It may have taken effect.")

    async def _call(
        self,
        tool: LocalTool[Any],
        call: ToolCall,
        timer: Timer,
        args: tuple[Any, ...],
        keywords: dict[str, Any],
    ) -> object:
        try:
            if tool.is_async:
                self.gate.start(call)
                return await tool.handler(*args, **keywords)
            work = functools.partial(tool.handler, *args, **keywords)
            value = await run_in_thread(work, timer, functools.partial(self.gate.start, call))
            return await value if inspect.isawaitable(value) else value
        except SystemExit as error:  # argparse's answer to a model's bad arguments
            raise RuntimeError(f"The tool raised {error!r}") from error

    def _refusal(self, call: ToolCall, tool: AnyTool[Any] | None) -> Failure:
        if tool is not None:
            return Failure(
                "non_local_tool", f"{call.name} is a {tool.kind} tool; it cannot run here."
            )
        name = call.name[:100]
        similar = difflib.get_close_matches(name, self.tools)
        advice = f" Did you mean {' or '.join(similar)}?" if similar else ""
        return Failure("unknown_tool", f"There is no tool named {name!r}.{advice}")

    def _encode(self, tool: LocalTool[Any], value: object, codec: Codec[Any]) -> ToolResult:
        try:
            return encode_output(value, codec, tool.max_output_bytes)
        except SchemaMismatch as mismatch:
            _log(self.env, tool.name, mismatch)
            # The mismatch quotes the value, which was never meant for the model.
            reason = "The tool ran, but its output was not of the declared type."
            return Failure("output_validation_error", reason, exception=mismatch)

    def _failure_of(self, tool: LocalTool[Any], error: Exception) -> ToolResult:
        sole = error
        while isinstance(sole, ExceptionGroup) and len(sole.exceptions) == 1:
            sole = sole.exceptions[0]
        if isinstance(sole, ToolFailure):
            return self._encode(tool, Failure("execution_error", str(sole)), ANY_VALUE)
        return internal_error(self.env, tool.name, error)


def internal_error(env: Env[Any], name: str, error: Exception) -> Failure:
    # Here, not above the middleware, which may retry or replace the result.
    _log(env, name, error)
    return Failure("execution_error", "The tool failed with an internal error.", exception=error)


def _log(env: Env[Any], name: str, error: Exception, message: str = "Tool %s failed") -> None:
    logger.error(message, name, exc_info=without_secrets(error, hiders(env)))
