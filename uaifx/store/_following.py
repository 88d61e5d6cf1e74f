"""Readers of a journal.

All the followers of one journal in one store share a `_Feed`, which reads and decodes each row
once. A follower is only a place in it. The feed reads on when a follower asks for more than it has,
so nothing is done or kept for one that is slow.

Entries and deltas have their positions in one order, and a follower sees only what is stored. So a
cursor, which is a position and a count of that row's events, means the same in every process.
"""

import math
import re
import zlib
from bisect import bisect_left
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from operator import itemgetter
from typing import Any, NamedTuple, NoReturn, final

import attrs
import trio

from uaifx.agents import Transcript
from uaifx.agents._entries import load_event
from uaifx.effect import Events

from ._changes import Close
from ._database import StoreError, unescaped
from ._reads import Head, Sighting
from ._session import POLL, Session
from ._worker import Ticket, closed_error, sleep_in_real_time

START = "0"

_CURSOR = re.compile(r"([0-9a-f]{8})-([0-9]{1,18})-([0-9]{1,9})")


class InvalidCursor(ValueError):
    """The cursor is malformed, or is of another journal or of one that was deleted since."""


@final
@attrs.define
class FollowState:
    """Where a follower is."""

    cursor: str
    """Pass it to `follow(after=)` to go on after the last event that was read."""


def cursor_at(head: Head, position: int, count: int = 0) -> str:
    return f"{_tag(head)}-{position}-{count}" if position or count else START


def _tag(head: Head) -> str:
    return f"{zlib.crc32(f'{head.id} {head.created}'.encode()):08x}"


class Place(NamedTuple):
    tag: str | None
    position: int
    events_read: int


def parse_cursor(cursor: str | None) -> Place:
    if cursor is None or cursor == START:
        return Place(None, 0, 0)
    if not (isinstance(cursor, str) and (match := _CURSOR.fullmatch(cursor))):
        raise InvalidCursor(f"This is not a journal's cursor: {cursor!r:.60}.")
    return Place(match[1], int(match[2]), int(match[3]))


class _Decoded(NamedTuple):
    position: int
    events: Sequence[Any]
    is_entry: bool


class _Feed:
    def __init__(self, session: Session, seen: Sighting) -> None:
        self.session = session
        self.seen = seen
        """The journal as far as this feed is reading it."""
        self.latest: Sighting | None = seen
        self.tag = _tag(seen.head)
        self.rows: list[_Decoded] = []
        self.followers = 0
        self.deleted = False
        self.read_to = 0
        self._first_delta: int | None = None
        self._transcript = Transcript()
        self._advancing: Ticket[None] | None = None
        self._news = trio.Event()
        self._failure: StoreError | None = None
        self._closed = False

    def row_from(self, position: int) -> _Decoded | None:
        index = bisect_left(self.rows, position, key=itemgetter(0))
        return self.rows[index] if index < len(self.rows) else None

    @property
    def is_over(self) -> bool:
        head = self.seen.head
        is_idle = head.process is None and self.latest == self.seen
        return self.deleted or (is_idle and self.read_to >= head.size)

    @property
    def may_change_unseen(self) -> bool:
        """The session tells of what its own runs write."""
        if self._failure or self.latest is None:
            return bool(self._failure)
        head = self.latest.head
        return head.process is not None and head.claim not in self.session.holdings

    def tell(self, latest: Sighting | StoreError | None) -> None:
        if self._closed:
            return
        if isinstance(latest, StoreError):
            self._failure = latest
        elif latest != self.latest or self._failure:
            self.latest, self._failure = latest, None
        else:
            return
        self._news.set()

    def close(self) -> None:
        self.tell(closed_error())
        self._closed = True

    async def advance(self) -> None:
        """One follower does it for all. If that one is cancelled, another takes its turn."""
        if self._advancing is not None:
            return await self._advancing.result()
        ticket: Ticket[None] = Ticket()
        self._advancing = ticket
        try:
            await self._advance()
        except Exception as error:
            ticket.fail(error)
            raise
        finally:
            self._advancing = None
            ticket.succeed(None)

    async def _advance(self) -> None:
        if self.read_to < self.seen.head.size:
            await self._read_page()
        elif self.latest == self.seen and self.seen.crashed:
            await self._close_crashed_run()
        else:
            await self._take_news()

    async def _take_news(self) -> None:
        while self.latest == self.seen and not self._failure:
            self._news = trio.Event()
            await self._news.wait()
        if self._failure:
            raise StoreError(*self._failure.args)
        if self.latest is None or _tag(self.latest.head) != self.tag:
            self.deleted = True
        else:
            self.seen = self.latest
            self._drop_deltas(self.seen.head.settled)

    async def _read_page(self) -> None:
        rows, stop = await self.session.page(self.seen.head, self.read_to, deltas=True)
        for position, _, body, is_entry in rows:
            if is_entry:
                events = self._transcript.read(body)
            else:
                events = [load_event(line) for line in body.split(b"\n")]
                if self._first_delta is None:
                    self._first_delta = position
            if events:
                self.rows.append(_Decoded(position, events, is_entry))
            self.read_to = position + 1
        self.read_to = stop

    def _drop_deltas(self, before: int) -> None:
        if self._first_delta is not None and self._first_delta < before:
            start = bisect_left(self.rows, self._first_delta, key=itemgetter(0))
            kept = [row for row in self.rows[start:] if row.is_entry or row.position >= before]
            self.rows[start:] = kept
            self._first_delta = next((row.position for row in kept if not row.is_entry), None)

    async def _close_crashed_run(self) -> None:
        session, head = self.session, self.seen.head
        await sleep_in_real_time(session.database.doubt)
        await session.change(Close(head.id, head, self._transcript.closing()))
        self.tell(await session.look(head.id))


