"""Reads a scenario's runs, and cancels or crashes them when the plan says so."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import attrs
import trio
from trio.lowlevel import Task

from uaifx.agents import JournalWriter, MemoryJournal, Transcript
from uaifx.effect import Env, Stream
from uaifx.effect._effect import Attempts
from uaifx.llm import Failure

from .._engine._calls import CALLS, RunCalls
from .._engine._history import results_in
from .._engine._reading import Reading
from .._engine._referee import Referee
from .._engine._scheduler import PLACE, Scheduler
from .._engine._stage import Stage
from .._engine._trio_hooks import drop_shields
from ._plan import Choices
from ._timeline import Timeline

_MAX_CRASHES = 2
# Steps inside calls are where an upset hurts, and they are few among all.
_CANCELS_OUTSIDE_CALLS = 0.05
_CRASHES_OUTSIDE_CALLS = 0.3


@attrs.define(eq=False)
class _Process:
    """One run, from its opening until it ends or crashes."""

    place: str
    reading: Reading
    may_crash: bool
    journals: dict[MemoryJournal, str] = attrs.Factory(dict)
    """Those that it has claimed, with the place of the agent that writes to each."""
    crashed: bool = False
    cancelled: bool = False

    @property
    def own_journals(self) -> list[MemoryJournal]:
        return [journal for journal, place in self.journals.items() if place == self.place]


class Runs:
    def __init__(
        self,
        choices: Choices,
        timeline: Timeline,
        referee: Referee,
        scheduler: Scheduler,
        stage: Stage,
    ) -> None:
        self._choices = choices
        self._timeline = timeline
        self._referee = referee
        self._scheduler = scheduler
        self._stage = stage
        self.live: dict[RunCalls | None, _Process] = {}

    async def read(
        self,
        stream: Stream[Any, Any, Any],
        env: Env[Any],
        within: float,
        raises: tuple[type[Exception], ...],
    ) -> Any:
        place = self._choices.numbered("")
        self._timeline.add(place, "opens")
        token = PLACE.set(place)
        try:
            reading = await self._read_through_crashes(place, stream, env, within)
        except BaseException:
            self._timeline.add(place, "closes", "is left by the scenario")
            raise
        finally:
            PLACE.reset(token)
        self._timeline.add(place, "closes", _ending(reading))
        if reading.events is None:
            raise reading.error or RuntimeError("The run did not open within its time.")
        reading.judge(raises)
        await trio.lowlevel.checkpoint()  # a finding stops the scenario here
        return reading.events.state

    def after_step(self, task: Task) -> None:
        if not self._choices.may_upset:
            return
        process = self.live.get(task.context.get(CALLS))
        if process is not None and not (process.crashed or process.cancelled):
            self._maybe_upset(process, task.context.get(PLACE, ""))
        for process in self.live.values():
            if process.crashed:
                for one in self._scheduler.tasks:
                    drop_shields(one, process.reading.scope)

    def before_io(self) -> None:
        """A dead process reaches no service, even from a shield that it has only just entered."""
        process = self.live.get(CALLS.get())
        if process is not None and process.crashed:
            drop_shields(trio.lowlevel.current_task(), process.reading.scope)

    async def _read_through_crashes(
        self, place: str, stream: Stream[Any, Any, Any], env: Env[Any], within: float
    ) -> Reading:
        """As under `Effect.retry`, the stream's next opening goes on from its journal."""
        attempts, deadline = Attempts(), trio.current_time() + within
        while True:
            reading = self._stage.reading(max(0, deadline - trio.current_time()))
            process = _Process(place, reading, may_crash=attempts.number < _MAX_CRASHES)
            self.live[reading.calls] = process
            try:
                await reading.read(stream, env.with_policy(attempts))
            finally:
                del self.live[reading.calls]
            if not process.crashed:
                return reading
            attempts.number += 1
            for journal in process.own_journals:
                self._judge_crash(reading, Transcript(journal.entries))
            self._timeline.add(place, "goes on from its journal")

    def _maybe_upset(self, process: _Process, place: str) -> None:
        choices, in_call = self._choices, "/" in place
        if choices.is_worn_out(f"{place} step") and in_call:
            return
        name = choices.numbered(f"{place} step")
        crashes = 1 if in_call else _CRASHES_OUTSIDE_CALLS
        cancels = 1 if in_call else _CANCELS_OUTSIDE_CALLS
        may_crash = process.may_crash and process.journals and process.own_journals
        if may_crash and choices.happens(f"{name} crash", lambda style: style.crash * crashes):
            process.crashed = True
            self._timeline.add(process.place, "crashes")
            for journal in process.journals:
                journal.crash()
            process.reading.cancel()
        elif process.reading.events is not None and choices.happens(
            f"{name} cancel", lambda style: style.cancellation * cancels
        ):
            process.cancelled = True
            self._timeline.add(process.place, "is cancelled")
            process.reading.cancel()

    def _judge_crash(self, reading: Reading, stored: Transcript) -> None:
        results = results_in(stored.history)
        for _, told in reading.announced:
            if told not in results:
                self._referee.report(7, f"{told} was announced, but the journal does not have it.")
        denied = {
            one.call_id for one in results if isinstance(one, Failure) and one.kind == "cancelled"
        }
        kept = {one.call_id for one in results} - denied
        for (_, id), facts in reading.calls.facts.items():
            if facts.began and id not in kept:
                self._referee.report(7, f"The journal denies that the call {id} began.")


class CrashingJournal:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._stored = MemoryJournal()
        self.entries = self._stored.entries

    @asynccontextmanager
    async def claim(self, on_stop: Callable[[], None], /) -> AsyncIterator[JournalWriter]:
        async with self._stored.claim(on_stop) as writer:
            if (process := self._runs.live.get(CALLS.get())) is not None:
                process.journals[self._stored] = PLACE.get()
            try:
                yield writer
            finally:
                if process is not None and not process.crashed:
                    del process.journals[self._stored]


def _ending(reading: Reading) -> str:
    if reading.error is not None:
        return f"fails with {type(reading.error).__name__}"
    outcome = reading.events and getattr(reading.events.state, "outcome", None)
    return f"ends as {outcome}" if outcome else "ends"
