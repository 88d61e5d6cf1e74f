"""Database work on a thread, in batches, with a limit on every wait.

Under Trio's mock clock a test expects this work to take no time, though the clock would jump as
soon as all tasks wait for the thread. So there one task stays awake meanwhile. What concerns other
processes, such as leases and polling, goes by the real clock.
"""

import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

import attrs
import trio

from uaifx.effect._nursery import require_trio

from ._database import Connection, Database, StoreError

T = TypeVar("T")
Item = TypeVar("Item")

_RETRY_PAUSE = 0.1
_GRACE = 1.0
"""How long after a deadline the thread may still report, with its better message."""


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
    succeed: Callable[[Any], None]
    fail: Callable[[Exception], None]
    deadline: float
    is_finished: bool = False


class Worker:
    """One thread with one connection, which it opens again after a failure.

    Work reports back through callbacks, and one task watches over all deadlines. A task and a
    cancel scope for each commit would cost about as much CPU as the commit.
    """

    def __init__(self, database: Database, process: int, timeout: float) -> None:
        self._database = database
        self._process = process
        self._timeout = timeout
        self._token = trio.lowlevel.current_trio_token()
        self._queue: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._jobs: dict[_Job, None] = {}
        """Those not yet reported, the oldest first."""
        self._no_jobs = trio.lowlevel.ParkingLot()
        self._thread: threading.Thread | None = None
        self._connection: Connection | None = None
        self._closed = False

    def start(
        self,
        work: Callable[[Connection], T],
        succeed: Callable[[T], None],
        fail: Callable[[Exception], None],
    ) -> None:
        """`work` may be tried several times, and may still be done after `fail`."""
        if self._closed:
            fail(closed_error())
        else:
            self._submit(lambda: work(self._connected()), succeed, fail)

    async def run(self, work: Callable[[Connection], T]) -> T:
        require_trio()
        ticket: Ticket[T] = Ticket()
        self.start(work, ticket.succeed, ticket.fail)
        return await ticket.result()

    async def call(self, function: Callable[[], T]) -> T:
        ticket: Ticket[T] = Ticket()
        self._submit(function, ticket.succeed, ticket.fail)
        return await ticket.result()

    async def aclose(self) -> None:
        self._closed = True
        if self._thread is not None:
            ticket: Ticket[None] = Ticket()
            self._submit(self._disconnect, ticket.succeed, ticket.fail)
            self._queue.put(None)
            await ticket.done.wait()
            if ticket.error is None:
                self._thread.join()  # it has nothing left to do

    @trio.lowlevel.enable_ki_protection
    async def watch(self) -> NoReturn:
        """Give up on work that is overdue. This must run for as long as the worker is used."""
        while True:
            job = next(iter(self._jobs), None)
            if job is None:
                await self._no_jobs.park()
                continue
            left = job.deadline + _GRACE - time.monotonic()
            if left <= 0 and not job.is_finished:
                if (connection := self._connection) is not None:
                    connection.interrupt()
                self._report(job, job.fail, self._overdue())
            del job
            if _clock_is_mocked():
                time.sleep(0.0002)  # noqa: ASYNC251
                await trio.lowlevel.checkpoint()
            else:
                await trio.sleep(max(left, 0))

    def _submit(
        self,
        work: Callable[[], Any],
        succeed: Callable[[Any], None],
        fail: Callable[[Exception], None],
    ) -> None:
        if self._thread is None:
            thread = threading.Thread(target=self._serve, name="uaifx store", daemon=True)
            try:
                thread.start()
            except RuntimeError as error:
                fail(self._error(str(error)))
                return
            self._thread = thread
        job = _Job(work, succeed, fail, time.monotonic() + self._timeout)
        self._jobs[job] = None
        self._queue.put(job)
        if self._no_jobs:
            self._no_jobs.unpark()

    def _report(self, job: _Job, report: Callable[[Any], None], outcome: object) -> None:
        if job in self._jobs:
            del self._jobs[job]
            report(outcome)

    def _serve(self) -> None:
        while (job := self._queue.get()) is not None:
            try:
                report, outcome = job.succeed, self._attempt(job)
            except Exception as error:
                report, outcome = job.fail, error
            job.is_finished = True
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(self._report, job, report, outcome)
            del job, report, outcome

    def _attempt(self, job: _Job) -> Any:
        database = self._database
        if time.monotonic() > job.deadline and not self._closed:
            raise self._overdue()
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

    def _overdue(self) -> StoreError:
        return self._error(f"it has not answered in {self._timeout:g} seconds")

    def _error(self, cause: str) -> StoreError:
        return StoreError(f"Cannot use the store {self._database.name}: {cause}.")


class Batch(NamedTuple, Generic[T]):
    work: Callable[[Connection], Any]
    results: Callable[[Any], Sequence[T]]
    """Back on the event loop, makes one result for each item from what `work` gave."""


class Batcher(Generic[Item, T]):
    """Does in one go, and in order, all that was submitted while the last batch was under way."""

    def __init__(self, worker: Worker, plan: Callable[[list[Item]], Batch[T]], most: int) -> None:
        self._worker = worker
        self._plan = plan
        self._most = most
        self._waiting: deque[tuple[Item, Ticket[T]]] = deque()
        self._batch: Batch[T] | None = None
        self._idle = trio.lowlevel.ParkingLot()
        self._closed = False

    def submit(self, item: Item) -> Ticket[T]:
        ticket: Ticket[T] = Ticket()
        self._waiting.append((item, ticket))
        if self._closed:
            self._fail(closed_error())
        elif self._batch is None:
            self._idle.unpark()
        return ticket

    @trio.lowlevel.enable_ki_protection
    async def serve(self) -> NoReturn:
        """A task starts each batch, so that those who submit in the same tick share it."""
        try:
            while True:
                if self._waiting and self._batch is None:
                    self._batch = self._plan([one for one, _ in islice(self._waiting, self._most)])
                    self._worker.start(self._batch.work, self._succeed, self._fail)
                await self._idle.park()
        finally:
            self._closed = True
            self._fail(closed_error())

    def _succeed(self, outcome: object) -> None:
        batch, self._batch = self._batch, None
        for result in batch.results(outcome) if batch else ():
            self._waiting.popleft()[1].succeed(result)
        if self._waiting:
            self._idle.unpark()

    def _fail(self, error: Exception) -> None:
        """All that wait, or each batch would wait out its own limit in turn."""
        self._batch = None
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
