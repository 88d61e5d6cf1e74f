"""Reads a run's history into a `Log`, each event once, from segment to segment."""

import logging
from collections import deque
from typing import TYPE_CHECKING

import trio

from uaifx.llm import StorageError

from ._errors import Unreachable
from ._log import DurableEvent, Fact, Log
from ._records import Address, Again, Answered, Called, Start, Turned

if TYPE_CHECKING:
    from ._service import Service

logger = logging.getLogger("uaifx.temporal")

_RETRY_SECONDS = 1.0


class Reader:
    """For one task at a time. A cancelled read loses nothing."""

    def __init__(self, service: "Service", run: Address) -> None:
        self.log = Log()
        self.segments = [run]
        self.size = 0
        """The bytes of the conversation, as JSON."""
        self.lock = trio.Lock()
        self._service = service
        self._facts: deque[Fact] = deque()
        self._token = b""
        self._last_event = 0

    @property
    def segment(self) -> Address:
        return self.segments[-1]

    @property
    def ended(self) -> bool:
        return self.log.state.outcome is not None

    async def advance(self) -> list[DurableEvent]:
        """Take in one fact, or wait a while for more. It outwaits a server that is down."""
        try:
            return await self._advance()
        except Unreachable as error:
            logger.warning("%s", error)
            await trio.sleep(_RETRY_SECONDS)
            return []

    async def catch_up(self) -> None:
        """Take in all that has happened so far."""
        segment, count = None, 0
        while not self.ended:
            if segment != self.segment:
                segment, count = self.segment, await self._service.count_events(self.segment)
            if not self._facts and self._last_event >= count:
                return
            await self._advance()

    async def _advance(self) -> list[DurableEvent]:
        if not self._facts:
            page = await self._service.read(self.segment, self._token)
            self._facts.extend(page.facts)
            self._token, self._last_event = page.token, page.last_event or self._last_event
            return []
        fact, body = self._facts[0], None
        if isinstance(fact.what, Start | Turned | Called | Answered | Again) and fact.what.body:
            try:
                body = await self._service.load(fact.what.body)
            except StorageError:
                if not isinstance(fact.what, Answered):  # which is merely refused
                    raise
            self.size += fact.what.body.size
        events = self.log.apply(fact, body)
        self._facts.popleft()
        if isinstance(fact.what, Address):
            self.segments.append(fact.what)
            self._token, self._last_event = b"", 0
            self._facts.clear()
        return events
