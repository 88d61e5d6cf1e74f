"""How long to wait between attempts."""

import itertools
import math
import random
from collections.abc import Iterator
from typing import final

import attrs
from attrs.validators import ge, le, optional

from uaifx._frozen import frozen


@final
@frozen
class Schedule:
    """A reusable sequence of delays in seconds: `Schedule.exponential(0.5).jittered().take(3)`."""

    first: float = attrs.field(validator=ge(0))
    factor: float = attrs.field(default=1.0, validator=ge(1))
    max_delay: float = attrs.field(default=math.inf, validator=ge(0))
    jitter: float = attrs.field(default=0.0, validator=[ge(0), le(1)])
    retries: int | None = attrs.field(default=None, validator=optional(ge(0)))

    @staticmethod
    def fixed(delay: float) -> "Schedule":
        """Equal delays, without end."""
        return Schedule(delay)

    @staticmethod
    def exponential(first: float, *, factor: float = 2.0, max_delay: float = 30.0) -> "Schedule":
        """Delays that grow by `factor` up to `max_delay`, without end."""
        return Schedule(first, factor, max_delay)

    def jittered(self, fraction: float = 0.5) -> "Schedule":
        """Shorten each delay by a random share, up to `fraction`, so that callers spread out."""
        return attrs.evolve(self, jitter=fraction)

    def take(self, retries: int) -> "Schedule":
        """Stop after this many delays. Without it a schedule never ends."""
        return attrs.evolve(self, retries=retries)

    def __iter__(self) -> Iterator[float]:
        delay = self.first
        for _ in itertools.count() if self.retries is None else range(self.retries):
            delay = min(delay, self.max_delay)
            yield delay * (1 - self.jitter * random.random())
            delay *= self.factor
