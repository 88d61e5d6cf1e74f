"""The one plain value that fixes a whole run, and how it is drawn and shrunk.

A plan maps the name of a choice, such as `"1/c1_0a io0 wait"`, to what was chosen. A choice that
is missing is the calm one: no call, no delay, no fault. A name says where in the run the choice is
made, and not how many came before it, so dropping one leaves the meaning of the others alone.
"""

from collections.abc import Callable, Collection, Iterator
from random import Random
from typing import Any, Literal, TypeAlias, get_args

import attrs

from uaifx.llm import JsonObject

Plan: TypeAlias = JsonObject
Mishap: TypeAlias = Literal["delays", "io_failures", "model_failures", "cancellation", "crashes"]
MISHAPS: tuple[Mishap, ...] = get_args(Mishap)

ORDER = "order"
_OTHER_ORDERS = 8
_MAX_SHRINKING_RUNS = 1500


@attrs.frozen
class Style:
    """How often each thing happens in one example. Many bugs show only while the other kinds of
    trouble stay away, so each example turns some of them off altogether."""

    turns: int
    width: int
    pool: int
    slow: float
    very_slow: float
    io_failure: float
    model_failure: float
    cancellation: float
    crash: float

    @staticmethod
    def drawn(dice: Random, without: Collection[Mishap]) -> "Style":
        def rate(mishap: Mishap, *rates: float) -> float:
            return dice.choice(rates) * (mishap not in without)

        return Style(
            turns=dice.choice([1, 1, 2, 2, 3, 4, 6]),
            width=dice.choice([1, 2, 2, 3, 4]),
            pool=dice.choice([1, 2, 2, 3, 4, 6]),
            slow=rate("delays", 0, 0.3, 0.6, 1),
            very_slow=rate("delays", 0, 0, 0.1, 0.3),
            io_failure=rate("io_failures", 0, 0, 0.05, 0.15, 0.35),
            model_failure=rate("model_failures", 0, 0, 0, 0, 0.1, 0.3),
            cancellation=rate("cancellation", 0, 0, 0, 0.04, 0.12, 0.3),
            crash=rate("crashes", 0, 0.02, 0.06, 0.2),
        )


class Choices:
    """Draws a plan as the run asks for it, or follows one that is given."""

    def __init__(self, source: Plan | int, without: Collection[Mishap] = ()) -> None:
        self._given = None if isinstance(source, int) else source
        self._dice = Random(source if isinstance(source, int) else 0)
        self._style = Style.drawn(self._dice, without)
        self.plan: Plan = {}
        """The choices that the run has made."""

    def choose(self, name: str, draw: Callable[[Random, Style], Any]) -> Any:
        """Anything false is the calm choice."""
        if name in self.plan:
            return self.plan[name]
        chosen = draw(self._dice, self._style) if self._given is None else self._given.get(name)
        if chosen:
            self.plan[name] = chosen
        return chosen


def shrink(plan: Plan, still_fails: Callable[[Plan], Plan | None]) -> Plan:
    """`still_fails` gives the choices that a run made if it failed in the same way."""
    runs = 0

    def attempt(smaller: Plan, *, reorder: bool) -> bool:
        nonlocal plan, runs
        orders = [{ORDER: order} for order in range(1, 1 + _OTHER_ORDERS * reorder)]
        for change in ({}, *orders):
            runs += 1
            if runs <= _MAX_SHRINKING_RUNS and (made := still_fails(smaller | change)) is not None:
                plan = made
                return True
        return False

    for reorder in (False, True):
        before = None
        while before != plan and runs < _MAX_SHRINKING_RUNS:
            before = plan
            for names in _groups(plan):
                rest = {name: chosen for name, chosen in plan.items() if name not in names}
                if len(rest) < len(plan):
                    attempt(rest, reorder=reorder and ORDER in rest and len(names) == 1)
    for name in [name for name in plan if name.endswith(" wait")]:
        any(
            attempt(plan | {name: seconds}, reorder=False)
            for seconds in (0.01, 1)
            if seconds < plan.get(name, 0)
        )
    return plan


def _groups(plan: Plan) -> Iterator[set[str]]:
    """What to try without: first all choices of a kind, then each one from the last."""
    for kind in (" wait", " fails", " cancel", " crash"):
        yield {name for name in plan if name.endswith(kind)}
    names = [*reversed(plan)]
    yield from ({name} for name in names)
    calls = [name for name in names if " " not in name]
    yield from ({a, b} for at, a in enumerate(calls[:8]) for b in calls[at + 1 : 8])
