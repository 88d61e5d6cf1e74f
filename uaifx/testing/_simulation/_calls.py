"""Gives each call its place, puts it on the timeline, and sees that none begins twice."""

import inspect
from collections.abc import Callable
from typing import Any

import trio

from uaifx.tools import CallRef, LocalTool, Middleware, Transition

from .._engine._calls import CALLS, CallWatch, RunCalls
from .._engine._referee import Referee
from .._engine._scheduler import PLACE
from ._explorer import Explorer
from ._plan import Choices
from ._timeline import Timeline
from ._waits import Waits


class SimulatedCalls(CallWatch):
    def __init__(
        self,
        referee: Referee,
        choices: Choices,
        timeline: Timeline,
        waits: Waits,
        explorer: Explorer,
    ) -> None:
        super().__init__(referee)
        self._choices = choices
        self._timeline = timeline
        self._waits = waits
        self._explorer = explorer
        self._places: dict[str, str] = {}
        """By idempotency key, so a call keeps its place when a later run goes on with it."""
        self._parents: dict[str, str] = {}
        """The run or the call that each call is within."""
        self._begun: set[str] = set()
        self._effects: dict[str, RunCalls | None] = {}
        """The run in which each call that must not be repeated has begun, by its place."""

    async def on_transition(self, transition: Transition) -> None:
        place = self._place_of(transition.path[-1])
        if transition.state == "asking":
            self._timeline.add(place, "asks", transition.question)
        elif transition.state in ("suspended", "ended"):
            what = "ends" if place in self._begun else "ends unbegun"
            self._timeline.add(place, what, transition.result)
            self._explorer.learn(place, transition.result, self._waits.sites.get(place, ()))

    def around(
        self,
        path: tuple[CallRef, ...],
        code: LocalTool[Any] | Middleware[Any],
        function: Callable[..., Any],
    ) -> Callable[..., Any]:
        ref, tool = path[-1], code if isinstance(code, LocalTool) else None
        place = self._place_of(ref)
        if tool is not None and not tool.is_async:
            function = _inline(function)
        watched = super().around(path, code, function)

        async def run(*args: Any, **keywords: Any) -> Any:
            outer = PLACE.get()
            PLACE.set(place)
            if tool is not None:
                self._begin(place, ref, tool, tool.takes_context and args[0].resumed is not None)
            try:
                return await watched(*args, **keywords)
            except trio.Cancelled:
                if tool is not None:
                    self._timeline.add(place, "is interrupted")
                raise
            finally:
                PLACE.set(outer)

        return run

    def _place_of(self, ref: CallRef) -> str:
        """A call from a script or from code is named by its tool, since its id may be random."""
        if ref.key not in self._places:
            place = self._explorer.places.pop(ref.call.id, None)
            place = place or self._choices.numbered(f"{PLACE.get()}/{ref.call.name}")
            self._places[ref.key] = place
            self._timeline.add_call(place, ref.call)
        if (place := self._places[ref.key]) != PLACE.get():
            self._parents[place] = PLACE.get()
        return place

    def _begin(self, place: str, ref: CallRef, tool: LocalTool[Any], resumes: bool) -> None:
        what = "begins again" if place in self._begun else "begins"
        self._timeline.add(place, what, self._parents[place])
        self._begun.add(place)
        if tool.idempotent or resumes:
            return
        # Within one run, it is for the user's own middleware to try again.
        if self._effects.setdefault(place, CALLS.get()) is not CALLS.get():
            self._referee.report(7, f"The call {ref.call.id} of {tool.name} began twice.")


def _inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """A sync tool takes one step, since the mock clock would not wait for its thread."""

    async def call(*args: Any, **keywords: Any) -> Any:
        value = function(*args, **keywords)
        return await value if inspect.isawaitable(value) else value

    return call
