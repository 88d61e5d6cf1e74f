"""What a scenario is given: a model, unreliable I/O, people and journals, all led by one plan."""

import functools
import inspect
import math
import sys
import traceback
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from random import Random
from typing import Any, TypeAlias, TypeVar, cast, final

import attrs
import trio
from trio.lowlevel import Task

from uaifx.agents import Journal, JournalWriter, MemoryJournal, Transcript
from uaifx.effect import Env, Stream
from uaifx.effect._effect import Attempts
from uaifx.effect._nursery import leaves
from uaifx.llm import Json, LanguageModel, Model
from uaifx.tools import Answer, Approver, Asked, Question

from .._engine._askings import Askings
from .._engine._reading import Reading
from .._engine._referee import InjectedFailure, Moment, Referee
from .._engine._scheduler import PLACE, Scheduler, is_users
from .._engine._stage import Stage
from .._engine._trio_hooks import drop_shields
from .._scripted import Script, ScriptLine
from ._arguments import Arguments
from ._calls import TIMEOUT, SimulatedCalls
from ._model import MODEL, SimulatedModel
from ._plan import ORDER, Choices, Style
from ._timeline import Line, Timeline

S = TypeVar("S")
T = TypeVar("T")

Scenario: TypeAlias = Callable[["Simulation"], Awaitable[object]]

_MAX_CRASHES = 2


class _ConnectionLost(InjectedFailure, ConnectionError):
    pass


_ConnectionLost.__name__ = _ConnectionLost.__qualname__ = "ConnectionError"


@attrs.define(eq=False)
class _Run:
    reading: Reading
    journals: list[MemoryJournal] = attrs.Factory(list)
    may_crash: bool = True
    crashed: bool = False
    upset: bool = False


class _Referee(Referee):
    tools_may_leave_tasks = True

    def __init__(self, choices: Choices, timeline: Timeline) -> None:
        self._choices = choices
        self._timeline = timeline
        self._events: Counter[str] = Counter()

    def due(self, moment: Moment) -> str | None:
        if moment != "event":
            return None
        self._events[place := PLACE.get()] += 1
        name = f"{place} event{self._events[place]} cancel"
        if not self._choices.choose(
            name, lambda dice, style: dice.random() < style.cancellation / 20
        ):
            return None
        self._timeline.add(place, "is left by its reader")
        return "stop"

    def report(self, promise: int | None, problem: str, cause: BaseException | None = None) -> None:
        super().report(promise, problem, cause)
        self._timeline.closed = True


