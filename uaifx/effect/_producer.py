"""Hands events from a plain async function to a reader, with the pacing of a generator.

A generator must not yield inside a nursery or a cancel scope. A producer may emit anywhere,
because it runs in its own task, inside the reader's `async with`.
"""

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

    __slots__ = ("_buffer", "_producers", "_reader")

    def __init__(self) -> None:
        self._buffer: deque[In] = deque()
        self._producers = trio.lowlevel.ParkingLot()
        self._reader = trio.lowlevel.ParkingLot()

    async def __call__(self, event: In) -> None:
        """Like `yield`: returns when the reader has seen `event` and asks for more."""
        await self.buffered(event)
        await self._producers.park()

    async def buffered(self, event: In) -> None:
        """Queue `event` and go on. Waits, and is a checkpoint, only while 64 events are unread."""
        buffer = self._buffer
        while len(buffer) >= _CAPACITY:
            await self._producers.park()
        if not buffer:
            self._reader.unpark_all()
        buffer.append(event)

    async def flush(self) -> None:
        """Wait until the reader has seen every event and asks for more."""
        if not self._reader:
            await self._producers.park()


class _Produced(Events[A, S]):
    __slots__ = ("_emit", "_end", "_nursery", "_produce", "_state")

    def __init__(
        self, produce: Callable[[Emit[A]], Awaitable[None]], state: S, nursery: trio.Nursery
    ) -> None:
        self._produce: Callable[[Emit[A]], Awaitable[None]] | None = produce
        self._state = state
        self._nursery = nursery
        self._emit: Emit[A] = Emit()
        self._end: Exception | None = None

    @property
    def state(self) -> S:
        return self._state

    async def __anext__(self) -> A:
        emit = self._emit
        while not emit._buffer:
            if self._end is not None:
                await trio.lowlevel.checkpoint()
                raise self._end
            if self._produce is not None:
                self._nursery.start_soon(self._run, self._produce, name=self._produce)
                self._produce = None
            emit._producers.unpark_all()
            await emit._reader.park()
        return emit._buffer.popleft()

    async def _run(self, produce: Callable[[Emit[A]], Awaitable[None]]) -> None:
        try:
            await produce(self._emit)
        except Exception as error:
            if self._end is not None:
                raise  # while cleaning up, when nobody reads any more
            self._finish(error)
        except BaseException:
            self._finish(trio.BrokenResourceError("The stream was cancelled before its end."))
            raise
        else:
            self._finish(StopAsyncIteration())

    def _finish(self, end: Exception) -> None:
        if self._end is None:
            self._end = end
        self._emit._reader.unpark_all()

    def close(self) -> None:
        self._end = trio.ClosedResourceError("A stream can only be read inside its `async with`.")
        self._emit._buffer.clear()
        self._emit._reader.unpark_all()
        self._nursery.cancel_scope.cancel()


@asynccontextmanager
async def open_producer(
    produce: Callable[[Emit[A]], Awaitable[None]], state: S
) -> AsyncIterator[Events[A, S]]:
    """Read what `produce` emits. It starts at the first read and is cancelled on exit.

    Its exception is raised by the read that follows its last event. A cancelled read loses
    nothing, so a reader may put a timeout on each one.
    """
    async with open_plain_nursery() as nursery:
        events = _Produced(produce, state, nursery)
        try:
            yield events
        finally:
            events.close()
