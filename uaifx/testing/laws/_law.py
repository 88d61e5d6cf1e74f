"""Trying a law on many examples."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

Law: TypeAlias = Literal[
    # Of tools
    "valid arguments give a result or a ToolFailure",
    "invalid arguments are refused",
    "an idempotent call can be repeated",
    # Of middleware
    "middleware does not crash",
    "middleware does not crash on invalid arguments",
    "a call is not edited in place",
    "a tool that is not idempotent runs at most once",
    "a suspended call stays pending",
    "transparent middleware changes no result",
    # Of adapters
    "only a ModelError is raised",
    "no error shows the key",
    "a whole reply gives a turn",
    "a cut reply raises",
    "splits make no difference",
    "events end in one turn or one error",
    "the events add up to the turn",
    "a turn can be saved and sent",
    "any history can be sent",
    "preparing is pure",
    "no text is lost",
]


class LawBroken(AssertionError):
    """`law` is the sentence that did not hold."""

    def __init__(self, law: Law, evidence: str) -> None:
        super().__init__(law, evidence)
        self.law = law

    def __str__(self) -> str:
        return f"A law is broken ({self.law}): {self.args[1]}"


def for_all(
    examples: int | None, **strategies: st.SearchStrategy[Any]
) -> Callable[[Callable[..., None]], None]:
    """Runs the function that it decorates, at once, under the current Hypothesis profile."""
    current = settings()
    patient = settings(
        max_examples=current.max_examples if examples is None else examples,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check={*current.suppress_health_check, HealthCheck.too_slow},
    )
    return lambda law: patient(given(**strategies)(law))()
