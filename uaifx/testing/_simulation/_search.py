"""Tries many runs of a scenario, and reports the smallest one that fails."""

import gc
import inspect
import itertools
import traceback
from collections.abc import Awaitable, Collection, Iterator
from contextlib import contextmanager
from random import Random
from types import TracebackType
from typing import TYPE_CHECKING, final

import trio

from uaifx._extras import require_extra
from uaifx.llm import ToolDescriptor

from .._engine._logs import Logs
from .._engine._scheduler import Hang, is_users
from ._example import PATIENCE, Example
from ._experience import Experience
from ._plan import MISHAPS, Choices, Mishap, Plan, shrink
from ._simulation import Scenario, Simulation

if TYPE_CHECKING:
    from ._hypothesis import Profile

_FIRST_TO_RUN_TWICE = 5
_THEN_EVERY = 50
_STEPS_FOR_SHRINKING = 100_000
_PATIENCE_IN_SHRINKING = 1500
_NOT_A_SCENARIO = "simulate takes an `async def scenario(sim)`."


@final
class ScenarioFailed(AssertionError):
    """A simulated run broke an invariant, an assertion or a promise, or it hung.

    Attributes:
        problem: What was wrong.
        timeline: What led to it, one line for each thing that happened.
        replay: Pass it to `simulate` to see this very run again.
        examples: How many runs were tried until the first one failed.
    """

    def __init__(self, problem: str, timeline: list[str], replay: Plan, examples: int) -> None:
        super().__init__(problem, timeline, replay, examples)
        self.problem = problem
        self.timeline = timeline
        self.replay = replay
        self.examples = examples

    def __str__(self) -> str:
        again = f"To see it again, pass replay={self.replay!r}"
        return "\n\n".join(filter(None, [self.problem, "\n".join(self.timeline), again]))


ScenarioFailed.__module__ = "uaifx.testing"


def simulate(
    scenario: Scenario,
    *,
    examples: int | None = None,
    without: Collection[Mishap] = (),
    seed: int | None = None,
    replay: Plan | None = None,
) -> None:
    """Run `async def scenario(sim: Simulation)` in many ways, in search of one that fails.

    ```python
    async def scenario(sim: Simulation) -> None:
        bank = Bank(io=sim.io)
        sim.always(lambda: bank.lowest_balance >= 0)
        request = Request(sim.model, prompt="Go.")
        await sim.run(agent(request, toolkit), sim.env.bind(Bank).to(bank))
        assert bank.total == 200

    simulate(scenario)
    ```

    It blocks, so call it from a plain test function. Each run has its own mock clock. It follows
    your Hypothesis profile, and tries first what the profile's database remembers as failing.

    Args:
        examples: How many runs to try. The default is the profile's `max_examples`, or 500 if you
            left that as Hypothesis has it.
        without: The kinds of trouble to leave out: `"delays"`, `"io_failures"`,
            `"model_failures"`, `"cancellation"` and `"crashes"`.
        seed: Makes the search the same each time.
        replay: Runs only this, from an earlier failure.

    Raises:
        ScenarioFailed: With the smallest failing run that was found. Also if two runs of the same
            plan differ, since then no failure could be replayed.
        TypeError: The scenario uses a thread, which the mock clock would not wait for.
    """
    __tracebackhide__ = True
    require_extra("testing", "simulate")
    if trio.lowlevel.in_trio_run():
        raise RuntimeError("simulate runs Trio itself, so call it from a plain `def` test.")
    if not callable(scenario):
        raise TypeError(_NOT_A_SCENARIO)
    if examples is not None and examples < 1:
        raise ValueError(f"examples must be at least 1, not {examples}.")
    if isinstance(without, str) or not {*without} <= {*MISHAPS}:
        raise ValueError(f"without= takes a list of {', '.join(MISHAPS)}; not {without!r}.")
    if replay is not None and not isinstance(replay, dict):
        raise TypeError("replay= takes the dict that a failure has printed.")
    from ._hypothesis import Profile

    search, profile = _Search(scenario, without), Profile(scenario, without, seed)
    with Logs(keep=False).listening(), _old_objects_set_aside():
        failure = search.explore(profile, examples) if replay is None else search.replay(replay)
    if failure is not None:
        raise failure


