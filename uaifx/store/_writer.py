"""The one writer of a journal: it queues what a run appends, and commits it when asked."""

import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from itertools import groupby
from typing import Any

import attrs
import trio

from uaifx.agents import JournalBusy, Transcript
from uaifx.agents._entries import dump_event
from uaifx.encoding import value_json
from uaifx.llm import ReasoningDelta, TextDelta

from ._changes import Abandon, Claim, Write
from ._database import StoreError, now, unescaped
from ._reads import Head, Row, Sighting
from ._session import Committed, Session, new_number
from ._worker import Ticket, raise_anew

_DELAY = 0.4
"""How long deltas gather before they are stored. With the poll, it stays under a second."""

# Past these, followers get no more deltas until the turn or the results are stored whole.
_MAX_SHOWN_EVENTS = 100_000
_MAX_SHOWN_BYTES = 16 * 2**20

claims_made: "ContextVar[list[Writer] | None]" = ContextVar("claims_made", default=None)
"""How `store.start` learns which journal a stream writes, through any operators around it."""


@attrs.frozen
class _Entry:
    time: int
    body: bytes
    settles: bool


class Writer:
    def __init__(self, session: Session, head: Head, claim: int) -> None:
        self.entries: Sequence[bytes] = ()
        self.head = head
        self.began = head.size
        self._session = session
        self._claim = claim
        self._size = head.size
        self._queue: list[_Entry | list[Any]] = []
        self._shown_events = 0
        self._shown_bytes = 0
        self._tickets: deque[Ticket[Committed]] = deque()
        self._safe_until = 0.0
        self._failure: Exception | None = None
        self._is_waiting = False
        self._released = False

    def append(self, entry: bytes, *, settles: bool = False) -> None:
        if settles and self._shown_events:
            self._queue = [item for item in self._queue if isinstance(item, _Entry)]
            self._shown_events = 0
        self._queue.append(_Entry(now(), entry, settles))
        self._send_soon()

    def show(self, event: object) -> None:
        if self._shown_events >= _MAX_SHOWN_EVENTS or self._failure:
            return
        self._shown_events += 1
        if self._queue and isinstance(shown := self._queue[-1], list):
            shown.append(event)
        else:
            self._queue.append([event])
            self._send_soon()

    async def commit(self) -> None:
        if self._queue or not self._tickets:
            self._send()
        await self._confirm()
        # If we slept past our lease since the database said yes, the answer may now be no.
        while time.time() > self._safe_until:
            self._send()
            await self._confirm()

    async def close_crashed_run(self) -> None:
        """Before the new run begins, so that its cursor comes after the end of the old one."""
        closing = (await read_transcript(self.entries)).closing()
        for entry in closing:
            self.append(entry)
        self.entries = [*self.entries, *closing]
        self.began += sum(map(len, closing))
        await self.commit()

    async def release(self) -> None:
        self._send(release=True)
        self._released = True
        await self._confirm()

    def _send_soon(self) -> None:
        if not self._is_waiting:
            self._is_waiting = True
            is_followed = self.head.id in self._session.watchers
            self._session.call_within(0 if is_followed else _DELAY, self._send_unasked)

    def _send_unasked(self) -> None:
        self._is_waiting = False
        self._collect()
        if self._tickets:
            self._send_soon()
        else:
            self._send()

    def _send(self, *, release: bool = False) -> None:
        queue, self._queue = self._queue, []
        self._is_waiting = False
        self._session.forget_call(self._send_unasked)
        if self._failure or self._released:
            return
        start, rows, settled = self._size, [], None
        for item in queue:
            if isinstance(item, _Entry):
                if item.settles and self._shown_bytes:
                    settled, self._shown_bytes = self._size, 0
                row = Row(self._size, item.time, item.body, True)
            elif self._shown_bytes < _MAX_SHOWN_BYTES and (body := _dump_shown(item)):
                row = Row(self._size, now(), body, False)
                self._shown_bytes += len(body)
            else:
                continue
            rows.append(row)
            self._size += len(row.body)
        self._shown_events = 0 if self._shown_events < _MAX_SHOWN_EVENTS else self._shown_events
        if release and self._shown_bytes:
            settled = self._size
        id, began = self.head.id, self.began
        write = Write(id, self._claim, began, start, self._size, rows, settled, release)
        self._tickets.append(self._session.submit(write))

    async def _confirm(self) -> None:
        # They end in order, so the last stands for all.
        if self._tickets:
            await self._tickets[-1].done.wait()
        else:
            await trio.lowlevel.checkpoint()
        self._collect()
        if self._failure:
            raise_anew(self._failure)

    def _collect(self) -> None:
        while self._tickets and self._tickets[0].done.is_set():
            ticket = self._tickets.popleft()
            if ticket.error is not None:
                self._failure = self._failure or ticket.error
            elif (committed := ticket.unwrap()).value:
                self._safe_until = committed.safe_until
            else:
                self._failure = self._failure or StoreError(
                    f"This run lost the journal {unescaped(self.head.id)!r}: its process was "
                    "silent for so long that another took it for dead."
                )


@asynccontextmanager
async def open_writer(
    session: Session, id: str, on_stop: Callable[[], None]
) -> AsyncIterator[Writer]:
    await trio.lowlevel.checkpoint_if_cancelled()
    claim = new_number()
    session.hold(claim, on_stop)
    may_hold = True
    try:
        found: Sighting = await session.change(Claim(id, claim))
        if found.running:
            may_hold = False
            raise JournalBusy(f"Another run is writing the journal {unescaped(id)!r}.")
        writer = Writer(session, found.head, claim)
        writer.entries = [row.body for row in await session.entries(found.head)]
        if found.crashed:
            await writer.close_crashed_run()
        if (made := claims_made.get()) is not None:
            made.append(writer)
        try:
            yield writer
        finally:
            with trio.CancelScope(shield=True):
                await writer.release()
                may_hold = False
    finally:
        if may_hold:
            session.owe(Abandon(id, claim))
        session.release(claim)


async def read_transcript(entries: Sequence[bytes]) -> Transcript:
    transcript = Transcript()
    for count, entry in enumerate(entries, 1):
        transcript.read(entry)
        if count % 100 == 0:
            await trio.lowlevel.checkpoint()
    return transcript


def _dump_shown(events: Sequence[Any]) -> bytes:
    """Pieces of one text are joined, which makes them cheaper to store and to follow."""
    joined: list[Any] = []
    for text_of, group in groupby(events, _text_of):
        if text_of is None:
            joined += group
        else:
            kind, index = text_of
            joined.append(kind("".join(event.text for event in group), index))
    return b"\n".join(dump_event(event, value_json) for event in joined)


def _text_of(event: object) -> tuple[type, int] | None:
    return (type(event), event.index) if isinstance(event, TextDelta | ReasoningDelta) else None
