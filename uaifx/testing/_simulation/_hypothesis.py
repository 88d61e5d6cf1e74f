"""All that the simulator needs of Hypothesis. It is imported only once a search begins."""

import functools
import inspect
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TypeVar

import hypothesis.core
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.errors import HypothesisException

from uaifx.llm import Json, JsonObject, decode_json, encode_json

from ..strategies import json_for
from ._plan import Plan

T = TypeVar("T")

DEFAULT_EXAMPLES = 500
_HYPOTHESIS_EXAMPLES = 100
_KEY = "uaifx.simulation 1"


class Profile:
    """The user's settings, and the plans with which this scenario has failed in their database."""

    def __init__(
        self, scenario: Callable[..., object], without: Collection[str], seed: int | None
    ) -> None:
        current = settings()
        is_chosen = current.max_examples != _HYPOTHESIS_EXAMPLES
        self.examples = current.max_examples if is_chosen else DEFAULT_EXAMPLES
        self.reuses = Phase.reuse in current.phases
        self.generates = Phase.generate in current.phases
        self.shrinks = Phase.shrink in current.phases
        self._seed = seed
        # As in Hypothesis, a search whose seed is given has no database, so it never varies.
        forced = getattr(hypothesis.core, "global_force_seed", None)
        self._database = current.database if seed is None and forced is None else None
        test = os.environ.get("PYTEST_CURRENT_TEST", "")
        self._key = repr([_KEY, test, _identity(scenario), sorted(without)]).encode()

    def seed(self) -> int:
        """One that Hypothesis draws is fixed under `derandomize` and `--hypothesis-seed`."""
        if self._seed is not None:
            return self._seed
        # The first example is always the simplest.
        drawn = _examples_of(st.binary(min_size=16, max_size=16), settings(max_examples=3))
        return int.from_bytes(b"".join(drawn))

    def failures(self) -> list[Plan]:
        if self._database is None or not self.reuses:
            return []
        plans = []
        for entry in sorted(self._database.fetch(self._key), key=len):
            with suppress(ValueError):
                plans.append(decode_json(entry))
        return [plan for plan in plans if isinstance(plan, dict)]

    def keep(self, plan: Plan) -> None:
        if self._database is not None:
            self._database.save(self._key, encode_json(plan))

    def forget(self, plan: Plan) -> None:
        if self._database is not None:
            self._database.delete(self._key, encode_json(plan))


def values_for(schema: JsonObject) -> list[Json]:
    """A few, which are always the same."""
    try:
        return _examples_of(json_for(schema), settings(max_examples=8, derandomize=True))
    except HypothesisException:
        return []


def _examples_of(strategy: st.SearchStrategy[T], parent: settings) -> list[T]:
    drawn: list[T] = []

    @settings(
        parent,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def draw(value: T) -> None:
        drawn.append(value)

    draw()
    return drawn


def _identity(scenario: Callable[..., object]) -> list[object]:
    """Its name, and the plain values that tell it from others that one function has made."""
    given: list[object] = []
    while isinstance(scenario, functools.partial):
        given += [*scenario.args, *scenario.keywords.values()]
        scenario = scenario.func
    if inspect.isfunction(scenario):
        with suppress(ValueError):  # a variable that is not yet assigned
            given += [cell.cell_contents for cell in scenario.__closure__ or ()]
    return [
        value if isinstance(value, str | int | float | None) else _name_of(value)
        for value in (scenario, *given)
    ]


def _name_of(value: object) -> str:
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{getattr(named, '__module__', '')}.{getattr(named, '__qualname__', '')}"
