"""What the loop needs of a place that keeps a conversation. `uaifx.store` implements it."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Protocol, final

import trio

from ._events import AgentEvent


class JournalBusy(Exception):
    """Another run is writing to the journal. Follow it, cancel it, or try again when it ends."""


class JournalWriter(Protocol):
    """One run's sole right to add to a journal. An entry is one line of JSON, opaque to it."""

    @property
    def entries(self) -> Sequence[bytes]:
        """What was stored when the claim was made."""
        ...

    def append(self, entry: bytes, /, *, settles: bool = False) -> None:
        """Queue an entry, and never raise. Those with no `await` between are stored all or none.

        With `settles`, the events that were shown so far are of no more use.
        """
        ...

    async def commit(self) -> None:
        """Return once all that was appended is durable, and the claim still holds.

        Tasks may call it at once, and cancelling it loses no entry. Once it has raised, it always
        raises.
        """
        ...

    def show(self, event: AgentEvent, /) -> None:
        """Offer a delta or progress to followers. It need not be kept."""
        ...


class Journal(Protocol):
    """One conversation as a log of entries, which `agent(..., journal=)` appends to."""

    def claim(self, on_stop: Callable[[], None], /) -> AbstractAsyncContextManager[JournalWriter]:
        """A block in which no other run can write. Raises `JournalBusy`.

        Leaving it stores what was appended, also under cancellation. The journal calls `on_stop`
        to end the run, when someone cancels it or the claim is lost.
        """
        ...


@final
class MemoryJournal:
    """A `Journal` for tests. `Transcript(journal.entries)` reads it."""

    def __init__(self, entries: Iterable[bytes] = ()) -> None:
        self.entries = list(entries)
        """What has been committed."""
        self._writer: _MemoryWriter | None = None

    @asynccontextmanager
    async def claim(self, on_stop: Callable[[], None], /) -> AsyncIterator[JournalWriter]:
        await trio.lowlevel.checkpoint()
        if self._writer is not None:
            raise JournalBusy("Another run is writing to this journal.")
        writer = self._writer = _MemoryWriter(self, on_stop)
        try:
            yield writer
        finally:
            if self._writer is writer:
                self.entries += writer.queued
                self._writer = None

    def cancel(self) -> None:
        """Stop the run that writes, if one does. It ends as `cancelled`."""
        if self._writer is not None:
            self._writer.stop()

    def crash(self) -> None:
        """Act as if the writer's process died: its run is stopped, and stores nothing more."""
        self.cancel()
        self._writer = None


class _MemoryWriter:
    def __init__(self, journal: MemoryJournal, stop: Callable[[], None]) -> None:
        self.entries = tuple(journal.entries)
        self.queued: list[bytes] = []
        self.stop = stop
        self._journal = journal

    def append(self, entry: bytes, /, *, settles: bool = False) -> None:
        self.queued.append(entry)

    async def commit(self) -> None:
        await trio.lowlevel.checkpoint()
        if self._journal._writer is not self:
            raise JournalBusy("This run no longer holds its journal.")
        self._journal.entries += self.queued
        self.queued.clear()
        await trio.lowlevel.checkpoint()  # a crash may also come between storing and hearing of it

    def show(self, event: AgentEvent, /) -> None:
        pass
