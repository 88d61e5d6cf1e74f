"""The one plain value that fixes a whole run, and how it is drawn and shrunk.

A plan maps the name of a choice, such as `"1/0a io1 wait"`, to what was chosen. A choice that is
missing is the calm one: no call, no delay, no fault.

A name starts with a place. `1` is the first run, `1/0a` is the first call of its first turn, and
`1/0a/0b` is a call that a sub-agent makes within that one. A name that is only a place chooses the
call itself. Since no name says how many choices were made in other places, dropping one choice
leaves the meaning of the others alone.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from random import Random
from typing import Any, Literal, TypeAlias, get_args

import attrs

from uaifx.llm import JsonObject

Plan: TypeAlias = JsonObject
Mishap: TypeAlias = Literal["delays", "io_failures", "model_failures", "cancellation", "crashes"]
MISHAPS: tuple[Mishap, ...] = get_args(Mishap)

ORDER = "order"
"""The choice that seeds the order of tasks."""

_FAULTS: tuple[Mishap, ...] = ("io_failures", "model_failures", "cancellation", "crashes")
_DISTURBANCES = (" fails", " cancel", " crash")
_MAX_CHOICES_OF_A_KIND = 100
_OTHER_ORDERS = 6
_MAX_CALLS_TO_PAIR = 6
_SHORT_WAITS = (0.01, 1)


@attrs.frozen
class Style:
    """How often each thing happens in one example. Many bugs show only while the other kinds of
    trouble stay away, so each example turns some of them off altogether."""

    turns: int
    width: int
    """The most calls in a turn."""
    pool: int
    """How many different calls the turns repeat."""
    slow: float = 0
    very_slow: float = 0
    slow_model: float = 0
    io_failure: float = 0
    model_failure: float = 0
    cancellation: float = 0
    crash: float = 0

    @staticmethod
    def drawn(dice: Random, without: Collection[Mishap]) -> "Style":
        left_out = {*without, *(_FAULTS if dice.random() < 0.35 else ())}

        def rate(mishap: Mishap, *rates: float) -> float:
            return 0 if mishap in left_out else dice.choice(rates)

        # Time between turns matters only if there are several.
        slow_model = rate("delays", 0, 0, 0, 0, 0.3, 1)
        turns = dice.choice([3, 4, 6] if slow_model == 1 else [1, 1, 1, 2, 2, 3, 4])
        width, pool = dice.choice([1, 2, 2, 2, 3, 4]), dice.choice([1, 2, 2, 2, 3, 4])
        if dice.random() < 0.1:  # many different calls, to learn which arguments are taken
            turns, width, pool = 2, 4, 8
        return Style(
            turns,
            width,
            pool,
            slow=rate("delays", 0, 0.3, 0.6, 1),
            very_slow=rate("delays", 0, 0, 0.15, 0.5),
            slow_model=slow_model,
            io_failure=rate("io_failures", 0, 0, 0.1, 0.2, 0.4),
            model_failure=rate("model_failures", 0, 0, 0, 0, 0.1, 0.25),
            cancellation=rate("cancellation", 0, 0, 0, 0.04, 0.12, 0.3),
            crash=rate("crashes", 0, 0.02, 0.06, 0.2),
        )


class Choices:
    """Draws a plan from a seed as the run asks for it, or follows a plan that is given."""

    def __init__(self, source: Plan | int, without: Collection[Mishap] = ()) -> None:
        self._given = None if isinstance(source, int) else source
        self._dice = Random(source if isinstance(source, int) else 0)
        self._style = Style.drawn(self._dice, without)
        self._calm_style = Style(self._style.turns, self._style.width, self._style.pool)
        self._counts: Counter[str] = Counter()
        self.may_upset = self._given is not None or self._style.cancellation or self._style.crash
        """False if no step need be asked about, which saves much time."""
        self.calm = False
        """While this is set, no trouble is drawn."""
        self.error: Exception | None = None
        """From drawing. It is no fault of the scenario's, which may also have caught it."""
        self.plan: Plan = {}
        """The choices that the run has made."""

    @property
    def disturbed(self) -> bool:
        return any(name.endswith(_DISTURBANCES) for name in self.plan)

    def numbered(self, kind: str) -> str:
        """`"1/0a io"` gives `"1/0a io1"`, and then `"1/0a io2"`."""
        self._counts[kind] += 1
        return f"{kind}{self._counts[kind]}"

    def is_worn_out(self, kind: str) -> bool:
        """An endless loop would otherwise make an endless plan."""
        return self._counts[kind] >= _MAX_CHOICES_OF_A_KIND

    def choose(self, name: str, draw: Callable[[Random, Style], Any]) -> Any:
        """Anything false is the calm choice."""
        if self._given is None:
            try:
                chosen = draw(self._dice, self._calm_style if self.calm else self._style)
            except Exception as error:
                self.error = error
                raise
        else:
            chosen = self._given.get(name)
        if chosen:
            self.plan[name] = chosen
        return chosen

    def happens(self, name: str, rate: Callable[[Style], float]) -> bool:
        return bool(self.choose(name, lambda dice, style: dice.random() < rate(style)))


def shrink(plan: Plan, still_fails: Callable[[Plan], Plan | None]) -> Plan:
    """`still_fails` gives the choices that a run made, if it failed in the same way."""
    tried: set[str] = set()

    def attempt(smaller: Plan) -> bool:
        nonlocal plan
        if (key := repr(sorted(smaller.items()))) in tried:
            return False
        tried.add(key)
        if (made := still_fails(smaller)) is not None:
            plan = made
        return made is not None

    def drop_each(groups: Iterator[Collection[str]], orders: int = 0) -> bool:
        """With fewer calls, the same race may take another order of tasks."""
        size = len(plan)
        for names in groups:
            rest = {name: chosen for name, chosen in plan.items() if name not in names}
            if len(rest) < len(plan) and not attempt(rest) and ORDER in rest:
                any(attempt(rest | {ORDER: order}) for order in range(1, orders + 1))
        return len(plan) < size

    while drop_each(_coarse_to_fine(plan)) or drop_each(_pairs_of_calls(plan)):
        pass
    while drop_each(([name] for name in _calls(plan)), _OTHER_ORDERS):
        drop_each(_coarse_to_fine(plan))
    for name in [name for name in plan if name.endswith(" wait")]:
        for seconds in _SHORT_WAITS:
            if seconds < plan.get(name, 0):
                attempt(plan | {name: seconds})
    return plan


def _calls(plan: Plan) -> list[str]:
    """The last comes first."""
    return [name for name in reversed(plan) if " " not in name and name != ORDER]


def _coarse_to_fine(plan: Plan) -> Iterator[Collection[str]]:
    yield [ORDER]
    for kind in (" wait", *_DISTURBANCES):
        yield {name for name in plan if name.endswith(kind)}
    yield from ([name] for name in _calls(plan))
    yield from ([name] for name in reversed(plan))


def _pairs_of_calls(plan: Plan) -> Iterator[Collection[str]]:
    return itertools.combinations(_calls(plan)[:_MAX_CALLS_TO_PAIR], 2)
