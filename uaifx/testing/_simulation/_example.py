"""One go at a scenario, led by one plan. It joins the parts of the simulator to the engine."""

import inspect
import itertools
import sys
import traceback
from collections.abc import Awaitable, Callable, Mapping
from types import FrameType

import trio
from trio.lowlevel import Task

from .._engine._askings import Askings
from .._engine._scheduler import Scheduler, is_users
from .._engine._stage import Stage
from ._calls import SimulatedCalls
from ._experience import Experience
from ._explorer import Explorer
from ._hints import Hints, variables_of
from ._judge import Judge
from ._model import SimulatedModel
from ._people import Person
from ._plan import ORDER, Choices
from ._runs import Runs
from ._timeline import Timeline
from ._waits import Waits

PATIENCE = 20_000
"""A scenario hangs after so many steps in which no run, call or turn began or ended."""
_MAX_STEPS = 500_000


class Example:
    def __init__(self, choices: Choices, experience: Experience, patience: int) -> None:
        self.choices = choices
        self.timeline = timeline = Timeline()
        order = choices.choose(ORDER, lambda dice, style: dice.randrange(10**4))
        self.scheduler = scheduler = Scheduler(order or None)
        self.hints = hints = Hints()
        self.waits = waits = Waits(choices, timeline, scheduler, hints)
        self.judge = judge = Judge(choices, timeline, waits)
        self.person = Person(choices, timeline, waits)
        self.explorer = explorer = Explorer(choices, hints, experience)
        askings = Askings(judge)
        self.model = SimulatedModel(choices, askings, timeline, waits, hints, explorer)
        self._calls = SimulatedCalls(judge, choices, timeline, waits, explorer)
        self.stage = Stage(judge, scheduler, askings, self._calls)
        self.runs = Runs(choices, timeline, judge, scheduler, self.stage)
        self._patience = patience
        self._news = self._last_news = 0
        scheduler.last_step = patience
        scheduler.after_step = self._after_step
        scheduler.on_hang = lambda hang: judge.hung(hang, scheduler.tasks)

    def perform(self, scenario: Callable[[trio.Nursery], Awaitable[object]]) -> None:
        """A failure is left with the judge. Whatever else ends the scenario is raised."""

        async def main(nursery: trio.Nursery) -> None:
            await scenario(nursery)
            self.judge.check_invariants()
            self.judge.invariants.clear()  # background tasks are now cut off, wherever they are

        self.stage.perform(main)
        if self.choices.error is not None:
            raise self.choices.error
        if (error := self.scheduler.error) is None:
            return
        if self.scheduler.was_aborted or not self.judge.blame(error):
            raise error

    def look_into(self, services: Mapping[str, object]) -> None:
        """Let the model find names in `services`, and in the variables of the user's functions
        that are under way in this task or in the scenario's own."""
        stack = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
        frames = [*itertools.takewhile(_is_within_task, stack)]
        if (scenario := next(iter(self.scheduler.tasks))) is not trio.lowlevel.current_task():
            frames += [frame for frame, _ in scenario.iter_await_frames()]
        self.hints.variables += [services, *map(variables_of, filter(is_users, frames))]

    def _after_step(self, task: Task) -> None:
        judge, scheduler = self.judge, self.scheduler
        judge.check_invariants()
        for failed in self._calls.failed_assertions:
            judge.blame(failed)
        if judge.finding is not None:
            scheduler.stop()
            return
        if self.timeline.news > self._news:
            self._news, self._last_news = self.timeline.news, scheduler.steps
            scheduler.last_step = min(scheduler.steps + self._patience, _MAX_STEPS)
        self.waits.keep_moving(self._last_news)
        self.runs.after_step(task)


def _is_within_task(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & inspect.CO_COROUTINE)
