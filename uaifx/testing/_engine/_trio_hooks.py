"""Every private name of Trio's that the engine needs, and a test that they still work."""

import functools
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import trio
import trio.testing
from trio.lowlevel import Task

Choose: TypeAlias = Callable[[list[Task]], Task]


class _OneAtATime(random.Random):
    """Trio shuffles each batch of runnable tasks with this. All but one go back in the queue."""

    def __init__(self, choose: Choose) -> None:
        super().__init__()
        self._choose = choose
        self._thread = threading.get_ident()

    def shuffle(self, batch: Any) -> None:
        if batch and threading.get_ident() == self._thread:
            chosen = self._choose(batch)
            chosen._runner.runq.extend(task for task in batch if task is not chosen)
            batch[:] = [chosen]


@contextmanager
def stepping(choose: Choose) -> Iterator[None]:
    """In this thread, `choose` says which of the runnable tasks takes the next step."""
    names: dict[str, Any] = vars(trio._core._run)
    ours = {"_r": _OneAtATime(choose), "_ALLOW_DETERMINISTIC_SCHEDULING": True}
    before = _originals(*ours)
    names.update(ours)
    try:
        yield
    finally:
        if names["_r"] is ours["_r"]:  # a thread that was given up on may come back much later
            names.update(before)


@functools.cache
def _originals(*names: str) -> dict[str, object]:
    return {name: getattr(trio._core._run, name) for name in names}


def about_to_raise(task: Task) -> BaseException | None:
    """The exception that `task` is about to be woken with."""
    return getattr(task._next_send, "error", None)


def drop_shields(task: Task, outer: trio.CancelScope) -> None:
    """Let the cancellation of `outer` reach `task`, whatever stands between them."""
    status: Any = task._cancel_status
    between = []
    while status is not None and status._scope is not outer:
        between.append(status._scope)
        status = status._parent
    if status is not None:
        for scope in between:
            scope.shield = False


@functools.cache
def check_hooks() -> None:
    """Raise unless each hook does what the engine relies on."""
    seen: list[object] = []

    async def steps(name: str) -> None:
        for _ in range(2):
            seen.append(name)
            await trio.lowlevel.checkpoint()

    async def shielded() -> None:
        with trio.move_on_after(1, shield=True):
            await trio.sleep_forever()

    async def main() -> None:
        async with trio.open_nursery() as nursery:
            for name in "ab":
                nursery.start_soon(steps, name, name=name)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(shielded, name="c")
            await trio.testing.wait_all_tasks_blocked()
            nursery.cancel_scope.cancel()
            (task,) = nursery.child_tasks
            drop_shields(task, nursery.cancel_scope)
            seen.append(type(about_to_raise(task)))

    try:
        with stepping(lambda tasks: max(tasks, key=lambda task: task.name)):
            trio.run(main)
    except Exception as error:
        seen.append(error)
    if seen != ["b", "b", "a", "a", trio.Cancelled]:
        raise RuntimeError(
            f"uaifx.testing needs private names of Trio's, and Trio {trio.__version__} "
            f"has changed them (the self-test saw {seen}). Upgrade uaifx, or pin an earlier Trio."
        )
