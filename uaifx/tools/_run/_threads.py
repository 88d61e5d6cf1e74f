"""Runs sync tools in threads.

A thread cannot be killed, so one that hangs keeps its place for good. Each tool therefore has
places of its own, and a call gives up when its queue has stopped moving. Trio's limiter is not
used, since it also serves DNS lookups.
"""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import trio

from uaifx.llm import Failure

from .._tool import LocalTool

MAX_THREADS_OF_A_TOOL = 64
MAX_THREADS = 512

logger = logging.getLogger("uaifx.tools")


class _NoThread(Exception):
    pass


class _Places:
    """The threads of one `trio.run`, counted by tool."""

    def __init__(self) -> None:
        self._taken = Counter[str]()
        self._total = 0
        self._queues: dict[str, dict[trio.Event, None]] = {}
        self._moved: dict[str, float] = {}
        """When each queue last moved."""

    async def take(self, tool: str, patience: float) -> None:
        if self._has_room(tool):
            self._count(tool, 1)
            return
        turn, since = trio.Event(), trio.current_time()
        self._queues.setdefault(tool, {})[turn] = None
        try:
            while not turn.is_set():
                deadline = max(since, self._moved.get(tool, since)) + patience
                if trio.current_time() >= deadline:
                    raise _NoThread
                with trio.move_on_at(deadline):
                    await turn.wait()
        except BaseException:
            if turn.is_set():
                self.give_back(tool)
            else:
                self._leave_queue(tool, turn)
            raise

    def give_back(self, tool: str) -> None:
        self._count(tool, -1)
        if (waiting := next(filter(self._has_room, self._queues), None)) is not None:
            self._count(waiting, 1)
            self._moved[waiting] = trio.current_time()
            self._queues[waiting] = queue = self._queues.pop(waiting)  # tools take turns
            self._leave_queue(waiting, turn := next(iter(queue)))
            turn.set()

    def _has_room(self, tool: str) -> bool:
        return self._taken[tool] < MAX_THREADS_OF_A_TOOL and self._total < MAX_THREADS

    def _count(self, tool: str, change: int) -> None:
        self._total += change
        self._taken[tool] += change
        if not self._taken[tool]:
            del self._taken[tool]

    def _leave_queue(self, tool: str, turn: trio.Event) -> None:
        del self._queues[tool][turn]
        if not self._queues[tool]:
            del self._queues[tool]
            self._moved.pop(tool, None)


_places = trio.lowlevel.RunVar[_Places | None]("uaifx tool threads", None)


class _Limiter(NamedTuple):
    """What Trio asks just before it starts the thread, and tells when the thread has ended."""

    acquire_on_behalf_of: Callable[[object], Awaitable[None]]
    release_on_behalf_of: Callable[[object], None]


async def run_in_thread(
    tool: LocalTool[Any],
    work: Callable[[], object],
    patience: float,
    clock_stopped: Callable[[], AbstractContextManager[None]],
    begin: Callable[[], Awaitable[None]],
) -> Any:
    # Not returned through Trio, which refuses a coroutine that a wrapper hands back, and drops a
    # value that a cancellation overtakes.
    finished: list[object] = []

    def keep_result() -> None:
        try:
            finished.append(work())
        except StopIteration as error:
            raise RuntimeError(f"The tool raised {error!r}") from error

    _places.set(places := _places.get() or _Places())
    owner = f"{tool.name} {tool.source}"

    async def take_place(_: object) -> None:
        with clock_stopped():
            await places.take(owner, patience)
            try:
                await begin()
            except BaseException:
                places.give_back(owner)
                raise

    limiter: Any = _Limiter(take_place, lambda _: places.give_back(owner))
    try:
        await trio.to_thread.run_sync(keep_result, abandon_on_cancel=True, limiter=limiter)
    except trio.Cancelled:
        if not finished:  # otherwise it is put off until the next checkpoint
            raise
    except _NoThread:
        why = f"earlier calls hold all its threads, and none has ended for {patience:g} s"
        logger.error("Tool %s cannot start: %s", tool.name, why)
        return Failure("timeout", f"The call did not start: {why}.")
    return finished.pop()
