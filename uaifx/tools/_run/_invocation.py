"""One call on its way to a local tool. Whatever goes wrong becomes a `Failure`.

The steps are the environment's middleware, the tool's, and the handler. The gate stands before
each.
"""

import functools
import inspect
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import attrs
import trio

from uaifx.effect import Env, Policy, service
from uaifx.effect._nursery import leaves
from uaifx.effect._scope import open_scope
from uaifx.llm import Failure, Json, ModelError, Ok, ToolCall, ToolResult

from .._context import ToolContext
from .._errors import ToolFailure
from .._handles import Handles, check_unused
from .._hiding import hiders, hiding, without_secrets
from .._middleware import Installed, Middleware, ProgressFilter
from .._names import did_you_mean
from .._output import ANY_VALUE, encode_output
from .._policy._permissions import Card, Wallet
from .._policy._questions import Answer, Question
from .._tool import AnyTool, LocalTool
from ..schema import Codec, SchemaMismatch
from ._call import CallLife
from ._gate import Gate, invalid_arguments
from ._threads import run_in_thread

logger = logging.getLogger("uaifx.tools")

MAX_SILENCE = 3600.0
"""Seconds that code without a `timeout` may go without a sign of life."""
MAX_DEPTH = 100
"""Of calls within calls. An agent's `max_depth` does not bind a loop that a user wrote."""


class Timer:
    """A time limit that does not count waiting for others. Enter `scope` to apply it.

    Without `seconds` it is the default limit, which starts afresh at each sign of life.
    """

    __slots__ = ("_left", "_pauses", "is_default", "scope", "seconds")

    def __init__(self, seconds: float | None) -> None:
        self.is_default = seconds is None
        self.seconds = self._left = MAX_SILENCE if seconds is None else seconds
        self._pauses = 0
        self.scope = trio.CancelScope(deadline=trio.current_time() + self.seconds)

    @contextmanager
    def paused(self) -> Iterator[None]:
        if not self._pauses:
            if not self.is_default:
                self._left = self.scope.deadline - trio.current_time()
            self.scope.deadline = math.inf
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self.scope.deadline = trio.current_time() + self._left

    def busy(self) -> AbstractContextManager[None]:
        """For work that has limits of its own, such as a nested call. It is a sign of life."""
        return self.paused() if self.is_default else nullcontext()

    def sign_of_life(self) -> None:
        # Moving a deadline costs too much to do for each token of a sub-agent.
        if (
            self.is_default
            and (due := trio.current_time() + self.seconds) > self.scope.deadline + 1
        ):
            self.scope.deadline = due

    def failure(self) -> Failure:
        what = "sign of life" if self.is_default else "result"
        return Failure("timeout", f"No {what} within {self.seconds:g} s. It may have taken effect.")


class Step(Policy):
    """One run of a middleware or of the handler, and what stands behind its context.

    As a policy, it tells the calls that this code makes where they are.
    """

    def __init__(
        self,
        of: "Invocation",
        tool: LocalTool[Any],
        call: ToolCall,
        arguments: Any,
        handles: Handles,
        timer: Timer,
        *,
        is_handler: bool,
    ) -> None:
        assert of.progress is not None
        self.tool, self.call, self.arguments, self.handles = tool, call, arguments, handles
        self.env, self.tools, self.life, self.timer = of.env, of.tools, of.life, timer
        self.key = of.life.ref.key
        self.depth = of.depth + is_handler
        self.can_suspend = is_handler and of.life.can_suspend
        self.progress = of.progress.clone()
        """Is closed when the step ends, though a thread may outlive it."""
        self._filters = of.filters
        self._gate = of.gate if is_handler else None
        self.resumed = self._gate.take_resumed() if self._gate else None

    async def emit(self, event: object, first: tuple[ProgressFilter, ...] = ()) -> None:
        await trio.lowlevel.checkpoint()
        self.timer.sign_of_life()
        events = [event]
        for one in (*first, *self._filters):
            events = [passed for event in events for passed in one.feed(event)]
        try:
            for event in events:
                try:
                    self.progress.send_nowait(event)
                except trio.WouldBlock:
                    with self.timer.paused():
                        await self.progress.send(event)
        except trio.BrokenResourceError:
            pass  # the reader has left: shielded cleanup may emit, and is not heard
        else:
            return
        await trio.lowlevel.checkpoint_if_cancelled()

    def waiting(self) -> AbstractContextManager[None]:
        return self.timer.paused()

    async def ask(self, question: Question) -> Answer | None:
        if self._gate is None:
            raise RuntimeError("Only a tool's handler can ask. Middleware uses RequireApproval.")
        with self.timer.paused():
            return await self._gate.ask(question)

    def suspend(self, questions: Iterable[Question], state: Json) -> Failure:
        if self._gate is None:
            raise RuntimeError("Only a tool's handler can suspend; middleware is not resumed.")
        return self._gate.suspend(self.call, questions, state)


