"""Says what goes wrong in one go at a scenario, and keeps what is found."""

from typing import Literal, NamedTuple, TypeAlias

Moment: TypeAlias = Literal["step", "event", "call", "request"]

PROMISES = {
    1: "nothing outlives its block",
    2: "history is always sendable and true",
    3: "every buffer is bounded",
    4: "failure never looks like success",
    5: "errors are plain and clean",
    6: "requirements are explicit",
    7: "a crash loses no truth",
}


class InjectedFailure(Exception):
    """A failure that the engine itself has caused."""


class Finding(NamedTuple):
    promise: int | None
    """None for a failure of the user's own assertion or invariant."""
    problem: str
    cause: BaseException | None = None

    def __str__(self) -> str:
        if self.promise is None:
            return self.problem
        return f"Promise {self.promise} is broken ({PROMISES[self.promise]}): {self.problem}"


class Referee:
    """Findings are kept, not raised, since the code under test would catch them."""

    finding: Finding | None = None
    tools_may_leave_tasks = False
    """Whether a tool may hand work to a nursery of the user's, where it outlives its run."""

    def due(self, moment: Moment) -> str | None:
        """The upset for this moment, if there is one."""
        return None

    def by_chance(self, rate: float) -> bool:
        return False

    def report(self, promise: int | None, problem: str, cause: BaseException | None = None) -> None:
        """Only the first finding counts."""
        self.finding = self.finding or Finding(promise, problem, cause)
