"""Where a response's events come from: a run of its own, or a journal that it follows."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import attrs
import trio

from uaifx.agents import JournalBusy, StaleAnswer
from uaifx.effect import Env, Events, Stream, open_plain_nursery
from uaifx.encoding import Show, error_json, event_json, result_json
from uaifx.encoding._front_ends._ai_sdk import AiSdkView
from uaifx.encoding._front_ends._requests import Refusal
from uaifx.llm import JsonObject
from uaifx.store import InvalidCursor, StoredJournal, StoreError
from uaifx.store._following import START

from ._formats import FrontEndWriter, Writer
from ._loops import on_this_loop
from ._outbox import Outbox

S = TypeVar("S")

logger = logging.getLogger("uaifx.asgi")

_ON_END_SECONDS = 30


@attrs.define
class Recipient:
    """The client, as a source sees it."""

    outbox: Outbox
    writer: Writer
    show: Show
    trusted: bool
    error: Exception | None = None

    def record_of(self, event: object) -> JsonObject:
        return event_json(event, show=self.show, trusted=self.trusted)

    def send(self, event: object, cursor: str | None = None) -> None:
        if (record := self.record_of(event))["type"] != "withheld":
            self.outbox.put(self.writer.write(record, cursor))

    def fail(self, what: str, error: Exception) -> None:
        logger.error(what, exc_info=error)
        self.error = self.error or error

    def finish(self, last: JsonObject | None) -> None:
        self.outbox.put((self.writer.write(last) if last else b"") + self.writer.end())
        self.outbox.close()


class OwnRun(Generic[S]):
    """A run that lasts as long as its response."""

    def __init__(
        self, run: Stream[object, Any, S], env: Env[Any], on_end: Callable[[S], object] | None
    ) -> None:
        self._run, self._env, self._on_end = run, env, on_end
        self._events: Events[object, S] | None = None
        self._hand_over: Callable[[], Awaitable[None]] = self._call_on_end
        self.stopping = trio.CancelScope()

    @property
    def state(self) -> S | None:
        return None if self._events is None else self._events.state

    def adopt_loop(self) -> None:
        """`on_end` is the application's code, so it runs on the server's loop."""
        self._hand_over = on_this_loop(self._call_on_end)

    def rejoin(self, last_event_id: str | None) -> bool:
        """Whether a client that was last sent this id can be served."""
        return last_event_id is None

    async def prepare(self, to: Recipient) -> bool:
        return True

    async def produce(self, to: Recipient) -> None:
        to.outbox.put(to.writer.begin())
        try:
            with self.stopping:
                async with self._run.open(self._env) as self._events:
                    async for event in self._events:
                        to.send(event)
                        if not await to.outbox.wait_for_room(to.outbox.stall_timeout):
                            self.stopping.cancel()
                            await trio.lowlevel.checkpoint()
        except Exception as error:
            to.fail("The run failed", error)
        finally:
            try:
                with trio.fail_after(_ON_END_SECONDS, shield=True):
                    await self._hand_over()
            except Exception as error:
                to.fail("on_end failed", error)
        if to.error is not None:
            last = error_json(to.error, self.state, trusted=to.trusted)
        else:
            last = result_json(self.state, show=to.show, trusted=to.trusted)
            last.setdefault("outcome", "cancelled" if self.stopping.cancelled_caught else "ended")
        to.finish(last)

    async def _call_on_end(self) -> None:
        if self._on_end is not None and self._events is not None:
            saving = self._on_end(self._events.state)
            if inspect.isawaitable(saving):
                await saving


@attrs.define
class Follower:
    """A reader of a journal, which may first start a run that writes it."""

    journal: StoredJournal
    after: str | None = None
    start: Callable[[], Awaitable[str]] | None = None
    is_retry: bool = False
    """The request only repeats an earlier one, so it follows if it can start nothing."""
    waits: bool = True
    stopping: trio.CancelScope = attrs.Factory(trio.CancelScope)
    state: None = None
    _rejoins: bool = False

    def adopt_loop(self) -> None:
        pass

    def rejoin(self, last_event_id: str | None) -> bool:
        if last_event_id is not None:
            self.start, self.after, self._rejoins = None, last_event_id, True
        return True

    async def prepare(self, to: Recipient) -> bool:
        """Start the run or check the cursor, while a status can refuse. Is there any to send?"""
        with refusing():
            if self.start is not None:
                before = await self.journal.status() if self.is_retry else None
                await self._start()
                if before and not before.running and isinstance(to.writer, FrontEndWriter):
                    to.writer.view.is_replay = (await self.journal.status()).cursor == before.cursor
                return True
            status = await self.journal.status()
            if isinstance(to.writer, FrontEndWriter):
                return status.updated is not None or not isinstance(to.writer.view, AiSdkView)
            async with self.journal.follow(after=self.after).open(Env.empty()) as events:
                if status.running or not self._rejoins:
                    return True
                return await anext(events, None) is not None

    async def produce(self, to: Recipient) -> None:
        last, has_begun = None, False
        try:
            await self._start()
            async with open_plain_nursery() as nursery:
                nursery.start_soon(self._cancel_when_stopped)
                to.outbox.put(await self._begin(to))
                has_begun = True
                await self._follow(to)
                nursery.cancel_scope.cancel()
        except Exception as error:
            to.fail("Following the journal failed", error)
            to.outbox.put(b"" if has_begun else to.writer.begin(self.after))
            last = error_json(error, trusted=to.trusted)
        to.finish(last)

    async def _start(self) -> None:
        start, self.start = self.start, None
        try:
            self.after = self.after if start is None else await start()
        except JournalBusy:
            if not self.is_retry:
                raise
        except ValueError as error:
            if "nothing to go on with" not in str(error):
                raise
            if not self.is_retry:
                raise Refusal(409, "There is nothing to go on with. Send a message.") from error

    async def _begin(self, to: Recipient) -> bytes:
        if not isinstance(to.writer, FrontEndWriter):
            return to.writer.begin(self.after or START)
        stored, self.after = await stored_events(self.journal)
        return to.writer.catch_up([*map(to.record_of, stored)])

    async def _follow(self, to: Recipient) -> None:
        # A front end's response is about one run, though another may begin right after it.
        view = to.writer.view if isinstance(to.writer, FrontEndWriter) else None
        if view and view.ending:
            return
        following = self.journal.follow(after=self.after, wait=self.waits)
        async with following.open(Env.empty()) as events:
            async for event in events:
                to.send(event, events.state.cursor)
                await to.outbox.wait_for_room()  # which holds up no run
                if view and view.ending:
                    return

    async def _cancel_when_stopped(self) -> None:
        with self.stopping:
            await trio.sleep_forever()
        await self.journal.cancel()


async def stored_events(journal: StoredJournal) -> tuple[list[object], str]:
    """What the journal holds now, and the cursor after it."""
    async with journal.follow(wait=False).open(Env.empty()) as events:
        return [event async for event in events], events.state.cursor


_REFUSALS: Mapping[type[Exception], tuple[int, str]] = {
    InvalidCursor: (400, "That place is not in this conversation. Read it from its start."),
    JournalBusy: (409, "An answer is still under way. Wait for it, or stop it."),
    StaleAnswer: (409, "That question is no longer open."),
}


@contextmanager
def refusing() -> Iterator[None]:
    """Turn the errors of a journal into refusals, whose words name neither it nor the database."""
    try:
        yield
    except Exception as error:
        for kind, (status, message) in _REFUSALS.items():
            if isinstance(error, kind):
                raise Refusal(status, message) from error
        if not isinstance(error, StoreError):
            raise
        logger.error("The store failed", exc_info=error)
        raise Refusal(503, "The conversation cannot be reached. Try again soon.") from error
