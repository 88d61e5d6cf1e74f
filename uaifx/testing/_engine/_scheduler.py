"""Runs a scenario one step of one task at a time, and ends it even if it hangs.

Whenever a task is ready to run, it draws a priority, and the highest goes next. A task with a low
draw waits while others take many steps, which finds races that taking turns never does. The draw
depends only on the seed, the task's place and its count of steps there. So leaving one call out of
a run changes little of the order of the others, and a failure can be shrunk.

A hung run is unwound by cancelling it through every shield. If even that does not end it, Trio's
loop is broken off. No thread is needed for either.
"""

import contextvars
import ctypes
import enum
import functools
import random
import zlib
from collections import Counter
from collections.abc import Awaitable, Callable
from types import FrameType

import trio
import trio.testing
from trio.lowlevel import Task

from uaifx.effect._nursery import leaves

from ._trio_hooks import check_hooks, drop_shields, stepping

MAX_STEPS = 100_000
MAX_MOCK_SECONDS = 365 * 24 * 3600.0
_STEPS_TO_UNWIND = 5000
_STEPS_FOR_A_TASK = 10
_GAIN_BY_WAITING = 2**32 // 256  # so that no draw outranks a task that has waited 256 steps

PLACE = contextvars.ContextVar("uaifx.testing.place", default="")
"""Names the run or the call that a task works for, alike in every go at a scenario."""


def no_threads(culprit: str) -> TypeError:
    return TypeError(
        f"{culprit} runs in a thread. Sync tools and other threads cannot be checked on the mock "
        "clock, which would jump ahead while they work. Use an async stand-in for this check."
    )


class _BrokenOff(BaseException):
    pass


class Hang(enum.Enum):
    DEADLOCK = "Every task waits, and nothing will wake them."
    LIVELOCK = "Its tasks keep running, but it does not end."


class Scheduler(trio.abc.Instrument):
    """With the `seed` None, tasks take turns."""

    def __init__(self, seed: int | None) -> None:
        self.clock = trio.testing.MockClock(autojump_threshold=0)
        self.steps = 0
        self.last_step = MAX_STEPS
        """A scenario that is still going after this step hangs."""
        self.tasks: dict[Task, None] = {}
        """Those of the scenario, oldest first."""
        self.stopped = False
        self.error: BaseException | None = None
        self.was_aborted = False
        """Whether `error` is one that stopped the scenario, and not one that it raised."""
        self.before_step: Callable[[Task], None] = lambda task: None
        self.after_step: Callable[[Task], None] = lambda task: None
        self.on_hang: Callable[[Hang], None] = lambda hang: None
        self._seed = seed
        self._scope = trio.CancelScope()
        self._draws_at: Counter[str] = Counter()
        self._priority: dict[Task, int] = {}
        """Of each task that is ready."""

    def run(self, main: Callable[[], Awaitable[object]]) -> None:
        """What `main` raises is kept in `error`, unless the run was stopped first."""
        check_hooks()
        state = random.getstate()
        random.seed(self._seed or 0)  # a `Schedule` takes its jitter from there
        try:
            with stepping(self._choose):
                trio.run(self._main, main, clock=self.clock, instruments=[self])
        except trio.TrioInternalError as error:
            if not isinstance(error.__cause__, _BrokenOff):
                raise
            # Collecting these tasks would run their clean-up code outside Trio, perhaps for ever.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object([*self.tasks]))
        finally:
            random.setstate(state)

    def stop(self, error: BaseException | None = None) -> None:
        if not self.stopped:
            self.stopped, self.error, self.was_aborted = True, error, error is not None
            self.last_step = self.steps + _STEPS_TO_UNWIND + _STEPS_FOR_A_TASK * len(self.tasks)
            self._scope.cancel()

    async def _main(self, main: Callable[[], Awaitable[object]]) -> None:
        self.tasks[trio.lowlevel.current_task()] = None
        trio.lowlevel.spawn_system_task(self._keep_time, name="<timekeeper>")
        try:
            with self._scope:
                await main()
        except BaseException as error:
            interrupts = [one for one in leaves(error) if isinstance(one, KeyboardInterrupt)]
            if interrupts:
                self.error = interrupts[0]
            elif not self.stopped:
                self.error = error
        self.stopped = True

    async def _keep_time(self) -> None:
        """On the mock clock this wakes at once, when nothing else ever will."""
        await trio.sleep(MAX_MOCK_SECONDS)
        self._hang(Hang.DEADLOCK)
        await trio.sleep(MAX_MOCK_SECONDS)
        self.last_step = 0

    def _hang(self, hang: Hang) -> None:
        if not self.stopped:
            self.on_hang(hang)
            self.stop()

    def _choose(self, ready: list[Task]) -> Task:
        if self.stopped and self.steps > self.last_step:
            raise _BrokenOff
        # Not as each is woken: Trio wakes the tasks of a scope or an event in the order of a set.
        for task in ready:
            if task not in self._priority:
                self._priority[task] = self._draw(task) - self.steps * _GAIN_BY_WAITING
        chosen = max(ready, key=self._priority.__getitem__)
        del self._priority[chosen]
        return chosen

    def _draw(self, task: Task) -> int:
        if self._seed is None:
            return 0
        place = task.context.get(PLACE, "")
        self._draws_at[place] += 1
        return _scrambled(zlib.crc32(f"{self._seed}/{place}/{self._draws_at[place]}".encode()))

    def task_spawned(self, task: Task) -> None:
        if task.parent_nursery is not None and task.parent_nursery.parent_task in self.tasks:
            self.tasks[task] = None

    def task_exited(self, task: Task) -> None:
        self.tasks.pop(task, None)

    def before_task_step(self, task: Task) -> None:
        self.before_step(task)

    def after_task_step(self, task: Task) -> None:
        self.steps += 1
        if not self.stopped:
            try:
                self._inspect(task)
            except BaseException as error:  # Trio would only log it, and go on without us
                self.stop(error)
        if self.stopped and self._scope.cancel_called:
            for one in [*self.tasks]:
                drop_shields(one, self._scope)

    def _inspect(self, stepped: Task) -> None:
        if self.steps > self.last_step:
            self._hang(Hang.LIVELOCK)
        elif self._threads.borrowed_tokens:
            raise no_threads(f"Work for the task {stepped.name}")
        else:
            self.after_step(stepped)

    @functools.cached_property
    def _threads(self) -> trio.CapacityLimiter:
        return trio.to_thread.current_default_thread_limiter()


def _scrambled(number: int) -> int:
    """A checksum alone is linear, so some orders would never come up."""
    number = (number ^ number >> 16) * 0x45D9F3B & 0xFFFFFFFF
    return (number ^ number >> 16) * 0x45D9F3B & 0xFFFFFFFF


def is_users(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    return module.partition(".")[0] not in ("uaifx", "trio", "contextlib", "outcome", "hypothesis")
