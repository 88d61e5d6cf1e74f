"""Runs a scenario again and again, upsetting it at each moment in turn."""

import random
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import attrs

from uaifx.effect import Stream

from .._engine._referee import Moment
from .._scripted import ScriptLine
from ._plan import UPSETS, LawPlan, Plan
from ._trial import Scenario, Trial

_REAL_SECONDS = 60.0
_CALM = LawPlan(0)


@attrs.frozen
class Report:
    """What a check went through, for a test to make sure that it was not too little."""

    upsets: Counter[str] = attrs.Factory(Counter)
    """How many trials had each upset."""
    outcomes: Counter[str | None] = attrs.Factory(Counter)
    """How many runs had each outcome."""

    @property
    def trials(self) -> int:
        """The sum of `upsets`."""
        return self.upsets.total()


def check_cancel_anywhere(
    scenario: Stream[Any, Any, Any] | Scenario,
    *replies: ScriptLine,
    seeds: int | Iterable[int] = 4,
    upsets: Collection[str] = tuple(UPSETS),
    sample: int | None = None,
    replay: tuple[int, str, int] | None = None,
    timeout: float = _REAL_SECONDS,
) -> Report:
    """Upset a run at every moment in turn, and raise `PromiseBroken` unless all six promises hold.

    `scenario` is an agent that needs only a model, or an `async def scenario(trial: Trial)`.
    The model gives `replies`. Each seed shuffles the schedule, and odd ones add random faults.
    `sample` caps the trials of each seed and each of `upsets`; `replay` runs just one trial.

    It blocks, and runs on Trio's mock clock, so sync tools and other threads raise `TypeError`.
    A hang breaks promise 1, and so does a trial that takes `timeout` seconds of real time.
    """
    if isinstance(stream := scenario, Stream):

        async def scenario(trial: Trial) -> None:
            await trial.run(stream)

    elif not callable(scenario):
        raise TypeError("The check takes an agent, or an `async def scenario(trial)`.")
    if not (chosen := [*(range(seeds) if isinstance(seeds, int) else seeds)]):
        raise ValueError("The check needs at least one seed.")
    if sample is not None and sample < 1:
        raise ValueError(f"sample must be at least 1, not {sample}.")
    upsets = [upsets] if isinstance(upsets, str) else upsets
    asked = [*upsets, *(replay or ())[1:2]]
    if unknown := [upset for upset in asked if upset not in ("nothing", *UPSETS)]:
        raise ValueError(f"The upsets are {', '.join(UPSETS)}; not {unknown[0]!r}.")
    report = Report()

    def perform(plan: Plan) -> Counter[Moment]:
        trial = Trial(plan, replies)
        trial._perform(scenario, timeout)
        if not trial._states:
            raise ValueError("The scenario checks nothing: it must `await trial.run(...)`.")
        report.upsets[plan.upset] += 1
        report.outcomes.update(getattr(state, "outcome", None) for state in trial._states)
        return trial._referee.moments

    if replay is not None:
        moments = perform(plan := Plan._make(replay))
        if plan.upset != "nothing" and plan.at >= moments[moment := UPSETS[plan.upset][0]]:
            raise ValueError(f"The run never came to {moment} {plan.at}. Check it afresh.")
        return report
    for calm in map(Plan, chosen):
        for plan in _plans(calm, perform(calm), sample):
            if plan.upset in upsets:
                perform(plan)
    return report


def run_trial(scenario: Scenario, plan: Plan = _CALM) -> Counter[Moment]:
    """For a law that wants the mock clock and no hang. The model has no replies."""
    trial = Trial(plan, ())
    trial._perform(scenario, _REAL_SECONDS)
    return trial._referee.moments


def run_upset_trials(scenario: Scenario, sample: int | None) -> None:
    for plan in _plans(_CALM, run_trial(scenario), sample):
        run_trial(scenario, plan)


def _plans(calm: Plan, moments: Counter[Moment], sample: int | None) -> Iterator[Plan]:
    """Up to its upset, a trial goes just as the `calm` one that `moments` were counted in."""
    dice = random.Random(calm.seed)
    for upset, (moment, _) in UPSETS.items():
        count = moments[moment]
        for at in sorted(dice.sample(range(count), min(count, sample or count))):
            yield calm._replace(upset=upset, at=at)
