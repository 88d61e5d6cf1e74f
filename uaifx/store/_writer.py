"""The one writer of a journal: it queues what a run appends, and commits it when asked."""

import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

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


class _Entry(NamedTuple):
    time: int
    body: bytes
    settles: bool


class _Text(NamedTuple):
    kind: type[TextDelta | ReasoningDelta]
    part: int
    pieces: list[str]


class _Shown:
    """Events in a row. Pieces of one text are joined, which is cheaper to keep and to follow."""

    __slots__ = ("_events",)

    def __init__(self) -> None:
        self._events: list[Any] = []

    def add(self, event: object) -> None:
        if not isinstance(event, (TextDelta, ReasoningDelta)):
            self._events.append(event)
            return
        last = self._events[-1] if self._events else None
        if type(last) is _Text and last.kind is type(event) and last.part == event.index:
            last.pieces.append(event.text)
        else:
            self._events.append(_Text(type(event), event.index, [event.text]))

    def dump(self) -> bytes:
        lines = []
        for one in self._events:
            event = one.kind("".join(one.pieces), one.part) if type(one) is _Text else one
            # Progress is any value of a tool's, and all runs commit through the task that is here.
            with suppress(Exception):
                lines.append(dump_event(event, value_json))
        return b"\n".join(lines)


class Writer:
    """Its queue becomes a `Write` only when a transaction begins, so that one has all of it."""

    def __init__(self, session: Session, head: Head, claim: int) -> None:
        self.entries: Sequence[bytes] = ()
        self.head = head
        self.began = head.size
        self._session = session
        self._claim = claim
        self._size = head.size
        self._queue: list[_Entry | _Shown] = []
        self._shown_events = 0
        self._shown_bytes = 0
        self._tickets: deque[Ticket[Committed]] = deque()
        self._is_submitted = False
        self._releases = False
        self._safe_until = 0.0
        self._failure: Exception | None = None

    def append(self, entry: bytes, *, settles: bool = False) -> None:
        if not self._queue:
            self._send_soon()
        elif settles:
            self._queue = [item for item in self._queue if isinstance(item, _Entry)]
        if settles:
            self._shown_events = 0
        self._queue.append(_Entry(now(), entry, settles))

    def show(self, event: object) -> None:
        if self._shown_events >= _MAX_SHOWN_EVENTS:
            return
        self._shown_events += 1
        if not self._queue:
            self._send_soon()
        if not (self._queue and isinstance(shown := self._queue[-1], _Shown)):
            self._queue.append(shown := _Shown())
        shown.add(event)

    async def commit(self) -> None:
        if self._queue:
            self._send()
        await self._confirm()
        # If we slept past our lease since the database said yes, the answer may now be no.
        for _ in range(3):
            if time.time() <= self._safe_until:
                return
            self._send()
            await self._confirm()
        self._failure = StoreError("The store is so slow that this run cannot keep its journal.")
        raise_anew(self._failure)

    async def close_crashed_run(self) -> None:
        """Before the new run begins, so that its cursor comes after the end of the old one."""
        closing = (await read_transcript(self.entries)).closing()
        for entry in closing:
            self.append(entry)
        self.entries = [*self.entries, *closing]
        self.began += sum(map(len, closing))
        await self.commit()

    async def release(self) -> None:
        self._releases = True
        self._send()
        await self._confirm()
        self._failure = StoreError("This run has left its journal.")

    def _send_soon(self) -> None:
        is_followed = self.head.id in self._session.watchers
        self._session.call_within(0 if is_followed else _DELAY, self._send)

    @trio.lowlevel.enable_ki_protection
    def _send(self) -> None:
        self._collect()
        if not (self._is_submitted or self._failure):
            self._is_submitted = True
            self._tickets.append(self._session.submit(self._take_queue))

    def _take_queue(self) -> Write:
        self._is_submitted = False
        self._session.forget_call(self._send)
        start, rows, settled = self._size, [], None
        for item in self._queue:
            if isinstance(item, _Entry):
                if item.settles and self._shown_bytes:
                    settled, self._shown_bytes = self._size, 0
                row = Row(self._size, item.time, item.body, True)
            elif self._shown_bytes < _MAX_SHOWN_BYTES and (body := item.dump()):
                row = Row(self._size, now(), body, False)
                self._shown_bytes += len(body)
            else:
                continue
            rows.append(row)
            self._size += len(row.body)
        self._queue = []
        if self._shown_events < _MAX_SHOWN_EVENTS:  # or a later one would leave a gap
            self._shown_events = 0
        if self._releases and self._shown_bytes:
            settled = self._size
        return Write(
            self.head.id, self._claim, self.began, start, self._size, rows, settled, self._releases
        )

    async def _confirm(self) -> None:
        # They end in order, so the last stands for all.
        if self._tickets:
            await self._tickets[-1].done.wait()
        else:
            await trio.lowlevel.checkpoint_if_cancelled()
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
