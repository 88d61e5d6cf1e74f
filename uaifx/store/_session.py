"""What one open store shares among its runs and readers: its connections and its lease."""

import secrets
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, NoReturn, TypeAlias, TypeVar

import attrs
import trio

from uaifx.effect import open_plain_nursery
from uaifx.effect._nursery import require_trio

from ._changes import Change, OfJournal, Renew, Sweep, Transaction
from ._database import LEASE, Connection, Database, StoreError
from ._reads import PAGE, Head, Row, Sighting, Span, read_heads, read_spans
from ._worker import Batch, Batcher, Ticket, Worker, closed_error, sleep_in_real_time

T = TypeVar("T")

Submitted: TypeAlias = Change[Any] | Callable[[], Change[Any]]
"""A function is called when its transaction begins."""

POLL = 0.25
"""How often the database is asked what other processes did."""

_RENEW_AFTER = LEASE / 5
_TICK = 0.05


@attrs.define(eq=False)
class Holding:
    """A claim or a reservation. While there is one, the lease is renewed."""

    stop: Callable[[], None]
    released: trio.Event = attrs.Factory(trio.Event)


class Committed(NamedTuple):
    value: Any
    safe_until: float
    """Until this `time.time()`, no one else can have found our lease to be over."""


class Session:
    def __init__(self, database: Database, timeout: float) -> None:
        self.database = database
        self.timeout = timeout
        self.process = new_number()
        self.writing = Worker(database, self.process, timeout)
        self.reading = Worker(database, self.process, timeout)
        self.purging = Worker(database, self.process, timeout)
        """Apart, since it waits for other programs that read the file."""
        self.holdings: dict[int, Holding] = {}
        self.watchers: dict[str, Callable[[str], None]] = {}
        """By journal, what to call when this process has changed it."""
        self.closing = False
        self._changes = Batcher(self.writing, self._plan_commit, 2000)
        self._heads = Batcher(self.reading, self._plan_heads, 5000)
        self._spans = Batcher(self.reading, _plan_spans, 128)
        self._purges = Batcher(self.purging, _plan_purge, 100_000)
        self._owed: deque[tuple[Change[Any], Ticket[Committed]]] = deque()
        self._renewed = 0.0
        self._later: dict[Callable[[], None], float] = {}
        self._no_holdings = trio.lowlevel.ParkingLot()
        self._nothing_later = trio.lowlevel.ParkingLot()

    def submit(self, change: Submitted) -> Ticket[Committed]:
        return self._changes.submit(change)

    async def change(self, change: Change[T]) -> T:
        """A cancellation ends only the waiting."""
        require_trio()
        await trio.lowlevel.checkpoint_if_cancelled()
        self._retry_owed()
        value: T = (await self.submit(change).result()).value
        return value

    def owe(self, change: Change[Any]) -> None:
        """Make a change that no one waits for, and try again until the database takes it."""
        self._owed.append((change, self.submit(change)))
        self._no_holdings.unpark()

    async def flush_owed(self) -> None:
        require_trio()
        self._retry_owed()
        if self._owed:
            await self._owed[-1][1].result()

    def _retry_owed(self) -> None:
        failed = []
        while self._owed and self._owed[0][1].done.is_set():
            change, ticket = self._owed.popleft()
            if ticket.error is not None:
                failed.append(change)
        for change in failed:
            self.owe(change)

    def hold(self, number: int, stop: Callable[[], None]) -> None:
        if self.closing:
            raise closed_error()
        self.holdings[number] = Holding(stop)
        self._no_holdings.unpark()

    def release(self, number: int) -> None:
        self.holdings.pop(number).released.set()

    def call_within(self, seconds: float, function: Callable[[], None]) -> None:
        due = trio.current_time() + seconds
        self._later[function] = min(due, self._later.get(function, due))
        if self._nothing_later:
            self._nothing_later.unpark()

    def forget_call(self, function: Callable[[], None]) -> None:
        self._later.pop(function, None)

    async def look(self, id: str) -> Sighting | None:
        return (await self.look_at([id]))[0]

    async def look_at(self, ids: Sequence[str]) -> list[Sighting | None]:
        """Callers get their answers in the order in which those were read."""
        require_trio()
        found = await self._heads.submit(ids).result()
        return [found.get(id) for id in ids]

    async def page(self, head: Head, start: int, *, deltas: bool) -> tuple[list[Row], int]:
        """The rows from `start` on, up to a bounded size, and where the next page starts."""
        stop = min(start + PAGE, head.size)
        span = Span(head.key, start, stop, deltas and stop > head.settled)
        return await self._spans.submit(span).result(), stop

    async def entries(self, head: Head) -> list[Row]:
        rows: list[Row] = []
        position = 0
        while position < head.size:
            more, position = await self.page(head, position, deltas=False)
            rows += more
        return rows

    async def purge(self) -> None:
        await self._purges.submit(None).result()

    def _plan_heads(self, asked: list[Sequence[str]]) -> Batch[dict[str, Sighting]]:
        def results(found: dict[str, Sighting]) -> list[dict[str, Sighting]]:
            for id, (head, _) in found.items():
                if head.process == self.process and head.claim not in self.holdings:
                    found[id] = Sighting(head, running=False)  # the database is yet to be told
            return [found] * len(asked)

        return Batch(partial(read_heads, ids=set(chain.from_iterable(asked))), results)

    def _plan_commit(self, submitted: list[Submitted]) -> Batch[Committed]:
        first: list[Change[Any]] = []
        renewed = self._renewed
        if self._renewal_is_due():
            first = [Renew()] if renewed else [Renew(), Sweep()]
            renewed = time.time()
        changes = [*first, *(one() if callable(one) else one for one in submitted)]

        def work(connection: Connection) -> list[Any]:
            connection.join()
            return Transaction(connection).run(changes)

        def results(values: list[Any]) -> list[Committed]:
            self._renewed = renewed
            for change in changes if self.watchers else ():
                if isinstance(change, OfJournal) and change.id in self.watchers:
                    self.watchers[change.id](change.id)
            return [Committed(value, renewed + LEASE) for value in values[len(first) :]]

        return Batch(lambda connection: connection.transact(work), results)

    def _renewal_is_due(self) -> bool:
        return not 0 <= time.time() - self._renewed < _RENEW_AFTER

    @trio.lowlevel.enable_ki_protection
    async def _keep_holdings(self) -> NoReturn:
        """From the event loop, so that a process whose loop hangs loses its lease."""
        while True:
            if not (self.holdings or self._owed):
                await self._no_holdings.park()
            await sleep_in_real_time(POLL)
            self._retry_owed()
            with suppress(StoreError):  # the runs hear of it when they next commit
                stops = await self.writing.run(self._read_stops)
                for claim in stops:
                    if holding := self.holdings.get(claim):
                        holding.stop()
                if stops or self._renewal_is_due():
                    await self.change(Renew(stops))

    def _read_stops(self, connection: Connection) -> list[int]:
        found = connection.select("claim", "uaifx_stops WHERE process = ?", [self.process])
        return [claim for [claim] in found]

    @trio.lowlevel.enable_ki_protection
    async def _call_when_due(self) -> NoReturn:
        while True:
            if not self._later:
                await self._nothing_later.park()
            await trio.sleep(_TICK)
            now = trio.current_time()
            for function in [one for one, due in self._later.items() if due <= now]:
                del self._later[function]
                function()

    @trio.lowlevel.enable_ki_protection
    async def _serve(self, scope: trio.CancelScope) -> None:
        with scope:
            async with open_plain_nursery() as nursery:
                for worker in (self.purging, self.reading, self.writing):
                    nursery.start_soon(worker.watch)
                for batcher in (self._changes, self._heads, self._spans, self._purges):
                    nursery.start_soon(batcher.serve)
                nursery.start_soon(self._keep_holdings)
                nursery.start_soon(self._call_when_due)

    async def _finish(self) -> None:
        """Stop the runs that other tasks still have, and store what they leave."""
        self.closing = True
        holdings = list(self.holdings.values())
        for holding in holdings:
            holding.stop()
        with trio.move_on_after(self.timeout):
            for holding in holdings:
                await holding.released.wait()
        with suppress(StoreError):  # then we are gone, which frees as much
            await self.flush_owed()
        for worker in (self.purging, self.reading, self.writing):
            await worker.aclose()


@asynccontextmanager
async def open_session(session: Session, *, create: bool) -> AsyncIterator[None]:
    async with open_plain_nursery() as nursery:
        # Shielded, since a cancelled run still has its end to store.
        serving = trio.CancelScope(shield=True)
        nursery.start_soon(session._serve, serving)
        try:
            await session.writing.call(lambda: session.database.prepare(create=create))
            yield
        finally:
            try:
                with trio.CancelScope(shield=True):
                    await session._finish()
            finally:
                serving.cancel()


def _plan_spans(spans: list[Span]) -> Batch[list[Row]]:
    return Batch(partial(read_spans, spans=spans), list)


def _plan_purge(asked: list[None]) -> Batch[None]:
    return Batch(lambda connection: connection.purge(), lambda _: asked)


def new_number() -> int:
    return secrets.randbits(62) + 1
