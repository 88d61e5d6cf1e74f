"""Keeps the first thing that is wrong with a simulated run, in words for the user."""

import inspect
import traceback
from collections.abc import Callable, Collection, Hashable
from random import Random

from trio.lowlevel import Task

from uaifx.effect._nursery import leaves

from .._engine._reading import MAX_RUN_AHEAD
from .._engine._referee import Moment, Referee
from .._engine._scheduler import PLACE, Hang, is_users
from ._plan import Choices, Style
from ._timeline import Line, Timeline
from ._waits import ConnectionLost, Waits

_READER = {"stop": "is left by its reader", "stall": "is no longer read, and later cancelled"}
_READER_LEAVES = 0.08
"""At an event, against a cancellation at a step of a call."""
_STEPS_OF_A_FLOOD = 10 * MAX_RUN_AHEAD
_MAX_MESSAGE_LINES = 12


class Judge(Referee):
    tools_may_leave_tasks = True

    def __init__(self, choices: Choices, timeline: Timeline, waits: Waits) -> None:
        self._choices = choices
        self._timeline = timeline
        self._waits = waits
        self.invariants: list[tuple[Callable[[], object], Line]] = []
        self.kind: Hashable = None
        """What two findings share if they are the same bug."""

    def due(self, moment: Moment) -> str | None:
        if moment != "event":
            return None
        name = self._choices.numbered(f"{PLACE.get()} event")
        upset: str | None = self._choices.choose(f"{name} cancel", _upset_of_reader)
        if upset in _READER:
            self._timeline.add(PLACE.get(), _READER[upset])
        if upset == "stall":
            self._waits.expect_busy(_STEPS_OF_A_FLOOD)
        return upset

    def report(self, promise: int | None, problem: str, cause: BaseException | None = None) -> None:
        if self.finding is None:
            self.kind = promise
            super().report(promise, problem, cause)
            self._timeline.close()

    def check_invariants(self) -> None:
        for invariant, line in self.invariants:
            try:
                holds = invariant()
            except BaseException as error:
                if not self.blame(error):
                    raise
                continue
            if inspect.iscoroutine(holds):
                holds.close()
                raise TypeError(f"The invariant at {line.where} is async. It cannot wait.")
            if holds is not None and not holds:
                self._find(line, f"An invariant is broken.\n    {line.where}: {line.source}")

    def blame(self, error: BaseException) -> bool:
        """Report an error from the user's code. False if it is no failure, as an interrupt is."""
        failures = [leaf for leaf in leaves(error) if _is_failure(leaf)]
        for failure in failures:
            if isinstance(failure, ConnectionLost) and failure.is_in_scenario:
                continue  # while it was setting up or checking, so this example shows nothing
            frames = traceback.walk_tb(failure.__traceback__)
            lines = [Line.of(frame, number) for frame, number in frames if is_users(frame)][-1:]
            said = "".join(traceback.format_exception_only(failure)).strip().splitlines()
            words = [*said[:_MAX_MESSAGE_LINES], *(f"    {at.where}: {at.source}" for at in lines)]
            problem = "The scenario failed with " + "\n".join(words)
            self._find((type(failure).__name__, *lines), problem, failure)
        return bool(failures)

    def hung(self, hang: Hang, tasks: Collection[Task]) -> None:
        if self.finding is None:
            title = "A deadlock." if hang is Hang.DEADLOCK else "The run hangs."
            self._find(hang, "\n".join([f"{title} {hang.value}", *self._timeline.waits(tasks)]))

    def _find(self, kind: Hashable, problem: str, cause: BaseException | None = None) -> None:
        if self.finding is None:
            self.report(None, problem, cause)
            self.kind = kind


def _upset_of_reader(dice: Random, style: Style) -> str | None:
    return dice.choice([*_READER]) if dice.random() < style.cancellation * _READER_LEAVES else None


def _is_failure(error: BaseException) -> bool:
    """What `pytest.fail` raises is no `Exception`."""
    return isinstance(error, Exception) or type(error).__name__ == "Failed"
