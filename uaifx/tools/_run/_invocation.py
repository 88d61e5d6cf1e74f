"""One call on its way to a local tool. Whatever goes wrong becomes a `Failure`.

The steps are the environment's middleware, the tool's, and the handler. The gate stands before
each.
"""

import functools
import inspect
import logging
import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import attrs
import trio

from uaifx.effect import Env
from uaifx.effect._nursery import leaves
from uaifx.effect._scope import open_scope
from uaifx.llm import Failure, ModelError, Ok, ToolCall, ToolResult

from .._context import ToolContext
from .._errors import ToolFailure
from .._handles import Handles, check_unused
from .._hiding import hiders, hiding, without_secrets
from .._middleware import Middleware
from .._names import did_you_mean
from .._output import ANY_VALUE, encode_output
from .._policy._permissions import Card, Wallet
from .._tool import AnyTool, LocalTool
from ..schema import Codec, SchemaMismatch
from ._call import CallLife
from ._gate import Gate, ToolPolicy, invalid_arguments
from ._step import ProgressMaps, Step, Timer
from ._threads import run_in_thread

logger = logging.getLogger("uaifx.tools")


@attrs.define(eq=False)
class Invocation:
    env: Env[Any]
    policy: ToolPolicy
    tools: Mapping[str, AnyTool[Any]]
    life: CallLife
    gate: Gate
    depth: int
    progress: trio.MemorySendChannel[object] | None
    """None if no code of the call has a context."""
    maps: ProgressMaps = ()
    visited: tuple[str, ...] = ()
    """The tools from which middleware has sent the call on."""

    async def run(self, call: ToolCall, handles: Handles, index: int = 0) -> ToolResult:
        """Run the step at `index`, and through it the rest."""
        if not isinstance(tool := self.tools.get(call.name), LocalTool):
            return self._refusal(call, tool)
        await trio.lowlevel.checkpoint_if_cancelled()
        if index == 0 and tool.middleware:
            self = attrs.evolve(self, env=hiding(self.env, tool.middleware))
        shared = self.policy.middleware
        own = max(0, index - len(shared))
        layer, env, shape = None, self.env, tool.shapes[own]
        if index < len(shared):
            layer, env = shared[index].middleware, shared[index].env.under_policy_of(env)
        elif own < len(tool.middleware):
            layer = tool.middleware[own]
        # The tool's own predicate and defaults belong to the handler's arguments.
        is_last_shape = shape is tool.shapes[-1]
        keywords = is_last_shape and tool.takes_keywords
        try:
            try:
                marked = is_last_shape and tool.needs_approval
                if refusal := await self.gate.admit(call, shape, keywords, marked):
                    return refusal
                decodes = layer is None or layer.reshaping is not None
                arguments = self.gate.take_arguments(call, shape, keywords) if decodes else None
            except SchemaMismatch as mismatch:
                return invalid_arguments(call, mismatch)
            if layer is None:
                return await self._run_handler(tool, call, arguments, handles)
            return await self._run_middleware(layer, env, index, tool, call, arguments, handles)
        except Exception as error:
            if self.life.halted is None:
                return self._failure_of(tool, error)
        except BaseExceptionGroup as group:
            errors, rest = group.split(Exception)
            if errors is None or rest is None:
                raise
            _log(self.env, tool.name, errors, "Tool %s failed as it was cancelled")
            raise rest from None
        raise self.life.halted

    async def _run_middleware(
        self,
        layer: Middleware[Any],
        env: Env[Any],
        index: int,
        tool: LocalTool[Any],
        call: ToolCall,
        arguments: Any,
        handles: Handles,
    ) -> ToolResult:
        inner = self
        if layer.on_progress is not None:
            inner = attrs.evolve(self, maps=(layer.on_progress, *self.maps))

        async def forward(forwarded: ToolCall, replaced: Handles | None = None, /) -> ToolResult:
            check_unused(passed := handles if replaced is None else replaced)
            with timer.busy():
                if forwarded.name == call.name:
                    return await inner.run(forwarded, passed, index + 1)
                if forwarded.name in (visited := (*self.visited, call.name)):
                    circle = " -> ".join(visited)
                    raise RuntimeError(f"Middleware renames a call in a circle: {circle}.")
                return await attrs.evolve(inner, visited=visited).run(forwarded, passed)

        function = self._observed(layer) if self.life.observers else layer.handler
        await self.life.begin(tool.idempotent)
        timer = Timer(math.inf if layer.is_builtin or self.policy.rehearsal else None)
        step = self._step(None, tool, call, arguments, handles, timer)
        with timer.scope, step.progress:
            async with open_scope() as scope:
                ctx: ToolContext[Any] = ToolContext(
                    env.with_policy(step), layer.requires, scope, step
                )
                result = await function(ctx, call, forward)
            if not isinstance(result, (Ok, Failure)):
                raise TypeError(
                    f"Middleware {layer.name} must return Ok or Failure, not {type(result)}."
                )
            return self._encode(tool, result, ANY_VALUE)
        return timer.failure()

    async def _run_handler(
        self, tool: LocalTool[Any], call: ToolCall, arguments: Any, handles: Handles
    ) -> ToolResult:
        timer = Timer(tool.timeout or (math.inf if self.policy.rehearsal else None))
        if handles:
            check_unused(handles)
            handles = {name: handle.delivered() for name, handle in handles.items()}
            for delivered in handles.values():
                delivered.busy = timer.busy
        function = self._observed(tool) if self.life.observers else tool.handler
        begin = functools.partial(self.life.begin, tool.idempotent, call)

        async def handle(*context: ToolContext[Any]) -> object:
            if tool.takes_keywords:
                work = functools.partial(function, *context, **arguments)
            else:
                work = functools.partial(function, *context, arguments)
            try:
                if not tool.is_async:
                    value = await run_in_thread(tool, work, timer, begin)
                    return await value if inspect.isawaitable(value) else value
                with timer.paused() if self.life.observers else nullcontext():
                    await begin()
                return await work()
            except SystemExit as error:  # argparse's answer to a model's bad arguments
                raise RuntimeError(f"The tool raised {error!r}") from error

        with timer.scope:
            if not tool.takes_context:
                return self._encode(tool, await handle(), tool.output)
            step = self._step(self.gate, tool, call, arguments, handles, timer)
            env = self.env.with_policy(step)
            if cards := [card for card in handles.values() if isinstance(card, Card)]:
                env = env.with_policy(Wallet(*cards))
            with step.progress:
                async with open_scope() as scope:
                    value = await handle(ToolContext(env, tool.services, scope, step))
            return self._encode(tool, value, tool.output)
        return timer.failure()

    def _step(
        self,
        gate: Gate | None,
        tool: LocalTool[Any],
        call: ToolCall,
        arguments: Any,
        handles: Handles,
        timer: Timer,
    ) -> Step:
        assert self.progress is not None
        return Step(
            life=self.life,
            gate=gate,
            tools=self.tools,
            tool=tool,
            call=call,
            arguments=arguments,
            handles=handles,
            depth=self.depth + (gate is not None),
            timer=timer,
            progress=self.progress.clone(),
            maps=self.maps,
            resumed=gate.take_resumed() if gate else None,
            key=self.life.ref.key,
            can_suspend=gate is not None and self.life.can_suspend,
        )

    def _observed(self, code: LocalTool[Any] | Middleware[Any]) -> Callable[..., Any]:
        function = code.handler
        for observer in reversed(self.life.observers):
            function = observer.around(self.life.path_for(observer), code, function)
        return function

    def _refusal(self, call: ToolCall, tool: AnyTool[Any] | None) -> Failure:
        if tool is not None:
            return Failure(
                "non_local_tool", f"{call.name} is a {tool.kind} tool; it cannot run here."
            )
        advice = did_you_mean(call.name, self.tools)
        return Failure("unknown_tool", f"There is no tool named {call.name[:100]!r}.{advice}")

    def _encode(self, tool: LocalTool[Any], value: object, codec: Codec[Any]) -> ToolResult:
        try:
            return encode_output(value, codec, tool.max_output_bytes)
        except SchemaMismatch as mismatch:
            _log(self.env, tool.name, mismatch)
            # The mismatch quotes the value, which was never meant for the model.
            reason = "The tool ran, but its output was not of the declared type."
            return Failure("output_validation_error", reason, exception=mismatch)

    def _failure_of(self, tool: LocalTool[Any], error: Exception) -> ToolResult:
        first, *others = leaves(error)
        if isinstance(first, ToolFailure) and not others:
            return self._encode(tool, Failure("execution_error", str(first)), ANY_VALUE)
        return unexpected_error(self.env, tool.name, error)


def unexpected_error(env: Env[Any], name: str, error: Exception) -> Failure:
    # Logged here, not above the middleware, which may retry or replace the result.
    _log(env, name, error)
    first, *others = leaves(error)
    if isinstance(first, ModelError) and all(isinstance(one, ModelError) for one in others):
        # Its message is the provider's, and may tell of the account.
        advice = "It may work later." if first.retryable else "Calling it again will not help."
        reason = f"The tool's own model request failed ({first.kind}). {advice}"
        return Failure("execution_error", reason, exception=first)
    return Failure("execution_error", "The tool failed with an internal error.", exception=error)


def _log(env: Env[Any], name: str, error: Exception, message: str = "Tool %s failed") -> None:
    logger.error(message, name, exc_info=without_secrets(error, hiders(env)))