class _Follower(Events[Any, FollowState]):
    def __init__(self, feed: _Feed | None, place: Place, end: float, cursor: str) -> None:
        self._end = end
        self._feed = feed
        self._position = place.position
        self._events_read = place.events_read
        self._state = FollowState(cursor)
        self._closed = False

    @property
    def state(self) -> FollowState:
        return self._state

    async def __anext__(self) -> Any:
        await trio.lowlevel.checkpoint()
        if self._closed:
            raise trio.ClosedResourceError("Read a stream inside its `async with`.")
        while (feed := self._feed) is not None:
            if (row := feed.row_from(self._position)) is None:
                if feed.is_over or feed.read_to >= self._end:
                    break
                await feed.advance()
                continue
            if row.position >= self._end:
                break
            if row.position > self._position:
                self._position, self._events_read = row.position, 0
            if self._events_read < len(row.events):
                self._events_read += 1
                self._state.cursor = f"{feed.tag}-{row.position}-{self._events_read}"
                return row.events[self._events_read - 1]
            self._position, self._events_read = row.position + 1, 0
        self._feed = None
        raise StopAsyncIteration

    def close(self) -> None:
        self._feed, self._closed = None, True


class Feeds:
    """The journals that are being followed. One query in each poll asks about them all."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._feeds: dict[str, _Feed] = {}
        self._due: set[str] = set()
        self._closed = False
        self._nothing_due = trio.lowlevel.ParkingLot()
        self._no_feeds = trio.lowlevel.ParkingLot()

    @asynccontextmanager
    async def follow(
        self, id: str, place: Place, cursor: str, wait: bool
    ) -> AsyncIterator[_Follower]:
        seen = await self._session.look(id)
        if self._closed:  # nothing would bring it news
            raise closed_error()
        if place.tag and not (
            seen and place.tag == _tag(seen.head) and place.position <= seen.head.size
        ):
            raise InvalidCursor(f"The cursor {cursor} is not of the journal {unescaped(id)!r}.")
        feed = self._join(seen) if seen else None
        follower = _Follower(feed, place, seen.head.size if seen and not wait else math.inf, cursor)
        try:
            yield follower
        finally:
            follower.close()
            if feed is not None:
                self._leave(id, feed)

    def _join(self, seen: Sighting) -> _Feed:
        id = seen.head.id
        if feed := self._feeds.get(id):
            feed.tell(seen)
        if feed is None or feed.tag != _tag(seen.head):
            feed = self._feeds[id] = _Feed(self._session, seen)
            self._session.watchers[id] = self._look_again
            self._no_feeds.unpark()
            if seen.head.process == self._session.process:  # it may have written since
                self._look_again(id)
        feed.followers += 1
        return feed

    def _leave(self, id: str, feed: _Feed) -> None:
        feed.followers -= 1
        if not feed.followers and self._feeds.get(id) is feed:
            del self._feeds[id], self._session.watchers[id]

    def _look_again(self, id: str) -> None:
        self._due.add(id)
        self._nothing_due.unpark()

    async def poll(self) -> NoReturn:
        while True:
            if not self._feeds:
                await self._no_feeds.park()
            await sleep_in_real_time(POLL)
            for id in [id for id, feed in self._feeds.items() if feed.may_change_unseen]:
                self._look_again(id)

    async def refresh(self) -> NoReturn:
        try:
            while True:
                if not self._due:
                    await self._nothing_due.park()
                await self._refresh_due()
        finally:
            self._closed = True
            for feed in self._feeds.values():
                feed.close()

    async def _refresh_due(self) -> None:
        feeds = {id: self._feeds[id] for id in self._due if id in self._feeds}
        self._due.clear()
        news: Sequence[Sighting | StoreError | None]
        try:
            news = await self._session.look_at(list(feeds))
        except StoreError as error:
            news = [error] * len(feeds)
        for feed, latest in zip(feeds.values(), news, strict=True):
            feed.tell(latest)
