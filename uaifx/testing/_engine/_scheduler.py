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
import random
import zlib
from collections import Counter
from collections.abc import Awaitable, Callable
from types import FrameType

import trio
import trio.testing
from trio.lowlevel import Task

from ._trio_hooks import check_hooks, drop_shields, stepping

MAX_STEPS = 100_000
MAX_MOCK_SECONDS = 365 * 24 * 3600.0
_STEPS_TO_UNWIND = 5000

PLACE = contextvars.ContextVar("uaifx.testing.place", default="")
"""Names the run or the call that a task works for, alike in every go at a scenario."""


def no_threads(culprit: str) -> TypeError:
    return TypeError(
        f"{culprit} runs in a thread. Sync tools and other threads cannot be checked on the mock "
        "clock, which would jump ahead while they work. Use an async stand-in for this check."
    )


class _BrokenOff(BaseException):
    pass


class Scheduler(trio.abc.Instrument):
    """With the `seed` None, tasks take turns."""

    def __init__(self, seed: int | None) -> None:
        self._seed = seed
        self.steps = 0
        self.tasks: dict[Task, None] = {}
        """Those of the scenario, oldest first."""
        self.stopped = False
        self.error: BaseException | None = None
        self.before_step: Callable[[Task], None] = lambda task: None
        self.after_step: Callable[[Task], None] = lambda task: None
        self.on_hang: Callable[[str], None] = lambda why: None
        self._scope = trio.CancelScope()
        self._last_step = MAX_STEPS
        self._steps_at: Counter[str] = Counter()
        self._priority: dict[Task, int] = {}

    def run(self, main: Callable[[], Awaitable[object]]) -> None:
        """What `main` raises is kept in `error`, unless the run was stopped first."""
        check_hooks()
        clock, state = trio.testing.MockClock(autojump_threshold=0), random.getstate()
        random.seed(self._seed or 0)  # a `Schedule` takes its jitter from there
        try:
            with stepping(self._choose):
                trio.run(self._main, main, clock=clock, instruments=[self])
        except trio.TrioInternalError as error:
            if not isinstance(error.__cause__, _BrokenOff):
                raise
            # Collecting these tasks would run their clean-up code outside Trio, perhaps for ever.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object([*self.tasks]))
        finally:
            random.setstate(state)

    def stop(self, error: BaseException | None = None) -> None:
        if not self.stopped:
            self.stopped, self.error = True, error
            self._last_step = self.steps + _STEPS_TO_UNWIND
            self._scope.cancel()

    async def _main(self, main: Callable[[], Awaitable[object]]) -> None:
        self.tasks[trio.lowlevel.current_task()] = None
        trio.lowlevel.spawn_system_task(self._keep_time, name="<timekeeper>")
        try:
            with self._scope:
                await main()
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) or not self.stopped:
                self.error = error
        self.stopped = True

    async def _keep_time(self) -> None:
        """On the mock clock this wakes at once, when nothing else ever will."""
        await trio.sleep(MAX_MOCK_SECONDS)
        self._hang("Every task waits, and nothing will wake them.")
        await trio.sleep(MAX_MOCK_SECONDS)
        self._last_step = 0

    def _hang(self, why: str) -> None:
        if not self.stopped:
            self.on_hang(why)
            self.stop()

    def _choose(self, ready: list[Task]) -> Task:
        if self.steps > self._last_step + 1:
            raise _BrokenOff
        return ready[0] if len(ready) == 1 else max(ready, key=self._priority.__getitem__)

    def task_spawned(self, task: Task) -> None:
        if task.parent_nursery is not None and task.parent_nursery.parent_task in self.tasks:
            self.tasks[task] = None

    def task_scheduled(self, task: Task) -> None:
        if self._seed is None:
            self._priority[task] = -self.steps
            return
        place = task.context.get(PLACE, "")
        self._steps_at[place] += 1
        drawn = zlib.crc32(f"{self._seed}/{place}/{self._steps_at[place]}".encode())
        self._priority[task] = _scrambled(drawn)

    def task_exited(self, task: Task) -> None:
        self.tasks.pop(task, None)
        self._priority.pop(task, None)

    def before_task_step(self, task: Task) -> None:
        self.before_step(task)

    def after_task_step(self, task: Task) -> None:
        self.steps += 1
        if not self.stopped:
            if self.steps > self._last_step:
                self._hang(f"It is still going after {MAX_STEPS:,} steps.")
            elif trio.to_thread.current_default_thread_limiter().borrowed_tokens:
                self.stop(no_threads(f"Work for the task {task.name}"))
            else:
                self.after_step(task)
        if self.stopped and self._scope.cancel_called:
            for one in [*self.tasks]:
                drop_shields(one, self._scope)


def _scrambled(number: int) -> int:
    """A checksum alone is linear, so some orders would never come up."""
    number = (number ^ number >> 16) * 0x45D9F3B & 0xFFFFFFFF
    return (number ^ number >> 16) * 0x45D9F3B & 0xFFFFFFFF


def is_users(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    return module.partition(".")[0] not in ("uaifx", "trio", "contextlib", "outcome", "hypothesis")
