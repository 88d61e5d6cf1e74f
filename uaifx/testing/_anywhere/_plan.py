"""What is done to one trial, and how a broken promise is reported."""

import random
from collections import Counter
from typing import Literal, NamedTuple, TypeAlias

from .._engine._referee import Finding, Moment, Referee

Upset: TypeAlias = Literal[
    "nothing", "cancel", "stop", "raise", "stall", "fail", "reset", "cut", "hang", "429", "401"
]

UPSETS: dict[Upset, tuple[Moment, str]] = {
    "stop": ("event", "the reader stopped at"),
    "raise": ("event", "the reader raised at"),
    "stall": ("event", "the reader stalled at"),
    "fail": ("call", "the tool failed in"),
    "reset": ("request", "the connection was reset in"),
    "cut": ("request", "the stream was cut in"),
    "hang": ("request", "the server went silent in"),
    "429": ("request", "the server answered 429 to"),
    "401": ("request", "the server answered 401 to"),
    "cancel": ("step", "the run was cancelled at"),
}


class Plan(NamedTuple):
    """The `seed` picks the schedule and, if it is odd, random mishaps. One upset comes on top."""

    seed: int
    upset: Upset = "nothing"
    at: int = 0

    @property
    def has_mishaps(self) -> bool:
        # Not every seed, since mishaps often end a run before its later steps are reached.
        return self.seed % 2 == 1

    @property
    def disturbs(self) -> bool:
        return self.has_mishaps or self.upset != "nothing"

    @property
    def deed(self) -> str:
        if self.upset == "nothing":
            return "there was no upset"
        moment, words = UPSETS[self.upset]
        return f"{words} {moment} {self.at}"

    def __str__(self) -> str:
        return f"With seed {self.seed}, {self.deed}. To see it again, pass replay={(*self,)!r}."


class LawPlan(Plan):
    """A law takes no seed and no `replay=`."""

    def __str__(self) -> str:
        return f"In this trial, {self.deed}."


class PromiseBroken(AssertionError):
    """A run broke `promise`, from 1 to 6. Pass `replay` to the check to see it again."""

    def __init__(self, promise: int, problem: str, replay: Plan) -> None:
        super().__init__(promise, problem, replay)
        self.promise = promise
        self.problem = problem
        self.replay = replay

    def __str__(self) -> str:
        return f"{Finding(self.promise, self.problem)}\n{self.replay}"


class PlanReferee(Referee):
    """Counts the moments of a trial, and says when its upset is due."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.moments: Counter[Moment] = Counter()
        self._dice = random.Random(plan.seed)

    def due(self, moment: Moment) -> Upset | None:
        upset, at = self.plan.upset, self.moments[moment]
        self.moments[moment] += 1
        is_due = at == self.plan.at and upset != "nothing" and UPSETS[upset][0] == moment
        return upset if is_due else None

    def by_chance(self, rate: float) -> bool:
        return self.plan.has_mishaps and self._dice.random() < rate

    def raise_finding(self) -> None:
        if (found := self.finding) is not None:
            raise PromiseBroken(found.promise or 1, found.problem, self.plan) from found.cause
