"""What tools and middleware really did, to hold the history against."""

import contextvars
import functools
import traceback
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeAlias

import attrs
import trio

from uaifx.effect import MissingRequirement
from uaifx.effect._nursery import leaves
from uaifx.llm import Failure, ToolCall
from uaifx.tools import CallObserver, CallRef, LocalTool, Middleware, Next, ToolContext

from ._plan import Referee
from ._tasks import TaskWatch, no_threads

_FAILURE_RATE = 0.15
# These may hold a cancellation back while they clean up. Trio raises it again afterwards.
_MAY_PUT_OFF = ("trio.", "uaifx.effect.")

_Handler: TypeAlias = Callable[..., Awaitable[Any]]


class InjectedFailure(Exception):
    """What the check raises in place of a tool's handler, or in the reader."""


@attrs.define
class Facts:
    """Of one call that the run's own model made."""

    began: bool = False
    returned: bool = False
    has_middleware: bool = False
    failures: set[str] = attrs.Factory(set)
    """The kinds of `Failure` that its handler returned."""


class CallWatch(CallObserver):
    def __init__(self, referee: Referee, tasks: TaskWatch) -> None:
        self._referee = referee
        self._tasks = tasks
        self.running: list[ToolContext[Any]] = []
        self.failed_assertions: list[AssertionError] = []
        """The executor would turn them into results, and the test would pass."""
        self.start_run(())

    def start_run(self, services: Iterable[object]) -> None:
        self._services = {id(one) for one in services if not isinstance(one, int | str | None)}
        self.current_turn: Callable[[], int] = lambda: 0
        self.facts: dict[tuple[int, str], Facts] = defaultdict(Facts)
        """By turn and call id, since a model may use an id again."""
        self.handled: list[ToolCall] = []
        """At any depth."""

    def around(
        self, path: tuple[CallRef, ...], code: LocalTool[Any] | Middleware[Any], function: _Handler
    ) -> _Handler:
        """The facts come from the code that runs, so they do not depend on what a call reports."""
        call = path[-1].call
        facts = self.facts[self.current_turn(), call.id] if len(path) == 1 else Facts()
        if isinstance(code, Middleware):
            return functools.partial(self._run_middleware, facts, code, function)
        if not code.is_async:
            self._tasks.abandon(no_threads(f"The tool {code.name} is sync, so it"))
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
        self.handled.append(call)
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
        cancellations = self._tasks.cancellations[trio.lowlevel.current_task()]
        earlier, contexts = len(cancellations), [] if ctx is None else [ctx]
        self.running += contexts
        self._check_context_variables(name)
        try:
            value = await work
        except MissingRequirement as error:
            self._referee.report(6, f"{name} uses a service that it does not declare.", error)
            raise
        except Exception as error:
            self.failed_assertions += [e for e in leaves(error) if isinstance(e, AssertionError)]
            self._check_uncaught(cancellations[earlier:], f"{name} raised {error!r} in place of")
            raise
        finally:
            self.running = [other for other in self.running if other is not ctx]
        self._check_uncaught(cancellations[earlier:], f"{name} swallowed")
        return value

    def _check_uncaught(self, cancellations: Iterable[trio.Cancelled], deed: str) -> None:
        for cancelled in cancellations:
            # A traceback starts at the frame that caught it.
            for frame, line in [*traceback.walk_tb(cancelled.__traceback__)][:1]:
                if not frame.f_globals.get("__name__", "").startswith(_MAY_PUT_OFF):
                    place = f"{frame.f_code.co_filename}:{line}"
                    self._referee.report(5, f"{deed} trio.Cancelled, at {place}.")

    def _check_context_variables(self, name: str) -> None:
        for variable, value in contextvars.copy_context().items():
            if id(value) in self._services:
                problem = f"The context variable {variable.name} carries a service to {name}."
                self._referee.report(6, problem)