@final
class Simulation:
    """What `simulate` gives to a scenario. Make your stand-ins afresh inside the scenario."""

    model: Model
    """For `Request(sim.model, ...)`. It calls any offered tool, for sub-agents too."""
    env: Env[LanguageModel]
    """Bind your services to this. Its model answers whichever `Model` a request names."""
    nursery: trio.Nursery
    """For background tasks. They end with the scenario."""
    person: Approver
    """A policy, for `env.with_policy(sim.person)`: someone who is asked while the run goes on.
    They approve, deny or leave the question open, at once or late."""

    def __init__(self, _choices: Choices, /) -> None:
        self._choices = _choices
        self._timeline = Timeline()
        self._referee = _Referee(_choices, self._timeline)
        self._scheduler = Scheduler(
            _choices.choose(ORDER, lambda dice, _: dice.randrange(10**4)) or None
        )
        askings = Askings(self._referee)
        self._calls = SimulatedCalls(self._referee, self._timeline)
        self._stage = Stage(self._referee, self._scheduler, askings, self._calls)
        self._model = SimulatedModel(_choices, askings, self._timeline)
        self._invariants: list[tuple[Callable[[], object], Line]] = []
        self._runs: dict[str, _Run] = {}
        self._run_count = 0
        self._counts: Counter[str] = Counter()
        self.model = MODEL
        self.env = self._stage.rehearsal.added_to(self._model.env)
        self.person = Approver(_Person(self))

    @property
    def disturbed(self) -> bool:
        """Whether anything has been made to fail, or a run cancelled or crashed, so far."""
        return any(name.endswith((" fails", " cancel", " crash")) for name in self._choices.plan)

    def always(self, invariant: Callable[[], object]) -> None:
        """Check `invariant` after every step of every task. It may return False, or assert."""
        if inspect.iscoroutinefunction(invariant) or not callable(invariant):
            raise TypeError(
                "always takes a plain function, as in always(lambda: bank.total == 200)."
            )
        self._invariants.append((invariant, Line.of(sys._getframe(1))))

    def allow(self, tool: str, /, **arguments: Sequence[Json]) -> None:
        """Narrow the model: `sim.allow("pay", amount=[30, 60])`.

        An agent that is offered an allowed tool calls only those. Each keyword lists the values
        for one argument, and the others are still generated.
        """
        if any(
            not isinstance(values, list | tuple | range) or not values
            for values in arguments.values()
        ):
            raise TypeError(
                'Give a list of values for each argument, as in allow("pay", to=["ann"]).'
            )
        self._model.allowed[tool] = arguments

    def script(self, *replies: ScriptLine) -> None:
        """Fix what the model says, as for a `ScriptedModel`. After the last reply it says "Done.".

        The models of sub-agents are still explored.
        """
        self._model.script = Script(replies)

    async def io(self, *, fails: bool = True) -> None:
        """Await this in a stand-in wherever the real service would use the network.

        It takes no time, milliseconds, seconds, or longer than the tool's timeout. Unless `fails`
        is false, it may then raise `ConnectionError`.
        """
        frame = sys._getframe(1)
        while not is_users(frame) and frame.f_back is not None:
            frame = frame.f_back
        await self._io(Line.of(frame), fails)

    def unreliable(self, stand_in: T) -> T:
        """`stand_in`, with `io()` before and after each of its async methods.

        So a method may fail without taking effect, or take effect and then fail.
        """
        return cast(T, _Unreliable(stand_in, self._io))

    def journal(self) -> Journal:
        """A new journal, for `agent(..., journal=)`. Its run may crash, and then goes on from it.

        In a crash nothing that awaits gets to finish, whether or not it is shielded.
        """
        return _CrashingJournal(self._runs)

    async def answer(self, questions: Iterable[Question]) -> list[Answer]:
        """Wait as a person would, and approve, deny or answer a suspended run's questions."""
        return [await self._answer(question) for question in questions]

    async def run(
        self,
        stream: Stream[Any, Any, S],
        env: Env[Any] | None = None,
        *,
        within: float = math.inf,
        raises: tuple[type[Exception], ...] = (),
    ) -> S:
        """Read `stream` under `env` or `sim.env`, check the promises, and give its state.

        It returns however the run ended, also if the simulation cancelled it or made its model
        fail. Several may run at once.

        Args:
            within: Cancel a run that takes more than so many mock seconds.
            raises: The errors that may end it, besides a `ModelError`. One that keeps it from
                opening, such as `JournalBusy`, is raised.
        """
        self._run_count += 1
        token, attempts = PLACE.set(place := str(self._run_count)), Attempts()
        try:
            while True:
                reading = self._stage.reading(within)
                run = self._runs[place] = _Run(reading, may_crash=attempts.number < _MAX_CRASHES)
                # As under `Effect.retry`, the stream's next opening goes on from its journal.
                await reading.read(stream, (env or self.env).with_policy(attempts))
                if not run.crashed:
                    break
                attempts.number += 1
                for journal in run.journals:
                    self._calls.judge_crash(place, reading, Transcript(journal.entries))
                self._timeline.add(place, "goes on from its journal")
        finally:
            PLACE.reset(token)
            del self._runs[place]
        if reading.events is None:
            raise reading.error or RuntimeError("The run did not open within its time.")
        reading.judge(raises)
        await trio.lowlevel.checkpoint()
        return cast(S, reading.events.state)

    def _perform(self, scenario: Scenario) -> None:
        self._scheduler.after_step = self._after_step
        self._scheduler.on_hang = self._on_hang

        async def main(nursery: trio.Nursery) -> None:
            self.nursery = nursery
            try:
                await scenario(self)
            except BaseException as error:
                self._blame(error)
                raise
            self._check_invariants()

        self._stage.perform(main)
        if (error := self._scheduler.error) is not None:
            self._blame(error)
            if self._referee.finding is None:
                raise error

    def _blame(self, error: BaseException) -> None:
        for leaf in leaves(error):
            is_ours = isinstance(leaf, TypeError) and "mock clock" in str(leaf)
            if (isinstance(leaf, Exception) and not is_ours) or type(leaf).__name__ == "Failed":
                frames = [
                    Line.of(*at) for at in traceback.walk_tb(leaf.__traceback__) if is_users(at[0])
                ]
                said = "".join(traceback.format_exception_only(leaf)).strip()
                where = f"\n    {frames[-1].where}: {frames[-1].source}" if frames else ""
                self._referee.report(None, f"The scenario failed with {said}{where}", leaf)

    def _on_hang(self, why: str) -> None:
        self._timeline.lines()  # names the calls in their order
        waits = "".join(f"\n{line}" for line in self._timeline.waits(self._scheduler.tasks))
        title = "A deadlock." if why.startswith("Every") else "The run hangs."
        self._referee.report(None, f"{title} {why}{waits}")

    def _after_step(self, task: Task) -> None:
        self._check_invariants()
        for failed in self._calls.failed_assertions[:1]:
            self._blame(failed)
        if self._referee.finding is not None:
            return self._scheduler.stop()
        place = task.context.get(PLACE, "")
        if (run := self._runs.get(place.partition("/")[0])) is not None and not run.upset:
            self._maybe_upset(run, place)
        for run in self._runs.values():
            for one in self._scheduler.tasks if run.crashed else ():
                drop_shields(one, run.reading.scope)
        return None

    def _check_invariants(self) -> None:
        for invariant, line in self._invariants:
            try:
                if (holds := invariant()) is not None and not holds:
                    self._referee.report(
                        None, f"An invariant is broken.\n    {line.where}: {line.source}"
                    )
            except BaseException as error:  # pytest.fail raises no Exception
                self._blame(error)

    def _maybe_upset(self, run: _Run, place: str) -> None:
        """Steps inside calls are where it hurts, and they are few among all."""
        name, share = f"{place} step{self._count(f'{place} step')}", 1 if "/" in place else 0.05
        choose, timeline, top = self._choices.choose, self._timeline, place.partition("/")[0]

        def crashes(dice: Random, style: Style) -> bool:
            return dice.random() < style.crash * max(share, 0.3)

        if run.journals and run.may_crash and choose(f"{name} crash", crashes):
            run.upset = run.crashed = True
            timeline.add(top, "crashes")
            for journal in run.journals:
                journal.crash()
            run.reading.cancel()
        elif run.reading.events is not None and choose(
            f"{name} cancel", lambda dice, style: dice.random() < style.cancellation * share
        ):
            run.upset = True
            timeline.add(top, "is cancelled")
            run.reading.cancel()

    def _count(self, name: str) -> int:
        self._counts[name] += 1
        return self._counts[name]

    async def _io(self, site: Line | str, fails: bool) -> None:
        place, timeline = PLACE.get(), self._timeline
        run = self._runs.get(place.partition("/")[0])
        if run is not None and run.crashed:
            drop_shields(trio.lowlevel.current_task(), run.reading.scope)
        name = f"{place} io{self._count(f'{place} io')}"
        seconds = self._choices.choose(f"{name} wait", _delay) or 0
        timeline.add(place, "io", (seconds, site))
        await trio.sleep(seconds)
        if fails and self._choices.choose(f"{name} fails", lambda d, s: d.random() < s.io_failure):
            timeline.add(place, "io fails", site)
            raise _ConnectionLost("The simulation broke this connection.")
        timeline.add(place, "goes on", site)

    async def _answer(self, question: Question) -> Answer:
        place, choose = PLACE.get(), self._choices.choose
        name = f"{place} person{self._count(f'{place} person')}"
        await trio.sleep(
            choose(f"{name} wait", lambda d, s: d.random() < s.slow and d.choice([1, 60, 86400]))
            or 0
        )
        if choose(f"{name} denies", lambda dice, _: dice.random() < 0.25):
            self._timeline.add(place, "a person denies", question.call.name)
            return question.deny("No.")
        self._timeline.add(place, "a person approves", question.call.name)
        if (schema := question.answer_schema) is None:
            return question.approve()
        drawn = choose(f"{name} says", lambda dice, _: [Arguments(dice).fitting(schema)])
        return question.answer(drawn[0] if drawn else Arguments(Random(0)).fitting(schema))


