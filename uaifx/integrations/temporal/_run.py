"""A caller's handle on a run."""

import copy
import os
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

import attrs

from uaifx.agents import AgentState
from uaifx.effect import Emit, Events, open_producer
from uaifx.tools import Answer, Question

from ._log import DurableEvent
from ._reader import Reader
from ._records import Address, Answered

if TYPE_CHECKING:
    from ._service import Service


class DurableRun:
    """Made by `Temporal.start` and `Temporal.attach`. No method needs a worker to be up.

    Cancelling a method, or leaving a block, ends only the waiting. The run goes on until `cancel`.
    """

    def __init__(self, _service: "Service", _address: Address, /) -> None:
        self.id = _address.id
        self._service = _service
        self._address = _address
        self._reader = Reader(_service, _address)

    def __repr__(self) -> str:
        return f"DurableRun({self.id!r})"

    def follow(
        self, *, skip: int = 0
    ) -> AbstractAsyncContextManager[Events[DurableEvent, AgentState]]:
        """A block that gives the run's events from its start, and raises its error if it failed.

        Every reader gets the same events in the same order, so one that has seen `skip` of them
        can go on from there. A cancelled read loses nothing.
        """
        reader = Reader(self._service, self._address)

        async def produce(emit: Emit[DurableEvent]) -> None:
            seen = 0
            while not reader.ended:
                for event in await reader.advance():
                    if (seen := seen + 1) > skip:
                        await emit(event)
            if reader.log.state.error is not None:
                raise reader.log.state.error

        return open_producer(produce, reader.log.state)

    async def result(self) -> AgentState:
        """Wait for the end. Raises the run's error if it failed."""
        async with self.follow() as events:
            async for _ in events:
                pass
        return events.state

    async def state(self) -> AgentState:
        """A snapshot of the run, however it ended. While it goes on, the outcome is None."""
        async with self._reader.lock:
            await self._reader.catch_up()
            state = self._reader.log.state
            snapshot = attrs.evolve(state, messages=list(state.history))
            snapshot._tally = copy.deepcopy(state._tally)
            return snapshot

    async def questions(self) -> tuple[Question, ...]:
        """What the run waits for now."""
        async with self._reader.lock:
            await self._reader.catch_up()
            return tuple(self._reader.log.questions)

    async def answer(self, answer: Answer) -> None:
        """Store an answer. If this is cancelled, the answer may have been stored.

        Raises `ValueError` unless its question is open and it is the first answer to arrive, and
        `ToolValidationError` if it has the wrong shape.
        """
        reader, log, receipt = self._reader, self._reader.log, os.urandom(16).hex()
        async with reader.lock:
            await reader.catch_up()
            if question := next((q for q in log.questions if q.id == answer.question_id), None):
                value = attrs.asdict(question.checked(answer), recurse=False)
                body = await self._service.store(self.id, value)
                answered, sent_to = Answered(log.questions[question], receipt, body), None
                while receipt not in log.receipts and not reader.ended:
                    if sent_to != reader.segment:
                        await self._service.signal(sent_to := reader.segment, answered)
                    await reader.advance()
        if not log.receipts.get(receipt):
            raise ValueError(
                f"No open question has the id {answer.question_id!r}. It was answered already, "
                "belongs to another run, or the run is over."
            )

    async def cancel(self) -> None:
        """Ask the run to stop its model and tools and to end. `result` waits until it has."""
        # Only workers pass a cancellation on, and an answer could get there before it. Parents
        # go first, since one whose child is cancelled before it counts as failed.
        for segment in self._reader.segments:  # which grows as they are read
            await self._service.cancel(segment)
            async with self._reader.lock:
                await self._reader.catch_up()
