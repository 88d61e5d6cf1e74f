"""Hands events from a plain async function to a reader, with the pacing of a generator.

A generator must not yield inside a nursery or a cancel scope. A producer may emit anywhere,
because it runs in its own task, inside the reader's `async with`.
"""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Generic, Self

import trio
from typing_extensions import TypeVar

from ._nursery import open_plain_nursery

Out = TypeVar("Out", covariant=True)
In = TypeVar("In", contravariant=True)
State = TypeVar("State", covariant=True, default=None)
A = TypeVar("A")
S = TypeVar("S")

_CAPACITY = 64


class Events(ABC, Generic[Out, State]):
    """An open stream: iterate it with `async for`."""

    __slots__ = ()

    @property
    @abstractmethod
    def state(self) -> State:
        """Readable during the block and after it, however it ended."""

    @abstractmethod
    async def __anext__(self) -> Out: ...

    def __aiter__(self) -> Self:
        return self


class Emit(Generic[In]):
    """A producer's end of a stream. Any number of tasks may use it at once."""

    __slots__ = ("_buffer", "_closed", "_for_demand", "_for_room", "_reader", "_runs_ahead")

    def __init__(self) -> None:
        self._buffer: deque[In] = deque()
        self._for_demand = trio.lowlevel.ParkingLot()
        self._for_room = trio.lowlevel.ParkingLot()
        self._reader = trio.lowlevel.ParkingLot()
        self._closed = False
        self._runs_ahead = False

    async def __call__(self, event: In) -> None:
        """Like `yield`: returns when the reader has seen `event` and asks for more.

        Cancelling the wait does not take the event back. Once the reader has left, events are
        dropped, so shielded cleanup may emit without hanging.
        """
        while len(self._buffer) >= _CAPACITY:
            await self._wait(self._for_room)
        self._put(event)
        await self._wait(self._for_demand)

    async def buffered(self, event: In) -> None:
        """Queue `event` and go on. Waits, and is a checkpoint, only while 64 events are unread."""
        self._runs_ahead = True
        while len(self._buffer) >= _CAPACITY:
            await self._wait(self._for_room)
        self._put(event)

    async def flush(self) -> None:
        """Wait until the reader has seen every event and asks for more."""
        if not self._reader:
            await self._wait(self._for_demand)

    def _put(self, event: In) -> None:
        if not self._buffer:
            self._reader.unpark_all()
        self._buffer.append(event)

    async def _wait(self, lot: trio.lowlevel.ParkingLot) -> None:
        if not self._closed:
            await lot.park()
        if self._closed:
            self._buffer.clear()
            await trio.lowlevel.checkpoint()


class _Produced(Events[A, S]):
    __slots__ = ("_emit", "_end", "_end_was_read", "_nursery", "_produce", "_state")

    def __init__(
        self, produce: Callable[[Emit[A]], Awaitable[None]], state: S, nursery: trio.Nursery
    ) -> None:
        self._produce: Callable[[Emit[A]], Awaitable[None]] | None = produce
        self._state = state
        self._nursery = nursery
        self._emit: Emit[A] = Emit()
        self._end: Exception | None = None
        self._end_was_read = False

    @property
    def state(self) -> S:
        return self._state

    async def __anext__(self) -> A:
        emit = self._emit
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
            emit._for_demand.unpark_all()
            emit._for_room.unpark(count=_CAPACITY)
            await emit._reader.park()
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
            self._emit._reader.unpark_all()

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
        for lot in (emit._reader, emit._for_demand, emit._for_room):
            lot.unpark_all()


@asynccontextmanager
@trio.lowlevel.enable_ki_protection
async def open_producer(
    produce: Callable[[Emit[A]], Awaitable[None]], state: S
) -> AsyncIterator[Events[A, S]]:
    """Read what `produce` emits. It starts at the first read and is cancelled on exit.

    Its exception is raised by the read that follows its last event, or else by the end of the
    block, unless it ran ahead with `emit.buffered`. A cancelled read loses nothing, so a reader
    may put a timeout on each one.
    """
    async with open_plain_nursery() as nursery:
        events = _Produced(produce, state, nursery)
        try:
            yield events
            events.raise_unread_failure()
        finally:
            events.close()
