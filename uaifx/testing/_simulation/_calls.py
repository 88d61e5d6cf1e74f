"""Puts each call on the timeline, and holds journals to what the calls really did."""

import contextvars
import inspect
import math
from collections.abc import Callable
from typing import Any

import trio

from uaifx.agents import Transcript
from uaifx.llm import Failure
from uaifx.tools import CallRef, LocalTool, Middleware, Transition

from .._engine._calls import CALLS, CallWatch, RunCalls
from .._engine._history import results_in
from .._engine._reading import Reading
from .._engine._referee import Referee
from .._engine._scheduler import PLACE
from ._timeline import Timeline

TIMEOUT = contextvars.ContextVar("uaifx.testing.timeout", default=math.inf)
"""That of the tool which is running."""


class SimulatedCalls(CallWatch):
    def __init__(self, referee: Referee, timeline: Timeline) -> None:
        super().__init__(referee)
        self._timeline = timeline
        self._begun: set[str] = set()
        self._effects: dict[str, RunCalls | None] = {}
        """Where each call that must not be repeated has begun, by its idempotency key."""

    async def on_transition(self, transition: Transition) -> None:
        place, timeline = _place_of(transition.path), self._timeline
        timeline.add_call(place, transition.path[-1].call)
        if transition.state == "asking":
            timeline.add(place, "asks", transition.question)
        elif transition.state in ("suspended", "ended"):
            timeline.add(place, "ends" if place in self._begun else "is refused", transition.result)

    def around(
        self,
        path: tuple[CallRef, ...],
        code: LocalTool[Any] | Middleware[Any],
        function: Callable[..., Any],
    ) -> Callable[..., Any]:
        place, is_handler = _place_of(path), isinstance(code, LocalTool)
        if isinstance(code, LocalTool) and not code.is_async:
            function = _inline(function)
        watched = super().around(path, code, function)

        async def run(*args: Any, **keywords: Any) -> Any:
            outer, timeout = PLACE.get(), TIMEOUT.get()
            PLACE.set(place)
            if isinstance(code, LocalTool):
                TIMEOUT.set(min(timeout, code.timeout or math.inf))
                self._begin(place, path[-1], code, args)
            try:
                return await watched(*args, **keywords)
            except trio.Cancelled:
                if is_handler:
                    self._timeline.add(place, "is interrupted")
                raise
            finally:
                PLACE.set(outer)
                TIMEOUT.set(timeout)

        return run

    def _begin(self, place: str, ref: CallRef, tool: LocalTool[Any], args: tuple[Any, ...]) -> None:
        self._timeline.add_call(place, ref.call)
        self._timeline.add(place, "begins again" if place in self._begun else "begins")
        self._begun.add(place)
        resumes = tool.takes_context and args[0].resumed is not None
        if tool.idempotent or resumes:
            return
        # Within one run, it is for the user's own middleware to try again.
        if self._effects.setdefault(ref.key, CALLS.get()) is not CALLS.get():
            self._referee.report(7, f"The call {ref.call.id} of {tool.name} began twice.")

    def judge_crash(self, place: str, reading: Reading, stored: Transcript) -> None:
        results = results_in(stored.history)
        for _, told in reading.announced:
            if told not in results:
                self._referee.report(7, f"{told} was announced, but the journal does not have it.")
        began = {id for (_, id), facts in reading.calls.facts.items() if facts.began}
        for result in results_in(stored.history[-1:]):
            if (
                isinstance(result, Failure)
                and result.kind == "cancelled"
                and result.call_id in began
            ):
                self._referee.report(7, f"The journal denies that the call {result.call_id} began.")


def _place_of(path: tuple[CallRef, ...]) -> str:
    return "/".join([PLACE.get().partition("/")[0], *(ref.call.id for ref in path)])


def _inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """A sync tool takes one step, since the mock clock would not wait for its thread."""

    async def call(*args: Any, **keywords: Any) -> Any:
        value = function(*args, **keywords)
        return await value if inspect.isawaitable(value) else value

    return call
