"""A handle on one stored conversation."""

import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Never, final

import attrs
import trio

from uaifx.agents import JournalBusy, JournalEvent, JournalWriter, Transcript
from uaifx.effect import Requirements, Stream
from uaifx.llm import Message, ModelEvent
from uaifx.tools import Question, ToolEvent

from ._changes import Delete, Stop
from ._database import LEASE, StoreError, escaped, unescaped
from ._following import START, FollowState, cursor_at, parse_cursor
from ._reads import Row, Sighting
from ._session import POLL
from ._worker import sleep_in_real_time
from ._writer import open_writer, read_transcript

if TYPE_CHECKING:
    from ._store import Store


@final
@attrs.frozen
class JournalStatus:
    """A journal at one moment, from `journal.status()` or `store.journals()`."""

    id: str
    updated: datetime | None
    """When its last entry was made. None if it has none, so that it does not exist."""
    running: bool
    """Whether a run is writing, in any process that is alive."""
    cursor: str
    """Follow from here to get only what comes later."""
    run_cursor: str | None
    """Follow from here to get all of the run that is writing. None if there is none."""


@final
@attrs.frozen
class StoredEntry:
    """One step of a conversation. `Transcript.read(entry.data)` gives its events."""

    time: datetime
    data: bytes


@final
class StoredJournal:
    """One conversation in a store. Get it from `store.journal(id)`, and give it to `agent`.

    It holds nothing open, so make one whenever you need it. Each method raises `StoreError` if the
    database fails. Cancelling `cancel` or `delete` ends the waiting, but they may still happen.
    """

    def __init__(self, store: "Store", id: str, /) -> None:
        self.store = store
        self.id = id
        self._id = escaped(id)
        self._session = store._session

    def __repr__(self) -> str:
        return f"StoredJournal({self.id!r})"

    def claim(self, on_stop: Callable[[], None], /) -> AbstractAsyncContextManager[JournalWriter]:
        """How `agent` becomes the one writer. See `uaifx.agents.Journal`."""
        return open_writer(self._session, self._id, on_stop)

    async def history(self) -> tuple[Message, ...]:
        """The messages so far, which any provider accepts. An unknown journal has none.

        A call that has begun and has no result yet is `interrupted`.
        """
        transcript, running = await self._transcript()
        return transcript.state.history if running else transcript.history

    async def questions(self) -> tuple[Question, ...]:
        """What waits for an answer. Pass the answers to `agent(..., journal=, answers=)`."""
        transcript, _ = await self._transcript()
        return transcript.questions

    async def entries(self) -> list[StoredEntry]:
        """All that is stored, with times. `Transcript` makes events, usage and cost of it."""
        rows, _ = await self._rows()
        return [StoredEntry(_datetime(row.time), row.body) for row in rows]

    async def status(self) -> JournalStatus:
        """Whether it exists, whether a run is writing, and the cursors to follow from."""
        seen = await self._session.look(self._id)
        return status_of(seen) if seen else JournalStatus(self.id, None, False, START, None)

    def follow(
        self, *, after: str | None = None, wait: bool = True
    ) -> Stream[JournalEvent | ModelEvent | ToolEvent, Never, FollowState]:
        """The conversation's events, from its start or after a cursor, and then as they happen.

        ```python
        async with journal.follow(after=cursor).open(env) as events:
            async for event in events:
                await send(event, id=events.state.cursor)
        ```

        It ends once it has given everything and no run is writing. A run whose process died ends
        with `RunEnded` too. Deltas and progress are dropped once their turn or their results are
        stored, so a reader that comes late gets only those. A cancelled read loses nothing.

        Args:
            after: A follower's `state.cursor`, or one from `status` or `store.start`.
            wait: If false, it ends after what was stored when it was opened, even in mid-run.

        Raises:
            InvalidCursor: Here if `after` is malformed, and on opening if it is another journal's.
        """
        return Following(self, after, wait)

    async def cancel(self) -> None:
        """Stop the run that is writing, in whichever process, and wait until it has ended.

        That run's outcome is `cancelled`. With no run, this does nothing.
        """
        session = self._session
        if (claim := await session.change(Stop(self._id))) is None:
            return
        limit = session.timeout + LEASE
        deadline = time.monotonic() + limit
        if holding := session.holdings.get(claim):
            holding.stop()
            with trio.move_on_after(limit) as waiting:
                await holding.released.wait()
            deadline = 0 if waiting.cancelled_caught else deadline
        while (seen := await session.look(self._id)) and seen.running and seen.head.claim == claim:
            if time.monotonic() > deadline:
                raise StoreError(
                    f"The run that writes the journal {self.id!r} was asked to stop, and has not "
                    f"ended in {limit:g} seconds."
                )
            await sleep_in_real_time(POLL / 4)

    async def delete(self) -> None:
        """Remove the whole conversation. Its id can then begin a new one.

        SQLite overwrites its messages before this returns. If another program keeps reading the
        file, that raises `StoreError`, and you can call it again. PostgreSQL keeps deleted rows on
        disk until it reuses their space.

        Raises:
            JournalBusy: A run is writing. `cancel` it first.
        """
        if not await self._session.change(Delete(self._id)):
            raise JournalBusy(f"A run is writing the journal {self.id!r}. Cancel it first.")
        await self._session.purge()

    async def _rows(self) -> tuple[list[Row], bool]:
        session = self._session
        while seen := await session.look(self._id):
            rows = await session.entries(seen.head)
            after = await session.look(self._id)
            # A deletion between two pages would leave a part that looks like the whole. So would a
            # writer that went on, and then left, between reading its row and asking if it lives.
            if after is None or after.head.created != seen.head.created:
                continue
            if not seen.crashed or after.head.size == seen.head.size:
                return rows, seen.running
        return [], False

    async def _transcript(self) -> tuple[Transcript, bool]:
        rows, running = await self._rows()
        return await read_transcript([row.body for row in rows]), running


class Following(Stream[Any, Never, FollowState]):  # type: ignore[misc]  # final only for users
    """It knows its journal, so that a response can rejoin from the cursor that its client sends."""

    def __init__(self, journal: StoredJournal, after: str | None, wait: bool) -> None:
        place, feeds = parse_cursor(after), journal.store._feeds
        super().__init__(
            Requirements([], "follow"),
            lambda env: feeds.follow(journal._id, place, after or START, wait),
        )
        self.journal = journal
        self.after = after
        self.wait = wait


def status_of(seen: Sighting) -> JournalStatus:
    head = seen.head
    return JournalStatus(
        id=unescaped(head.id),
        updated=_datetime(head.updated) if head.size else None,
        running=seen.running,
        cursor=cursor_at(head, head.size),
        run_cursor=cursor_at(head, head.began) if seen.running else None,
    )


def _datetime(microseconds: int) -> datetime:
    return datetime.fromtimestamp(microseconds / 1e6, UTC)
