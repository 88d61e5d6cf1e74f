"""A time limit that does not count waiting for others."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import trio


class Timer:
    """Enter `scope` to start it."""

    __slots__ = ("_left", "_pauses", "scope")

    def __init__(self, seconds: float | None) -> None:
        self._left = math.inf if seconds is None else seconds
        self._pauses = 0
        self.scope = trio.CancelScope(deadline=trio.current_time() + self._left)

    @contextmanager
    def paused(self) -> Iterator[None]:
        if not self._pauses:
            self._left = self.scope.deadline - trio.current_time()
            self.scope.deadline = math.inf
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self.scope.deadline = trio.current_time() + self._left
