"""A sliding window of starts."""

from collections import deque

import trio


class RateWindow:
    """At most `starts` in any `per` seconds, first come first served."""

    __slots__ = ("_per", "_queue", "_starts")

    def __init__(self, starts: int, per: float) -> None:
        self._queue = trio.StrictFIFOLock()
        self._starts: deque[float] = deque(maxlen=starts)
        self._per = per

    async def wait(self) -> None:
        """A checkpoint. If it is cancelled, none of the allowance was used."""
        async with self._queue:
            if self._starts and self._starts[-1] > trio.current_time():
                self._starts.clear()  # they are on the clock of an earlier `trio.run`
            if len(self._starts) == self._starts.maxlen:
                await trio.sleep_until(self._starts[0] + self._per)
            self._starts.append(trio.current_time())

    @property
    def idle(self) -> bool:
        """Whether a new window would behave the same."""
        recent = self._starts and self._starts[-1] + self._per > trio.current_time()
        return not recent and not self._queue.locked()