class _Search:
    def __init__(self, scenario: Scenario, without: Collection[Mishap]) -> None:
        self._scenario = scenario
        self._without = without
        self._experience = Experience()
        self._tried = 0
        self._did_something = False
        self._offered: dict[str, ToolDescriptor] = {}
        self._can_call: dict[str, bool] = {}
        self._allowed: dict[str, Collection[str]] = {}

    def replay(self, plan: Plan) -> ScenarioFailed | None:
        self._tried += 1
        example = self._run(plan)
        return self._report(example) if example.judge.finding else None

    def explore(self, profile: "Profile", examples: int | None) -> ScenarioFailed | None:
        for plan in profile.failures():
            self._tried += 1
            if (example := self._run(plan)).judge.finding:
                return self._unsteadiness(example) or self._report(example)
            profile.forget(plan)
        if not profile.generates:
            return None
        dice = Random(profile.seed())
        for number in range(examples or profile.examples):
            self._tried += 1
            example = self._run(dice.getrandbits(64))
            has_failed = example.judge.finding is not None
            runs_twice = has_failed or number < _FIRST_TO_RUN_TWICE or number % _THEN_EVERY == 0
            if runs_twice and (unsteady := self._unsteadiness(example)):
                return unsteady
            if has_failed:
                if profile.shrinks:
                    example = self._shrunk(example)
                profile.keep(example.choices.plan)
                return self._report(example)
        self._check_coverage()
        return None

    def _run(self, source: Plan | int, patience: int | None = None) -> Example:
        # A run that follows a plan teaches nothing, or the search would depend on the database.
        experience = self._experience if isinstance(source, int) else Experience()
        example = Example(Choices(source, self._without), experience, patience or PATIENCE)

        def begin(nursery: trio.Nursery) -> Awaitable[object]:
            running = self._scenario(Simulation(example, nursery))
            if not inspect.isawaitable(running):
                example.scheduler.stop(TypeError(_NOT_A_SCENARIO))
            return running

        example.perform(begin)
        self._did_something |= bool(example.timeline.entries)
        self._offered |= example.explorer.offered
        self._allowed |= example.explorer.allowed
        for name, can in example.explorer.can_call.items():
            self._can_call[name] = can or self._can_call.get(name, False)
        return example

    def _unsteadiness(self, first: Example) -> ScenarioFailed | None:
        again = self._run(first.choices.plan)
        same_ending = first.judge.kind == again.judge.kind
        if same_ending and first.timeline.outline() == again.timeline.outline():
            return None
        pairs = itertools.zip_longest(_story(first), _story(again), fillvalue="")
        one, other = next((pair for pair in pairs if pair[0] != pair[1]), ("", ""))
        return self._report(
            first,
            "The scenario is not deterministic: two runs of one plan went differently. Make its "
            "stand-ins inside it, and keep real time and unseeded randomness out of it.\n"
            f"    The first time: {one.strip()}\n    The second time: {other.strip()}",
        )

    def _shrunk(self, failed: Example) -> Example:
        steps_left = _STEPS_FOR_SHRINKING
        patience = _PATIENCE_IN_SHRINKING if failed.judge.kind is Hang.LIVELOCK else None

        def still_fails(plan: Plan) -> Plan | None:
            nonlocal steps_left
            if steps_left <= 0:
                return None
            example = self._run(plan, patience)
            steps_left -= example.scheduler.steps
            return example.choices.plan if example.judge.kind == failed.judge.kind else None

        smallest = self._run(shrink(failed.choices.plan, still_fails))
        return smallest if smallest.judge.kind == failed.judge.kind else failed

    def _report(self, example: Example, problem: str | None = None) -> ScenarioFailed:
        finding, lines = example.judge.finding, example.timeline.lines()
        failure = ScenarioFailed(problem or str(finding), lines, example.choices.plan, self._tried)
        if finding and isinstance(cause := finding.cause, Exception):
            failure.__cause__ = None if isinstance(cause, AssertionError) else _trimmed(cause)
        return failure

    def _check_coverage(self) -> None:
        if not self._did_something:
            raise ValueError("The scenario checks nothing: it must `await sim.run(...)`.")
        if untried := [name for name, can in self._can_call.items() if not can]:
            raise ValueError(
                f"No arguments were found that fit the schema of {untried[0]}, so it was never "
                "called. List some with sim.allow."
            )
        if not self._offered:
            return
        for name, arguments in self._allowed.items():
            if name not in self._offered:
                raise ValueError(f"sim.allow names {name!r}, but no agent was offered that tool.")
            fields = self._offered[name].parameters.get("properties", arguments)
            if unknown := [argument for argument in arguments if argument not in fields]:
                raise ValueError(f"sim.allow names {unknown[0]!r}, which {name} does not take.")


@contextmanager
def _old_objects_set_aside() -> Iterator[None]:
    """Each example leaves cycles, and the collector would go through the whole program for them."""
    is_ours = not gc.get_freeze_count()
    if is_ours:
        gc.freeze()
    try:
        yield
    finally:
        if is_ours:
            gc.unfreeze()


def _story(example: Example) -> list[str]:
    ending = str(example.judge.finding or "It passed.").splitlines()
    return [*example.timeline.lines(most=None), *ending]


def _trimmed(error: Exception) -> Exception:
    """With only the user's own frames, and without what was being handled at the time."""
    kept = None
    for frame, line in reversed([*traceback.walk_tb(error.__traceback__)]):
        if is_users(frame):
            kept = TracebackType(kept, frame, -1, line)
    error.__cause__ = None
    return error.with_traceback(kept)