@attrs.define(eq=False)
class Invocation:
    env: Env[Any]
    shared: Sequence[Installed]
    """The environment's middleware."""
    default_limit: float | None
    """Infinite in a rehearsal, and otherwise None."""
    tools: Mapping[str, AnyTool[Any]]
    life: CallLife
    gate: Gate | None
    """None if nothing can hold the call back."""
    depth: int
    progress: trio.MemorySendChannel[object] | None
    """None if no code of the call has a context."""
    filters: tuple[ProgressFilter, ...] = ()
    """Those of the middleware around these steps, innermost first."""
    visited: tuple[str, ...] = ()
    """The tools from which middleware has sent the call on."""

    async def run(self, call: ToolCall, handles: Handles, index: int = 0) -> ToolResult:
        """Run the step at `index`, and through it the rest."""
        if not isinstance(tool := self.tools.get(call.name), LocalTool):
            return self._refusal(call, tool)
        await trio.lowlevel.checkpoint_if_cancelled()
        if self.depth >= MAX_DEPTH:
            return Failure("denied", f"Tools may call tools only {MAX_DEPTH} levels deep.")
        if index == 0 and tool.middleware:
            self = attrs.evolve(self, env=hiding(self.env, tool.middleware))
        shared = self.shared
        own = max(0, index - len(shared))
        middleware, env, shape = None, self.env, tool.shapes[own]
        if index < len(shared):
            middleware, env = shared[index].middleware, self._env_of(shared[index])
        elif own < len(tool.middleware):
            middleware = tool.middleware[own]
        # The tool's own predicate and defaults belong to the handler's arguments.
        is_last_shape = shape is tool.shapes[-1]
        keywords = is_last_shape and tool.takes_keywords
        marked = is_last_shape and tool.needs_approval
        try:
            try:
                arguments = None
                if self.gate is None:
                    arguments = shape.decode(call.input)
                elif refusal := await self.gate.admit(call, shape, keywords, marked):
                    return refusal
                elif middleware is None or middleware.reshaping is not None:
                    arguments = self.gate.take_arguments(call, shape, keywords)
            except SchemaMismatch as mismatch:
                return invalid_arguments(call, mismatch)
            if middleware is None:
                return await self._run_handler(tool, call, arguments, handles)
            return await self._run_middleware(
                middleware, env, index, tool, call, arguments, handles
            )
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
        middleware: Middleware[Any],
        env: Env[Any],
        index: int,
        tool: LocalTool[Any],
        call: ToolCall,
        arguments: Any,
        handles: Handles,
    ) -> ToolResult:
        filters = tuple(make() for make in middleware.filters)
        inner = attrs.evolve(self, filters=(*filters, *self.filters)) if filters else self

        async def forward(forwarded: ToolCall, replaced: Handles | None = None, /) -> ToolResult:
            check_unused(passed := handles if replaced is None else replaced)
            with timer.busy():
                if forwarded.name == call.name:
                    return await inner.run(forwarded, passed, index + 1)
                if forwarded.name in (visited := (*self.visited, call.name)):
                    circle = " -> ".join(visited)
                    raise RuntimeError(f"Middleware renames a call in a circle: {circle}.")
                return await attrs.evolve(inner, visited=visited).run(forwarded, passed)

        function = self._observed(middleware) if self.life.observers else middleware.handler
        await self.life.begin(tool.idempotent)
        timer = Timer(math.inf if middleware.is_builtin else self.default_limit)
        step = Step(self, tool, call, arguments, handles, timer, is_handler=False)
        with timer.scope, step.progress:
            async with open_scope() as scope:
                ctx: ToolContext[Any] = ToolContext(
                    env.with_policy(step), middleware.requires, scope, step
                )
                result = await function(ctx, call, forward)
            for at, one in enumerate(filters):
                for held_back in one.finish():
                    await step.emit(held_back, filters[at + 1 :])
            if not isinstance(result, (Ok, Failure)):
                raise TypeError(
                    f"Middleware {middleware.name} must return Ok or Failure, not {type(result)}."
                )
            return self._encode(tool, result, ANY_VALUE)
        return timer.failure()

    async def _run_handler(
        self, tool: LocalTool[Any], call: ToolCall, arguments: Any, handles: Handles
    ) -> ToolResult:
        timer = Timer(tool.timeout or self.default_limit)
        if handles:
            check_unused(handles)
            handles = {name: handle.delivered() for name, handle in handles.items()}
            for delivered in handles.values():
                delivered.busy = timer.busy
        with timer.scope:
            if not tool.takes_context:
                value = await self._call_function(tool, call, timer, arguments)
                return self._encode(tool, value, tool.output)
            step = Step(self, tool, call, arguments, handles, timer, is_handler=True)
            env = self.env.with_policy(step)
            if cards := [card for card in handles.values() if isinstance(card, Card)]:
                env = env.with_policy(Wallet(*cards))
            with step.progress:
                async with open_scope() as scope:
                    ctx: ToolContext[Any] = ToolContext(env, tool.services, scope, step)
                    value = await self._call_function(tool, call, timer, arguments, ctx)
            return self._encode(tool, value, tool.output)
        return timer.failure()

    async def _call_function(
        self, tool: LocalTool[Any], call: ToolCall, timer: Timer, arguments: Any, *ctx: object
    ) -> object:
        life = self.life
        function = self._observed(tool) if life.observers else tool.handler
        if tool.takes_keywords:
            work = functools.partial(function, *ctx, **arguments)
        else:
            work = functools.partial(function, *ctx, arguments)
        try:
            # An observer may have put an async function in place of a sync handler.
            if tool.is_async or inspect.iscoroutinefunction(function):
                with timer.paused() if life.observers else nullcontext():
                    await life.begin(tool.idempotent, call)
                return await work()
            begin = functools.partial(life.begin, tool.idempotent, call)
            value = await run_in_thread(tool, work, timer.seconds, timer.paused, begin)
            return await value if inspect.isawaitable(value) else value
        except SystemExit as error:  # argparse's answer to a model's bad arguments
            raise RuntimeError(f"The tool raised {error!r}") from error

    def _env_of(self, installed: Installed) -> Env[Any]:
        env, middleware = installed.env, installed.middleware
        if middleware.is_builtin and middleware.requires:
            # A key function says whose call this is, so it must see the user who was bound last.
            since = (step.env for step in self.env.policies(Step)[len(env.policies(Step)) :])
            for nearer in (*since, self.env):
                keys: list[Any] = [key for key in middleware.requires if key in nearer]
                for key in keys:
                    env = env.bind(key).to(service(nearer, key))
        return env.under_policy_of(self.env)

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
            return encode_output(value, codec)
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
