"""A sliding window, for limits on a rate."""

import math
from collections import deque

import trio


class Use:
    __slots__ = ("amount", "at")

    def __init__(self, at: float, amount: int) -> None:
        self.at = at
        self.amount = amount


class RateWindow:
    """At most `limit` in any `per` seconds. More than that at once goes when nothing else does."""

    __slots__ = ("_per", "_queue", "_uses", "limit", "total")

    def __init__(self, limit: int, per: float) -> None:
        self.limit = limit
        self._per = per
        self._queue = trio.StrictFIFOLock()
        self._uses: deque[Use] = deque()
        self.total = 0

    async def wait(self) -> None:
        """Take one, first come first served. A checkpoint; if it is cancelled, none was taken."""
        async with self._queue:
            while (later := self.full_until(1)) > -math.inf:  # noqa: ASYNC110
                await trio.sleep_until(later)
            self.take(1)

    def full_until(self, amount: int) -> float:
        """When to ask again whether `amount` fits, or -inf if it does now."""
        now, uses = trio.current_time(), self._uses
        # A use in the future is on the clock of an earlier `trio.run`.
        while uses and not (uses[0].amount and uses[0].at <= now < uses[0].at + self._per):
            self.lower(uses.popleft(), 0)
        if uses and self.total + amount > self.limit:
            return uses[0].at + self._per
        return -math.inf

    def take(self, amount: int) -> Use:
        self._uses.append(use := Use(trio.current_time(), amount))
        self.total += amount
        return use

    def lower(self, use: Use, amount: int) -> None:
        """Count `use` as no more than `amount`."""
        returned = max(0, use.amount - amount)
        use.amount -= returned
        self.total -= returned

    @property
    def idle(self) -> bool:
        """Whether a new window would behave the same."""
        recent = self._uses and self._uses[-1].at + self._per > trio.current_time()
        return not recent and not self._queue.locked()