def _delay(dice: Random, style: Style) -> float:
    if dice.random() < style.very_slow:
        timeout = TIMEOUT.get()
        return timeout * 1.5 if timeout < math.inf else dice.choice([45, 1000])
    return dice.choice([0.01, 0.02, 1, 2]) if dice.random() < style.slow else 0


class _Unreliable:
    def __init__(self, inner: object, io: Callable[[str, bool], Awaitable[None]]) -> None:
        vars(self).update(_inner=inner, _io=io)

    @property  # type: ignore[misc]  # so that isinstance holds
    def __class__(self) -> type:
        return type(self._inner)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._inner, name)
        if not inspect.iscoroutinefunction(found):
            return found
        method = f"{type(self._inner).__name__}.{name}"

        @functools.wraps(found)
        async def call(*args: Any, **keywords: Any) -> Any:
            await self._io(f"the request to {method}", True)
            result = await found(*args, **keywords)
            await self._io(f"the reply from {method}", True)
            return result

        return call

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._inner, name, value)


class _Person(trio.abc.SendChannel[Asked]):
    def __init__(self, sim: Simulation) -> None:
        self._sim = sim

    async def send(self, value: Asked) -> None:
        sim, place = self._sim, PLACE.get()
        name = f"{place} person{sim._count(f'{place} asked')} defers"
        if sim._choices.choose(name, lambda dice, _: dice.random() < 0.1):
            await trio.lowlevel.checkpoint()
            return value.defer()
        return value.reply(await sim._answer(value.question))

    async def aclose(self) -> None:
        await trio.lowlevel.checkpoint()


class _CrashingJournal:
    def __init__(self, runs: dict[str, _Run]) -> None:
        self._runs = runs
        self._stored = MemoryJournal()
        self.entries = self._stored.entries

    @asynccontextmanager
    async def claim(self, on_stop: Callable[[], None], /) -> AsyncIterator[JournalWriter]:
        async with self._stored.claim(on_stop) as writer:
            journals = run.journals if (run := self._runs.get(PLACE.get())) else []
            journals.append(self._stored)
            try:
                yield writer
            finally:
                if run is None or not run.crashed:
                    journals.remove(self._stored)
