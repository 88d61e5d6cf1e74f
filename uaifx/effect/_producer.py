"""Hands events from a plain async function to a reader, with the pacing of a generator.

A generator must not yield inside a nursery or a cancel scope. A producer may emit anywhere,
because it runs in its own task, inside the reader's `async with`.

Theory of operation. The two ends share one queue, and a stream passes through four states:

    state     entered when            a read                       an emit
    ------    --------------------    -------------------------    ------------------
    new       the block is entered    starts the producer          (none yet)
    running   the first read          takes an event, or waits     queues its event
    ended     the producer is done    takes an event, else raises  (none any more)
    closed    the block is left       raises ClosedResourceError   drops its event

The reader waits only when the queue is empty. That is the one moment at which it has seen every
event and wants more, so that is when it wakes the producers: those that wait for demand, as after
a `yield`, and those that wait for room in the queue. Waking them once for each batch, not for each
event, is what makes this cheaper than a memory channel.

An event leaves the queue in the same step in which the read returns it. So a read that is
cancelled has taken nothing, and the producer never learns of it.
"""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from itertools import islice
from typing import Any, Generic, Self, TypeAlias, final

import trio
from trio.lowlevel import Abort, Task
from typing_extensions import TypeVar

from ._nursery import open_plain_nursery

Out = TypeVar("Out", covariant=True)
In = TypeVar("In", contravariant=True)
State = TypeVar("State", covariant=True, default=None)
A = TypeVar("A")
S = TypeVar("S")

CAPACITY = 64


# Tasks in the order in which they began to wait. One waits for every token, and this costs a
# third as much as a `ParkingLot`. A reader in asyncio code is a function that wakes it.
_Sleepers: TypeAlias = dict[Task | Callable[[], None], None]


@trio.lowlevel.enable_ki_protection
async def _sleep(among: _Sleepers) -> None:
    def abort(_: object) -> Abort:
        del among[task]
        return Abort.SUCCEEDED

    among[task := trio.lowlevel.current_task()] = None
    await trio.lowlevel.wait_task_rescheduled(abort)


@trio.lowlevel.enable_ki_protection
def _wake(sleepers: _Sleepers, most: int | None = None) -> None:
    for sleeper in [*(sleepers if most is None else islice(sleepers, most))]:
        del sleepers[sleeper]
        if isinstance(sleeper, Task):
            trio.lowlevel.reschedule(sleeper)
        else:
            sleeper()


class Events(ABC, Generic[Out, State]):
    """An open stream: iterate it with `async for`.

    A read in a cancelled scope raises `trio.Cancelled`, even if events are waiting. It takes none
    of them, so each read may have a timeout of its own.
    """

    __slots__ = ()

    @property
    @abstractmethod
    def state(self) -> State:
        """Readable during the block and after it, however it ended."""

    @abstractmethod
    async def __anext__(self) -> Out: ...

    def __aiter__(self) -> Self:
        return self

    def _queue(self) -> "Emit[Any] | None":
        """The queue of a producer that is running, for a reader that is not a Trio task."""
        return None


@final
class Emit(Generic[In]):
    """A producer's end of a stream. Any number of tasks may use it at once."""

    __slots__ = ("_buffer", "_closed", "_for_demand", "_for_room", "_readers", "_runs_ahead")

    def __init__(self) -> None:
        self._buffer: deque[In] = deque()
        self._for_demand: _Sleepers = {}
        self._for_room: _Sleepers = {}
        self._readers: _Sleepers = {}
        self._closed = False
        self._runs_ahead = False

    async def __call__(self, event: In) -> None:
        """Like `yield`: returns when the reader has seen `event` and asks for more.

        Cancelling the wait does not take the event back. Once the reader has left, events are
        dropped, so shielded cleanup may emit without hanging.
        """
        if len(self._buffer) >= CAPACITY:
            await self._room()
        self._buffer.append(event)
        if self._readers:
            _wake(self._readers)
        await self._wait(self._for_demand)

    async def buffered(self, event: In) -> None:
        """Queue `event` and go on. Waits, and is a checkpoint, only while 64 events are unread."""
        if len(self._buffer) >= CAPACITY:
            await self._room()
        self._run_ahead([event])

    async def flush(self) -> None:
        """Wait until the reader has seen every event and asks for more."""
        if not self._readers:
            await self._wait(self._for_demand)

    def _run_ahead(self, events: list[In]) -> bool:
        """Queue `events` at once. If that fills the queue, the caller must await `_room` next."""
        self._runs_ahead = True
        self._buffer.extend(events)
        if self._readers:
            _wake(self._readers)
        return len(self._buffer) >= CAPACITY

    def _ask_for_more(self) -> None:
        if self._for_demand:
            _wake(self._for_demand)
        if self._for_room:
            _wake(self._for_room, CAPACITY)

    async def _room(self) -> None:
        while len(self._buffer) >= CAPACITY:
            await self._wait(self._for_room)

    async def _wait(self, among: _Sleepers) -> None:
        if not self._closed:
            await _sleep(among)
        if self._closed:
            self._buffer.clear()
            await trio.lowlevel.checkpoint()


