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
    """Upset a run at every moment in turn, and hold each trial to the promises 1 to 6.

    It blocks. Each trial has a mock clock and a thread of its own, so make whatever is bound to a
    thread, such as a SQLite connection, inside the scenario.

    | Upset | What happens | At |
    | --- | --- | --- |
    | `cancel` | The run is cancelled | Each step of any task |
    | `stop`, `raise`, `stall` | The reader breaks, raises, or stops reading | Each event |
    | `fail` | The tool raises | Each call, in sub-agents too |
    | `reset`, `cut`, `hang`, `429`, `401` | The reply fails | Each request |

    These break the promise of the same number:

    1. A task, async generator or response is left, the client no longer works, or the run hangs.
    2. A call lacks exactly one result, or its result was announced before it was recorded or belies
       what the handler did. Half a turn is kept, or the history cannot be saved.
    3. The model or a tool runs 1,000 events ahead of a stalled reader.
    4. A cut turn is taken for whole or its calls run, an error is swallowed, or a retry repeats
       output with no `TurnReset`.
    5. One error comes in a group, or is no `ModelError` and not in `raises=`. A tool or middleware
       swallows or replaces `trio.Cancelled`. A key shows in an error, event, log or history.
    6. A tool uses a service that it does not declare, or a context variable or global carries one.

    Args:
        scenario: An agent that needs only a model, or an `async def scenario(trial: Trial)`.
        replies: What the model says. A retry gets the same reply again, and an upset run that asks
            for more gets "Done.". Concurrent agents need a function of the request.
        seeds: Each fixes the order of tasks and the `random` module. Odd ones add random faults,
            failing tools and a slow reader.
        upsets: The kinds to try.
        sample: The most trials of each seed and kind.
        replay: Runs only this trial, from an earlier failure.
        timeout: The most real seconds of a trial. One that blocks for longer keeps its thread.

    Raises:
        PromiseBroken: With the stack of each task if the run hangs. An assertion of your own is
            raised as it is, with a note on how to replay it.
        TypeError: For a sync tool or another thread, which the mock clock would not wait for.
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
