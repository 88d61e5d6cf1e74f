"""What tools and middleware really did, to hold the history against."""

import contextvars
import functools
import traceback
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, TypeAlias

import attrs
import trio
from trio.lowlevel import Task

from uaifx.effect import MissingRequirement
from uaifx.effect._nursery import leaves
from uaifx.llm import Failure, ToolCall
from uaifx.tools import CallObserver, CallRef, LocalTool, Middleware, Next, ToolContext

from ._referee import InjectedFailure, Referee
from ._trio_hooks import about_to_raise

REASON = "uaifx.testing"
"""What the engine cancels a run with."""

_FAILURE_RATE = 0.15
# These may hold a cancellation back while they clean up. Trio raises it again afterwards.
_MAY_PUT_OFF = ("trio.", "uaifx.effect.")

_Handler: TypeAlias = Callable[..., Awaitable[Any]]


@attrs.define
class Facts:
    """Of one call that the run's own model made."""

    began: bool = False
    returned: bool = False
    has_middleware: bool = False
    failures: set[str] = attrs.Factory(set)
    """The kinds of `Failure` that its handler returned."""


@attrs.define(eq=False)
class RunCalls:
    """What the calls of one run did."""

    services: Sequence[object] = ()
    current_turn: Callable[[], int] = lambda: 0
    facts: dict[tuple[int, str], Facts] = attrs.Factory(lambda: defaultdict(Facts))
    """By turn and call id, since a model may use an id again."""
    handled: list[ToolCall] = attrs.Factory(list)
    """At any depth."""
    running: list[ToolContext[Any]] = attrs.Factory(list)
    generators: list[tuple[Any, Task]] = attrs.Factory(list)
    """The async generators that were started, and by whom."""


CALLS = contextvars.ContextVar[RunCalls | None]("uaifx.testing.calls", default=None)
"""Those of the run that a task belongs to."""


class CallWatch(CallObserver):
    def __init__(self, referee: Referee) -> None:
        self._referee = referee
        self._cancellations: dict[Task, list[trio.Cancelled]] = defaultdict(list)
        """Those of ours that each task was woken with."""
        self.begun: set[str] = set()
        """The ids of the calls that have begun, in any run."""
        self.failed_assertions: list[AssertionError] = []
        """The executor would turn them into results, and the test would pass."""

    def before_step(self, task: Task) -> None:
        error = about_to_raise(task)
        if isinstance(error, trio.Cancelled) and error.reason == REASON:
            self._cancellations[task].append(error)

    def around(
        self, path: tuple[CallRef, ...], code: LocalTool[Any] | Middleware[Any], function: _Handler
    ) -> _Handler:
        """The facts come from the code that runs, so they do not depend on what a call reports."""
        call, run = path[-1].call, CALLS.get() or RunCalls()
        facts = run.facts[run.current_turn(), call.id] if len(path) == 1 else Facts()
        if isinstance(code, Middleware):
            return functools.partial(self._run_middleware, facts, code, function)
        return functools.partial(self._run_handler, facts, call, code, function)

    async def _run_handler(
        self,
        facts: Facts,
        call: ToolCall,
        tool: LocalTool[Any],
        function: _Handler,
        /,
        *args: Any,
        **keywords: Any,
    ) -> object:
        facts.began = True
        self.begun.add(call.id)
        (CALLS.get() or RunCalls()).handled.append(call)
        if self._referee.due("call") or self._referee.by_chance(_FAILURE_RATE):
            raise InjectedFailure(f"The check made {tool.name} fail.")
        ctx = args[0] if tool.takes_context else None
        value = await self._watch(tool.name, ctx, function(*args, **keywords))
        facts.returned = True
        if isinstance(value, Failure):
            facts.failures.add(value.kind)
        return value

    async def _run_middleware(
        self,
        facts: Facts,
        layer: Middleware[Any],
        function: _Handler,
        ctx: ToolContext[Any],
        call: ToolCall,
        next: Next,
    ) -> Any:
        facts.has_middleware = True
        return await self._watch(layer.name, ctx, function(ctx, call, next))

    async def _watch(self, name: str, ctx: ToolContext[Any] | None, work: Awaitable[Any]) -> Any:
        run = CALLS.get() or RunCalls()
        cancellations = self._cancellations[trio.lowlevel.current_task()]
        earlier = len(cancellations)
        if ctx is not None:
            run.running.append(ctx)
        self._check_context_variables(name, run.services)
        try:
            value = await work
        except MissingRequirement as error:
            self._referee.report(6, f"{name} uses a service that it does not declare.", error)
            raise
        except Exception as error:
            self.failed_assertions += [e for e in leaves(error) if isinstance(e, AssertionError)]
            if not _was_injected(error):  # clean-up cannot help that
                self._check_uncaught(
                    cancellations[earlier:], f"{name} raised {error!r} in place of"
                )
            raise
        finally:
            run.running = [other for other in run.running if other is not ctx]
        self._check_uncaught(cancellations[earlier:], f"{name} swallowed")
        return value

    def _check_uncaught(self, cancellations: Iterable[trio.Cancelled], deed: str) -> None:
        for cancelled in cancellations:
            # A traceback starts at the frame that caught it.
            for frame, line in [*traceback.walk_tb(cancelled.__traceback__)][:1]:
                if not frame.f_globals.get("__name__", "").startswith(_MAY_PUT_OFF):
                    place = f"{frame.f_code.co_filename}:{line}"
                    self._referee.report(5, f"{deed} trio.Cancelled, at {place}.")

    def _check_context_variables(self, name: str, services: Sequence[object]) -> None:
        for variable, value in contextvars.copy_context().items():
            if any(value is one for one in services):
                problem = f"The context variable {variable.name} carries a service to {name}."
                self._referee.report(6, problem)


def _was_injected(error: BaseException | None) -> bool:
    """Whether the engine raised it, or the error that it stands for."""
    while error is not None and not isinstance(error, InjectedFailure):
        error = error.__context__
    return error is not None
