"""Watches a trial from the scheduler: it cancels between steps, and sees leaks and hangs."""

import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import trio
from trio.lowlevel import Task

from ._plan import Referee
from ._private import about_to_raise

MAX_STEPS = 100_000
MAX_MOCK_SECONDS = 365 * 24 * 3600.0
REASON = "the cancel-anywhere check"

_SHOWN_TASKS = 20
_SHOWN_FRAMES = 4


def no_threads(culprit: str) -> TypeError:
    return TypeError(
        f"{culprit} runs in a thread. Sync tools and other threads cannot be checked on the mock "
        "clock, which would jump ahead while they work. Use an async stand-in for this check."
    )


class TaskWatch(trio.abc.Instrument):
    def __init__(self, referee: Referee, give_up: Callable[[BaseException], None]) -> None:
        self._referee = referee
        self._give_up = give_up
        self._steps = 0
        self._scope: trio.CancelScope | None = None
        self._owned: dict[Task, None] = {}
        self._generators: list[Any] = []
        self.cancellations: dict[Task, list[trio.Cancelled]] = defaultdict(list)
        """Those of ours that each task was woken with."""

    async def keep_time(self) -> None:
        """On the mock clock this wakes at once, when nothing else ever will."""
        await trio.sleep(MAX_MOCK_SECONDS)
        self._hang("Every task waits, and nothing will wake them.")

    @contextmanager
    def watching(self, scope: trio.CancelScope) -> Iterator[None]:
        """Cancel `scope` at the planned step, and see what the block leaves behind."""
        reader, hooks = trio.lowlevel.current_task(), sys.get_asyncgen_hooks()

        def first_iteration(generator: Any) -> None:
            if trio.lowlevel.current_task() in self._owned:
                self._generators.append(generator)  # held, or the collector would hide it
            if hooks.firstiter is not None:
                hooks.firstiter(generator)

        sys.set_asyncgen_hooks(firstiter=first_iteration)
        self._scope, self._owned, self._generators = scope, {reader: None}, []
        self._cancel_if_due()
        try:
            yield
        finally:
            sys.set_asyncgen_hooks(firstiter=hooks.firstiter)
            del self._owned[reader]
            for task in self._owned:
                self._referee.report(1, f"The task {task.name} is still running.")
            for name in (one.__qualname__ for one in self._generators if one.ag_frame):
                self._referee.report(1, f"The async generator {name} was left suspended.")
            self._scope, self._owned = None, {}

    def task_spawned(self, task: Task) -> None:
        if trio.lowlevel.in_trio_task() and trio.lowlevel.current_task() in self._owned:
            self._owned[task] = None

    def task_exited(self, task: Task) -> None:
        self._owned.pop(task, None)

    def before_task_step(self, task: Task) -> None:
        error = about_to_raise(task)
        if isinstance(error, trio.Cancelled) and error.reason == REASON:
            self.cancellations[task].append(error)

    def after_task_step(self, task: Task) -> None:
        self._steps += 1
        if self._steps > MAX_STEPS:
            self._hang(f"It is still going after {MAX_STEPS:,} steps.")
        if trio.to_thread.current_default_thread_limiter().borrowed_tokens:
            self.abandon(no_threads(f"Work for the task {task.name}"))
        self._cancel_if_due()

    def abandon(self, error: BaseException) -> NoReturn:
        """End the trial by parking its thread for good. Tasks that hang cannot be unwound: they
        may be shielded, or catch whatever is thrown at them."""
        self._give_up(error)
        while True:
            threading.Event().wait()

    def _cancel_if_due(self) -> None:
        if self._scope is not None and self._referee.due("step"):
            self._scope.cancel(REASON)

    def _hang(self, why: str) -> NoReturn:
        root = trio.lowlevel.current_root_task()
        assert root is not None
        tasks = [task for task in _family(root) if not task.name.startswith("<")]
        stacks = "".join(map(_stack, tasks[-_SHOWN_TASKS:]))
        self._referee.report(1, f"The run hangs. {why}{stacks}")
        assert self._referee.broken is not None
        self.abandon(self._referee.broken)


def _family(task: Task) -> Iterator[Task]:
    yield task
    for nursery in task.child_nurseries:
        for child in sorted(nursery.child_tasks, key=lambda child: child.name):
            yield from _family(child)


def _stack(task: Task) -> str:
    frames = [
        (frame, line)
        for frame, line in task.iter_await_frames()
        if not frame.f_globals.get("__name__", "").startswith(("trio.", "contextlib"))
    ]
    lines = traceback.StackSummary.extract(iter(frames[-_SHOWN_FRAMES:])).format()
    return f"\nThe task {task.name} is at\n{''.join(lines).rstrip()}"
