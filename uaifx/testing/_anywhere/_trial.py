"""One go at a scenario, in a `trio.run` of its own."""

import math
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar, cast

import trio
from trio.lowlevel import Task

from uaifx.effect import Env, Stream
from uaifx.llm import BaseLanguageModel, LanguageModel
from uaifx.tools import CallRef, LocalTool, Middleware

from .._engine._askings import Askings
from .._engine._calls import CallWatch
from .._engine._history import history_of
from .._engine._logs import Logs
from .._engine._reading import Reading
from .._engine._referee import Referee
from .._engine._scheduler import Hang, Scheduler, no_threads
from .._engine._stage import Stage
from .._scripted import ScriptLine
from ._model import TrialModel
from ._plan import Plan, PlanReferee

_SHOWN_TASKS = 20
_SHOWN_FRAMES = 4

S = TypeVar("S")

Scenario: TypeAlias = Callable[["Trial"], Awaitable[object]]


class _NeverOpened(BaseException):
    """Ends a scenario whose run ended before it had a state."""


class _AsyncCalls(CallWatch):
    def __init__(self, referee: Referee, scheduler: Scheduler) -> None:
        super().__init__(referee)
        self._scheduler = scheduler

    def around(
        self,
        path: tuple[CallRef, ...],
        code: LocalTool[Any] | Middleware[Any],
        function: Callable[..., Any],
    ) -> Callable[..., Any]:
        if isinstance(code, LocalTool) and not code.is_async:
            self._scheduler.stop(no_threads(f"The tool {code.name} is sync, so it"))
            return _never
        return super().around(path, code, function)


async def _never(*args: object, **keywords: object) -> None:
    await trio.sleep_forever()


class Trial:
    """What a scenario is given. It makes its services afresh, and passes its agent to `run`."""

    nursery: trio.Nursery
    """For background tasks, such as one that approves calls. They end with the scenario."""

    def __init__(self, plan: Plan, replies: Sequence[ScriptLine]) -> None:
        self._referee, self._scheduler = PlanReferee(plan), Scheduler(plan.seed)
        self._calls, askings = _AsyncCalls(self._referee, self._scheduler), Askings(self._referee)
        self._stage = Stage(self._referee, self._scheduler, askings, self._calls)
        self._model = TrialModel(self._referee, askings, replies)
        self._logs = Logs()
        self._states: list[object] = []
        self._reading: Reading | None = None
        self.model: BaseLanguageModel = self._model
        """A real `Client` that gets the script's replies, whichever model a request names."""
        self.env: Env[LanguageModel] = self._stage.rehearsal.added_to(self.model.env)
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
        if self._reading is not None:
            raise RuntimeError("A trial reads one run at a time. To have several, merge them.")
        reading = self._reading = self._stage.reading(within)
        try:
            self._cancel_if_due()
            await reading.read(stream, self.env if env is None else env)
        finally:
            self._reading = None
        if self._calls.failed_assertions:
            raise self._calls.failed_assertions[0]
        reading.judge(raises, self._logs.lines)
        self._states.append(state := reading.events and reading.events.state)
        if self._referee.finding is None:
            await self._model.still_works(history_of(state))
        self._referee.raise_finding()
        if reading.events is None:
            raise _NeverOpened
        return cast(S, state)

    def _cancel_if_due(self, stepped: Task | None = None) -> None:
        if self._reading is not None and self._referee.due("step"):
            self._reading.cancel()

    def _on_hang(self, hang: Hang) -> None:
        stacks = "".join(map(_stack, [*self._scheduler.tasks][-_SHOWN_TASKS:]))
        self._referee.report(1, f"The run hangs. {hang.value}{stacks}")

    def _perform(self, scenario: Scenario, timeout: float) -> None:
        """In a thread, so that a tool which blocks it cannot keep the check from reporting that."""

        async def main(nursery: trio.Nursery) -> None:
            self.nursery = nursery
            async with self._model.client:
                with suppress(_NeverOpened):
                    await scenario(self)

        def perform() -> None:
            try:
                self._stage.perform(main)
            except BaseException as error:
                self._scheduler.error = error

        self._scheduler.after_step, self._scheduler.on_hang = self._cancel_if_due, self._on_hang
        thread = threading.Thread(target=perform, daemon=True)
        with self._logs.listening():
            thread.start()
            thread.join(timeout)
        if thread.is_alive():
            stack = traceback.format_stack(sys._current_frames().get(thread.ident or 0), 4)
            problem = f"The run hangs. After {timeout:g} s of real time it is at\n"
            self._referee.report(1, problem + "".join(stack).rstrip())
        self._model.is_over = True
        self._referee.raise_finding()
        if (error := self._scheduler.error) is not None:
            error.add_note(str(self._referee.plan))
            raise error


def _stack(task: Task) -> str:
    frames = [
        (frame, line)
        for frame, line in task.iter_await_frames()
        if not frame.f_globals.get("__name__", "").startswith(("trio.", "contextlib"))
    ]
    lines = traceback.StackSummary.extract(iter(frames[-_SHOWN_FRAMES:])).format()
    return f"\nThe task {task.name} is at\n{''.join(lines).rstrip()}"
