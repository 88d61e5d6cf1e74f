"""Trying a law on many examples."""

from collections.abc import Callable
from typing import Any

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st


class LawBroken(AssertionError):
    """`law` is the sentence that did not hold."""

    def __init__(self, law: str, evidence: str) -> None:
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
