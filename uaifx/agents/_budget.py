"""Limits that a run shares with its sub-agents."""

import math

import attrs
import trio
from attrs.validators import ge, optional

from uaifx.effect import Policy
from uaifx.llm import Usage


@attrs.define(eq=False, kw_only=True)
class Budget(Policy):
    """Policy: with `env.with_policy(Budget(...))`, every run under that environment draws on it.

    Steps and tokens are checked before each model turn, so turns under way may overdraw the
    tokens. The time starts with the first run, and at its end the model and tools are cancelled.
    """

    steps: int | None = attrs.field(default=None, validator=optional(ge(0)))
    tokens: int | None = attrs.field(default=None, validator=optional(ge(0)))
    seconds: float | None = attrs.field(default=None, validator=optional(ge(0)))
    steps_used: int = attrs.field(default=0, init=False)
    tokens_used: int = attrs.field(default=0, init=False)
    _deadline: float | None = attrs.field(default=None, init=False, repr=False)

    def deadline(self) -> float:
        """On Trio's clock. The first call starts the time."""
        if self._deadline is None:
            self._deadline = (
                math.inf if self.seconds is None else trio.current_time() + self.seconds
            )
        return self._deadline

    @property
    def spent(self) -> bool:
        used = ((self.steps_used, self.steps), (self.tokens_used, self.tokens))
        return any(limit is not None and amount >= limit for amount, limit in used)

    def charge(self, *, steps: int = 0, usage: Usage | None = None) -> None:
        self.steps_used += steps
        if usage is not None:
            self.tokens_used += (usage.input_tokens or 0) + (usage.output_tokens or 0)
