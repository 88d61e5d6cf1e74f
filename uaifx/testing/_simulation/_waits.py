"""Everything that takes mock time in a simulation: the network, the model and people."""

import math
from random import Random

import trio

from .._engine._referee import InjectedFailure
from .._engine._scheduler import MAX_MOCK_SECONDS, PLACE, Scheduler
from ._hints import Hints
from ._plan import Choices, Style
from ._timeline import Line, Timeline

_SHORT = (0.01, 0.02, 1, 2)
_LONG = (7, 20, 45, 200, 1000, 5000)
"""Around the usual lengths of leases and of entries in caches."""
_MAX_STEPS_IN_A_WAIT = 400
_MAX_STEPS_IN_NO_TIME = 500


class ConnectionLost(InjectedFailure, ConnectionError):
    is_in_scenario = False
    """Whether it was raised in the scenario's own task, which sets up and checks."""


ConnectionLost.__name__ = ConnectionLost.__qualname__ = "ConnectionError"
ConnectionLost.__module__ = "builtins"


class Waits:
    def __init__(
        self, choices: Choices, timeline: Timeline, scheduler: Scheduler, hints: Hints
    ) -> None:
        self._choices = choices
        self._timeline = timeline
        self._scheduler = scheduler
        self._hints = hints
        self._long: float | None = None
        self._waiting: dict[trio.CancelScope, int] = {}
        """The step at which each wait began, oldest first."""
        self._busy_until = 0
        self._instant = (0.0, 0)
        """The time, and the step since which it has stood still with nothing new happening."""
        self.sites: dict[str, list[Line | str]] = {}
        """Where each call has done I/O."""

    async def io(self, site: Line | str, fails: bool) -> None:
        place, choices = PLACE.get(), self._choices
        if choices.is_worn_out(f"{place} io"):
            return await trio.lowlevel.checkpoint()
        name = choices.numbered(f"{place} io")
        self.sites.setdefault(place, []).append(site)
        seconds = choices.choose(f"{name} wait", self._io_delay) or 0
        self._timeline.add(place, "io", (seconds, site))
        await self.sleep(seconds)
        if fails and choices.happens(f"{name} fails", lambda style: style.io_failure):
            self._timeline.add(place, "io fails", site)
            error = ConnectionLost("The simulation broke this connection.")
            error.is_in_scenario = trio.lowlevel.current_task() is next(iter(self._scheduler.tasks))
            raise error
        return self._timeline.add(place, "goes on", site)

    async def sleep(self, seconds: float) -> None:
        if not seconds:
            return await trio.lowlevel.checkpoint()
        with trio.move_on_after(seconds) as scope:
            self._waiting[scope] = self._scheduler.steps
            try:
                await trio.sleep_forever()
            finally:
                self._waiting.pop(scope, None)
        if trio.current_time() < scope.deadline:
            self._timeline.add(PLACE.get(), "stops waiting early, since other tasks are busy")
        return None

    def expect_busy(self, steps: int) -> None:
        self._busy_until = self._scheduler.steps + steps

    def keep_moving(self, last_news: int) -> None:
        """A task that polls makes a long wait costly, and one that spins stops the mock clock."""
        steps, clock = self._scheduler.steps, self._scheduler.clock
        last_news = max(last_news, self._busy_until)
        oldest = next(iter(self._waiting), None)
        if (
            oldest is not None
            and steps - max(self._waiting[oldest], last_news) > _MAX_STEPS_IN_A_WAIT
        ):
            del self._waiting[oldest]
            oldest.cancel()
        time, since = self._instant
        if time != clock.current_time() or last_news > since:
            self._instant = clock.current_time(), steps
        elif steps - since > _MAX_STEPS_IN_NO_TIME:
            self._instant = time, steps
            seconds = trio.lowlevel.current_statistics().seconds_to_next_deadline
            if 0 < seconds < MAX_MOCK_SECONDS / 2:
                clock.jump(seconds)

    def model_delay(self, dice: Random, style: Style) -> float:
        if dice.random() >= style.slow_model:
            return 0
        return self._long_delay(dice) if dice.random() < 0.8 else dice.choice(_SHORT)

    def _io_delay(self, dice: Random, style: Style) -> float:
        if dice.random() < style.very_slow:
            left = trio.current_effective_deadline() - trio.current_time()
            if 0 < left < math.inf and dice.random() < 0.7:
                return round(left * dice.choice([0.6, 1.5, 1.5]), 3)
            return self._long_delay(dice)
        return dice.choice(_SHORT) if dice.random() < style.slow else 0

    def _long_delay(self, dice: Random) -> float:
        """Mostly the same in one example: a limit is passed by one wait, or by two in a row."""
        if self._long is None or dice.random() < 0.15:
            self._long = dice.choice(_LONG)
            if (limits := self._hints.durations()) and dice.random() < 0.6:
                self._long = round(dice.choice(limits) * dice.choice([0.6, 0.6, 1.5]), 3)
        return self._long


def person_delay(dice: Random, style: Style) -> float:
    return dice.choice([1, 60, 86400]) if dice.random() < style.slow else 0
