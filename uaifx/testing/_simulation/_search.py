"""Tries many runs of a scenario under Hypothesis, and reports the smallest one that fails."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import final

import hypothesis
import trio
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from .._engine._logs import Logs
from .._engine._referee import Finding
from ._plan import MISHAPS, Choices, Mishap, Plan, shrink
from ._simulation import Scenario, Simulation

DEFAULT_EXAMPLES = 500
_HYPOTHESIS_EXAMPLES = 100
_RUN_TWICE = 5


@final
class ScenarioFailed(AssertionError):
    """A simulated run broke an invariant, an assertion or a promise, or it deadlocked.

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


class _Found(Exception):
    pass


def simulate(
    scenario: Scenario,
    *,
    examples: int | None = None,
    without: Collection[Mishap] = (),
    seed: int | None = None,
    replay: Plan | None = None,
) -> None:
    """Run `async def scenario(sim: Simulation)` in many ways, in search of one that fails.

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
    """
    __tracebackhide__ = True
    if trio.lowlevel.in_trio_run():
        raise RuntimeError("simulate runs Trio itself, so call it from a plain `def` test.")
    without = [without] if isinstance(without, str) else without  # type: ignore[list-item]
    if unknown := [name for name in without if name not in MISHAPS]:
        raise ValueError(f"without= takes {', '.join(MISHAPS)}; not {unknown[0]!r}.")
    search = _Search(scenario, without)
    with Logs(keep=False).listening():
        failure = search.explore(examples, seed) if replay is None else search.replay(replay)
    if failure is not None:
        raise failure


class _Search:
    def __init__(self, scenario: Scenario, without: Collection[Mishap]) -> None:
        self._scenario = scenario
        self._without = without
        self._tried = 0
        self._failed: tuple[int, Simulation] | None = None
        self._unsteady: ScenarioFailed | None = None
        self._offered: set[str] = set()
        self._allowed: set[str] = set()
        self._ran = False

    def replay(self, plan: Plan) -> ScenarioFailed | None:
        self._tried = 1
        sim = self._run(plan)
        return sim._referee.finding and self._report(sim, str(sim._referee.finding))

    def explore(self, examples: int | None, seed: int | None) -> ScenarioFailed | None:
        profile = settings()
        if examples is None:
            is_chosen = profile.max_examples != _HYPOTHESIS_EXAMPLES
            examples = profile.max_examples if is_chosen else DEFAULT_EXAMPLES

        def example(number: int) -> None:
            self._try(number)

        # The database tells tests apart by their source and their name.
        named = getattr(self._scenario, "func", self._scenario)
        example.__name__ = re.sub(
            r"\W", "_", f"{named.__module__}.{getattr(named, '__qualname__', '')}"
        )
        test = given(st.integers(0, 2**64))(example)
        test = settings(
            max_examples=examples,
            deadline=None,
            report_multiple_bugs=False,
            print_blob=False,
            suppress_health_check=list(HealthCheck),
            # The number only seeds the plan, which we shrink ourselves.
            phases=[phase for phase in profile.phases if phase in (Phase.reuse, Phase.generate)],
        )(test)
        with suppress(_Found):
            (test if seed is None else hypothesis.seed(seed)(test))()
        if self._failed is None:
            self._check_coverage()
            return None
        sim = self._failed[1]
        if self._unsteady is None and Phase.shrink in profile.phases:
            sim = self._shrunk(sim)
        return self._unsteady or self._report(sim, str(sim._referee.finding))

    def _try(self, number: int) -> None:
        """After a failure, Hypothesis only confirms it, and need not run anything for that."""
        if self._failed is None:
            self._tried += 1
            sim = self._run(number)
            failed = sim._referee.finding is not None
            if failed or self._tried <= _RUN_TWICE:
                self._unsteady = self._compare(sim)
            if failed or self._unsteady:
                self._failed = number, sim
        if self._failed is not None and self._failed[0] == number:
            raise _Found

    def _run(self, source: Plan | int) -> Simulation:
        sim = Simulation(Choices(source, self._without))
        sim._perform(self._scenario)
        self._offered |= sim._model.offered
        self._allowed |= sim._model.allowed.keys()
        self._ran |= bool(sim._timeline.entries or sim._run_count)
        return sim

    def _compare(self, first: Simulation) -> ScenarioFailed | None:
        again = self._run(first._choices.plan)
        if (_kind(first), first._timeline.outline()) == (_kind(again), again._timeline.outline()):
            return None
        ends = [str(sim._referee.finding or "It passed.") for sim in (first, again)]
        pairs = zip(
            *([*sim._timeline.lines(), end] for sim, end in zip((first, again), ends, strict=True)),
            strict=False,
        )
        one, other = next(((a, b) for a, b in pairs if a != b), ends)
        return self._report(
            first,
            "The scenario is not deterministic: two runs of one plan went differently. Make its "
            "stand-ins inside it, and keep real time and unseeded randomness out of it.\n"
            f"    The first time: {one.strip()}\n    The second time: {other.strip()}",
        )

    def _shrunk(self, failed: Simulation) -> Simulation:
        def still_fails(plan: Plan) -> Plan | None:
            sim = self._run(plan)
            return sim._choices.plan if _kind(sim) == _kind(failed) else None

        smallest = self._run(shrink(failed._choices.plan, still_fails))
        self._unsteady = self._compare(smallest)
        return smallest if _kind(smallest) == _kind(failed) else failed

    def _report(self, sim: Simulation, problem: str) -> ScenarioFailed:
        failure = ScenarioFailed(problem, sim._timeline.lines(), sim._choices.plan, self._tried)
        finding = sim._referee.finding
        if finding and finding.cause and not isinstance(finding.cause, AssertionError):
            failure.__cause__ = finding.cause
        return failure

    def _check_coverage(self) -> None:
        if self._tried and not self._ran:
            raise ValueError("The scenario checks nothing: it must `await sim.run(...)`.")
        if self._offered and (unknown := self._allowed - self._offered):
            raise ValueError(
                f"sim.allow names {min(unknown)!r}, but no agent was offered that tool."
            )


def _kind(sim: Simulation) -> object:
    """What two failures share if they are the same bug: the promise, or the user's line."""
    finding: Finding | None = sim._referee.finding
    if finding is None:
        return None
    if finding.promise is not None:
        return finding.promise
    title, line = finding.problem.splitlines()[0], finding.problem.splitlines()[-1]
    return (
        title if title.startswith(("A deadlock", "The run hangs")) else (type(finding.cause), line)
    )
