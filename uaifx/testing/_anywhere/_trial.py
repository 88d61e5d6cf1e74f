"""One go at a scenario, in a `trio.run` of its own."""

import logging
import math
import queue
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias, TypeVar, cast

import trio
import trio.testing

from uaifx.effect import Env, Stream, open_plain_nursery, service
from uaifx.llm import BaseLanguageModel, LanguageModel
from uaifx.tools._run._call import REHEARSAL, Rehearsal

from .._scripted import ScriptLine
from ._calls import CallWatch
from ._history import history_of
from ._model import TrialModel
from ._plan import Plan, Referee
from ._private import seeded_schedule
from ._reading import Reading
from ._tasks import TaskWatch

S = TypeVar("S")

Scenario: TypeAlias = Callable[["Trial"], Awaitable[object]]


class _NeverOpened(BaseException):
    """Ends a scenario whose run ended before it had a state."""


class Trial:
    """What a scenario is given. It makes its services afresh, and passes its agent to `run`."""

    nursery: trio.Nursery
    """For background tasks, such as one that approves calls. They end with the scenario."""

    def __init__(self, plan: Plan, replies: Sequence[ScriptLine]) -> None:
        self._referee = Referee(plan)
        self._ending: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
        self._tasks = TaskWatch(self._referee, self._ending.put)
        self._calls = CallWatch(self._referee, self._tasks)
        self._model = TrialModel(self._referee, replies)
        self._logs = Logs()
        self._states: list[object] = []
        self._is_reading = False
        self.model: BaseLanguageModel = self._model
        """A real `Client` that gets the script's replies, whichever model a request names."""
        self._rehearsal = Rehearsal(self._calls)
        self.env: Env[LanguageModel] = self._rehearsal.added_to(self.model.env)
        self.disturbed = plan.disturbs
        """False in the trials in which nothing is made to go wrong."""

    async def run(
        self,
        stream: Stream[Any, Any, S],
        env: Env[Any] | None = None,
        *,
        within: float = math.inf,
        raises: tuple[type[Exception], ...] = (),
    ) -> S:
        """Read `stream` under `env` or `trial.env`, check the promises, and give its state.

        It returns however the run ended. A run that would wait for ever is cancelled `within`
        that many mock seconds. It may fail with a `ModelError`, or with one of `raises`.
        """
        if self._is_reading:
            raise RuntimeError("A trial reads one run at a time. To have several, merge them.")
        env = self.env if env is None else self._rehearsal.added_to(env)
        block = stream.open(env)
        self._calls.start_run(service(env, cast(Any, key)) for key in stream.requires)
        reading, error = Reading(self._referee, self._model, self._calls), None
        self._is_reading = True
        with trio.move_on_after(within) as scope, self._tasks.watching(scope):
            try:
                async with block as events:
                    await reading.read(events, scope)
            except AssertionError:
                raise  # from the script, or from the test's own code
            except Exception as raised:
                error = raised
            finally:
                self._is_reading = False
        if self._calls.failed_assertions:
            raise self._calls.failed_assertions[0]
        for promise, problem in reading.judge(error, scope, raises, self._logs.lines):
            self._referee.report(promise, problem, error)
        self._states.append(state := reading.events and reading.events.state)
        if self._referee.broken is None:
            await self._model.still_works(history_of(state))
        if self._referee.broken is not None:
            raise self._referee.broken
        if reading.events is None:
            raise _NeverOpened
        return cast(S, state)

    def _perform(self, scenario: Scenario, timeout: float) -> None:
        """In a thread, which is the only thing that can be left behind when Trio's tasks hang."""
        plan = self._referee.plan
        thread = threading.Thread(target=self._in_thread, args=[scenario], daemon=True)
        with seeded_schedule(plan.seed), self._logs.listening():
            thread.start()
            try:
                error = self._ending.get(timeout=timeout)
            except queue.Empty:
                stack = traceback.format_stack(sys._current_frames().get(thread.ident or 0), 4)
                problem = f"The run hangs. After {timeout:g} s of real time it is at\n"
                self._referee.report(1, problem + "".join(stack).rstrip())
        self._model.is_over = True
        if self._referee.broken is not None:
            raise self._referee.broken
        if error is not None:
            error.add_note(str(plan))
            raise error

    def _in_thread(self, scenario: Scenario) -> None:
        clock = trio.testing.MockClock(autojump_threshold=0)
        try:
            trio.run(self._main, scenario, clock=clock, instruments=[self._tasks])
        except BaseException as error:
            self._ending.put(error)
        else:
            self._ending.put(None)

    async def _main(self, scenario: Scenario) -> None:
        REHEARSAL.set(self._rehearsal)
        trio.lowlevel.spawn_system_task(self._tasks.keep_time, name="<timekeeper>")
        async with self._model.client, open_plain_nursery() as self.nursery:
            with suppress(_NeverOpened):
                await scenario(self)
            self.nursery.cancel_scope.cancel()


class Logs(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(self.format(record))

    @contextmanager
    def listening(self) -> Iterator[None]:
        """uaifx's records come here alone: thousands of injected failures would bury a report."""
        root, ours = logging.getLogger(), logging.getLogger("uaifx")
        level, ours.propagate, propagated = ours.level, False, ours.propagate
        ours.setLevel(logging.DEBUG)
        for logger in (root, ours):
            logger.addHandler(self)
        try:
            yield
        finally:
            for logger in (root, ours):
                logger.removeHandler(self)
            ours.setLevel(level)
            ours.propagate = propagated
