"""The agents that a worker runs. A caller knows them only by name."""

import math
from collections.abc import Mapping
from typing import Any, Generic, Never

import attrs
from typing_extensions import TypeVar

from uaifx.agents import DEFAULT_MAX_STEPS, agent
from uaifx.effect import Requirements, Schedule
from uaifx.llm import LanguageModel, Request
from uaifx.structured._shape import Shape
from uaifx.tools import DEFAULT_CONCURRENCY, Toolkit

from ._records import Settings

Needs = TypeVar("Needs", covariant=True, default=Never)
R = TypeVar("R", default=Never)

DEFAULT_LOST_AFTER = 20.0
_MIN_LOST_AFTER = 2.0
_MAX_CONCURRENCY = 100  # so many results must fit in a history that is all but full
_DEFAULT_RETRY = Schedule.exponential(5.0, max_delay=120.0).jittered().take(6)
_NO_TOOLS = Toolkit.make()


@attrs.frozen
class Definition:
    request: Request
    toolkit: Toolkit[Any]
    shape: Shape | None
    settings: Settings
    retry: Schedule | None


class DurableAgents(Generic[Needs]):
    """Agents by name, made by `durable` and joined with `|`. `Needs` is what they require."""

    __slots__ = ("_definitions", "requires")

    def __init__(self, _definitions: Mapping[str, Definition], requires: Requirements, /) -> None:
        self._definitions = _definitions
        self.requires = requires

    def __or__(self, other: "DurableAgents[R]") -> "DurableAgents[Needs | R]":
        if clashes := self._definitions.keys() & other._definitions.keys():
            raise ValueError(f"Two durable agents are named {min(clashes)!r}.")
        definitions = {**self._definitions, **other._definitions}
        return DurableAgents(definitions, self.requires | other.requires)

    @property
    def names(self) -> tuple[str, ...]:
        """What callers can pass to `Temporal.start`."""
        return tuple(self._definitions)

    def __repr__(self) -> str:
        return f"DurableAgents({', '.join(self.names)})"


def durable(
    name: str,
    request: Request,
    toolkit: Toolkit[R] = _NO_TOOLS,
    *,
    output: Any = None,
    max_steps: int = DEFAULT_MAX_STEPS,
    concurrency: int = DEFAULT_CONCURRENCY,
    retry: Schedule | None = _DEFAULT_RETRY,
    lost_after: float = DEFAULT_LOST_AFTER,
) -> DurableAgents[R | LanguageModel]:
    """`agent(request, toolkit)` for workers. The request never leaves them.

    `retry` spaces the attempts at a turn after a retryable model error, on top of the client's
    own. The default is six, from 5 s to 2 minutes apart, and a server may ask for up to a day.
    A worker that is silent for `lost_after` seconds is taken for dead; a run's first turn always
    has 20. A caller does not know the type of `output`, so it gets the answer as JSON.
    """
    if not (isinstance(name, str) and name):
        raise TypeError('A durable agent starts with its name, as in durable("support", request).')
    if not isinstance(retry, Schedule | None):
        raise TypeError("retry= takes None or a Schedule, as in Schedule.fixed(1).take(3).")
    if concurrency > _MAX_CONCURRENCY:
        raise ValueError(f"concurrency can be at most {_MAX_CONCURRENCY} on Temporal.")
    if not _MIN_LOST_AFTER <= lost_after < math.inf:
        raise ValueError(f"lost_after must be a number of seconds, {_MIN_LOST_AFTER:g} or more.")
    run = agent(request, toolkit, output=output, max_steps=max_steps, concurrency=concurrency)
    shape = None if output is None else Shape(output, toolkit)
    settings = Settings(max_steps, concurrency, lost_after)
    return DurableAgents({name: Definition(request, toolkit, shape, settings, retry)}, run.requires)