class _Reader(Events[A, S]):
    __slots__ = ("_emit", "_end", "_end_was_read", "_nursery", "_produce", "_state", "_streak")

    def __init__(
        self, produce: Callable[[Emit[A]], Awaitable[None]], state: S, nursery: trio.Nursery
    ) -> None:
        self._produce: Callable[[Emit[A]], Awaitable[None]] | None = produce
        self._state = state
        self._nursery = nursery
        self._emit: Emit[A] = Emit()
        self._end: Exception | None = None
        self._end_was_read = False
        self._streak = 0

    @property
    def state(self) -> S:
        return self._state

    def _queue(self) -> Emit[Any] | None:
        is_running = self._produce is None and self._end is None and not self._emit._closed
        return self._emit if is_running else None

    async def __anext__(self) -> A:
        emit = self._emit
        if emit._buffer:
            self._streak += 1
            if self._streak % CAPACITY:
                await trio.lowlevel.checkpoint_if_cancelled()
            else:
                await trio.lowlevel.checkpoint()  # a long batch must not starve other tasks
        while not emit._buffer or emit._closed:
            if self._end is not None or emit._closed:
                await trio.lowlevel.checkpoint()
                if self._end is None:
                    raise trio.ClosedResourceError("Read a stream inside its `async with`.")
                self._end_was_read = True
                raise self._end
            if self._produce is not None:
                self._nursery.start_soon(self._run, self._produce, name=self._produce)
                self._produce = None
            emit._ask_for_more()
            self._streak = 0
            await _sleep(emit._readers)
        return emit._buffer.popleft()

    async def _run(self, produce: Callable[[Emit[A]], Awaitable[None]]) -> None:
        try:
            try:
                await produce(self._emit)
            except StopAsyncIteration as error:  # the reader would take it for a clean end
                raise RuntimeError("A stream's producer raised StopAsyncIteration.") from error
        except BaseException as error:
            cancelled = trio.current_effective_deadline() == -math.inf
            if cancelled or not isinstance(error, Exception):
                # No read may follow, so it goes to the nursery.
                self._finish(trio.BrokenResourceError("The stream was cancelled before its end."))
                self._end_was_read = True
                raise
            self._finish(error)
        else:
            self._finish(StopAsyncIteration())

    def _finish(self, end: Exception) -> None:
        if not self._emit._closed:
            self._end = end
            _wake(self._emit._readers)

    def raise_unread_failure(self) -> None:
        # One that runs ahead may have failed at a point that the reader never asked for.
        seen = self._end_was_read or self._emit._runs_ahead
        if not (seen or self._end is None or isinstance(self._end, StopAsyncIteration)):
            raise self._end

    def close(self) -> None:
        emit = self._emit
        emit._closed = True
        emit._buffer.clear()
        self._end = self._produce = None
        self._nursery.cancel_scope.cancel()
        for sleepers in (emit._readers, emit._for_demand, emit._for_room):
            _wake(sleepers)


@asynccontextmanager
@trio.lowlevel.enable_ki_protection
async def open_producer(
    produce: Callable[[Emit[A]], Awaitable[None]], state: S
) -> AsyncIterator[Events[A, S]]:
    """Read what `produce` emits. It starts at the first read and is cancelled on exit.

    Its exception is raised by the read that follows its last event, or else by the end of the
    block, unless it ran ahead with `emit.buffered`. A cancelled read loses nothing, so a reader
    may put a timeout on each one. `state` becomes `events.state`.
    """
    async with open_plain_nursery() as nursery:
        events = _Reader(produce, state, nursery)
        try:
            yield events
            events.raise_unread_failure()
        finally:
            events.close()
