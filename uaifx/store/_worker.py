"""Database work on a thread, in batches, with a limit on every wait.

Under Trio's mock clock a test expects this work to take no time, though the clock would jump as
soon as all tasks wait for the thread. So there the waiting task stays awake. What concerns other
processes, such as leases and polling, goes by the real clock.
"""

import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Generic, NoReturn, TypeVar

import attrs
import trio

from ._database import Connection, Database, StoreError

T = TypeVar("T")
Item = TypeVar("Item")

_RETRY_PAUSE = 0.1
_GRACE = 1.0
"""How much longer than its thread a task waits, so that it gets the thread's better message."""


class Ticket(Generic[T]):
    """The result of work that goes on whether or not anyone waits for it."""

    __slots__ = ("_value", "done", "error")
    _value: T

    def __init__(self) -> None:
        self.done = trio.Event()
        self.error: Exception | None = None

    def succeed(self, value: T) -> None:
        self._value = value
        self.done.set()

    def fail(self, error: Exception) -> None:
        self.error = error
        self.done.set()

    async def result(self) -> T:
        await self.done.wait()
        return self.unwrap()

    def unwrap(self) -> T:
        if self.error is not None:
            raise_anew(self.error)
        return self._value


def raise_anew(error: Exception) -> NoReturn:
    """One exception that is raised in a thousand tasks would gather all their tracebacks."""
    if isinstance(error, StoreError):
        raise StoreError(*error.args) from error.__cause__
    raise error


@attrs.define(eq=False)
class _Job:
    work: Callable[[], Any]
    deadline: float
    ticket: Ticket[Any] = attrs.Factory(Ticket)
    finished: bool = False


class Worker:
    """One thread with one connection, which it opens again after a failure."""

    def __init__(self, database: Database, process: int, timeout: float) -> None:
        self._database = database
        self._process = process
        self._timeout = timeout
        self._token = trio.lowlevel.current_trio_token()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._connection: Connection | None = None
        self._closed = False

    async def run(self, work: Callable[[Connection], T]) -> T:
        """`work` may be tried several times, and may still be done after a cancellation."""
        return await self.call(lambda: work(self._connected()))

    async def call(self, work: Callable[[], T]) -> T:
        if self._closed:
            raise closed_error()
        return await self._wait(self._submit(work))  # type: ignore[no-any-return]

    async def aclose(self) -> None:
        self._closed = True
        if self._thread is None:
            return
        job = self._submit(self._disconnect)
        self._jobs.put(None)
        with suppress(StoreError):
            await self._wait(job)
            self._thread.join()  # it has nothing left to do

    def _interrupt(self) -> None:
        if (connection := self._connection) is not None:
            connection.interrupt()

    def _submit(self, work: Callable[[], Any]) -> _Job:
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="uaifx store", daemon=True)
            self._thread.start()
        job = _Job(work, time.monotonic() + self._timeout)
        self._jobs.put(job)
        return job

    async def _wait(self, job: _Job) -> Any:
        if _clock_is_mocked():
            while not job.ticket.done.is_set() and time.monotonic() < job.deadline + _GRACE:
                time.sleep(0.0002)  # noqa: ASYNC251
                await trio.lowlevel.checkpoint()
        else:
            with trio.move_on_after(self._timeout + _GRACE):
                await job.ticket.done.wait()
        if job.finished and not job.ticket.done.is_set():  # the event loop was held up
            await job.ticket.done.wait()
        if not job.ticket.done.is_set():
            self._interrupt()
            raise self._error(f"it has not answered in {self._timeout:g} seconds")
        return job.ticket.unwrap()

    def _serve(self) -> None:
        while (job := self._jobs.get()) is not None:
            report: Callable[[Any], None]
            try:
                report, outcome = job.ticket.succeed, self._attempt(job)
            except Exception as error:
                report, outcome = job.ticket.fail, error
            job.finished = True
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(report, outcome)
            del job, report, outcome

    def _attempt(self, job: _Job) -> Any:
        database = self._database
        if time.monotonic() > job.deadline and not self._closed:
            raise self._error(f"it has not answered in {self._timeout:g} seconds")
        while True:
            try:
                return job.work()
            except database.errors as error:
                if database.reconnects:
                    self._disconnect()
                late = self._closed or time.monotonic() + _RETRY_PAUSE > job.deadline
                if late or not database.may_pass(error):
                    raise self._error(database.cause(error)) from error
            time.sleep(_RETRY_PAUSE)

    def _connected(self) -> Connection:
        if self._connection is None:
            self._connection = self._database.connect(self._process)
        return self._connection

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _error(self, cause: str) -> StoreError:
        return StoreError(f"Cannot use the store {self._database.name}: {cause}.")


class Batcher(Generic[Item, T]):
    """Does in one go, and in order, all that was submitted while the last batch was under way."""

    def __init__(self, work: Callable[[Sequence[Item]], Awaitable[Sequence[T]]], most: int) -> None:
        self._work = work
        self._most = most
        self._waiting: deque[tuple[Item, Ticket[T]]] = deque()
        self._idle = trio.lowlevel.ParkingLot()
        self._closed = False

    def submit(self, item: Item) -> Ticket[T]:
        ticket: Ticket[T] = Ticket()
        if self._closed:
            ticket.fail(closed_error())
        else:
            self._waiting.append((item, ticket))
            self._idle.unpark()
        return ticket

    async def serve(self) -> NoReturn:
        waiting = self._waiting
        try:
            while True:
                if not waiting:
                    await self._idle.park()
                try:
                    results = await self._work([item for item, _ in islice(waiting, self._most)])
                except StoreError as error:
                    self._fail_all(error)  # or each batch would wait out its own limit in turn
                else:
                    for result in results:
                        waiting.popleft()[1].succeed(result)
        finally:
            self._closed = True
            self._fail_all(closed_error())

    def _fail_all(self, error: StoreError) -> None:
        while self._waiting:
            self._waiting.popleft()[1].fail(error)


def closed_error() -> StoreError:
    return StoreError("The store is closed. Use it inside its `async with open_store(...)` block.")


async def sleep_in_real_time(seconds: float) -> None:
    if seconds and _clock_is_mocked():
        await trio.to_thread.run_sync(time.sleep, seconds, abandon_on_cancel=True)
    else:
        await trio.sleep(seconds)


async def run_off_the_loop(function: Callable[[], T]) -> T:
    return function() if _clock_is_mocked() else await trio.to_thread.run_sync(function)


def _clock_is_mocked() -> bool:
    testing = sys.modules.get("trio.testing")
    return testing is not None and isinstance(trio.lowlevel.current_clock(), testing.MockClock)
