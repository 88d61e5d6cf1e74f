"""Shows how far a batch has come, how fast it goes and what it has cost."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from uaifx.agents import Outcome
from uaifx.llm import Usage

from .._text import describe_cost, describe_seconds, describe_usage
from .screen import Screen

_FAILURES_SHOWN = 10
_LINE_SECONDS = 10


class BatchView:
    """A bar on a terminal, and elsewhere a line now and then."""

    def __init__(self, screen: Screen, total: int) -> None:
        self.failed = self.suspended = 0
        self._screen = screen
        self._total = total
        self._done = self._earlier = 0
        self._usage = Usage()
        self._cost: float | None = 0.0
        self._began = self._last_line = time.monotonic()

    @contextmanager
    def showing(self) -> Iterator[None]:
        self._screen.status(self)
        try:
            yield
        finally:
            self._screen.settle()
            self._screen.line(self._summary())

    def count(
        self,
        line: int,
        outcome: Outcome | None,
        reason: str | None,
        usage: Usage,
        cost: float | None,
        was_done_earlier: bool,
    ) -> None:
        self._done += 1
        self._earlier += was_done_earlier
        self._usage += usage
        self._cost = None if cost is None or self._cost is None else self._cost + cost
        if outcome == "suspended":
            self.suspended += 1
        elif reason is not None:
            self.failed += 1
            if self.failed <= _FAILURES_SHOWN:
                self._screen.line(f"line {line}: {reason}", "red")
        now = time.monotonic()
        if self._done == self._earlier:  # reading stored answers says nothing of the rate
            self._began = now
        if not self._screen.is_live and now > self._last_line + _LINE_SECONDS:
            self._last_line = now
            self._screen.line(self._figures())

    def __rich__(self) -> RenderableType:
        row = Table.grid(padding=(0, 1))
        figures = Text(self._figures(), no_wrap=True, overflow="crop")
        room = self._screen.console.width - len(figures) - 2
        row.add_row(ProgressBar(self._total, self._done, max(1, min(30, room))), figures)
        return row

    def _figures(self) -> str:
        words = [f"{self._done:,}/{self._total:,}"]
        if self.failed:
            words.append(f"{self.failed:,} failed")
        if new := self._done - self._earlier:
            rate = new / max(time.monotonic() - self._began, 0.001)
            words.append(f"{rate:,.1f}/s" if rate >= 1 else f"{60 * rate:.1f}/min")
            words.append(f"{describe_seconds((self._total - self._done) / rate)} left")
        return ", ".join([*words, f"cost: {describe_cost(self._cost)}"])

    def _summary(self) -> str:
        finished = self._done - self.failed - self.suspended
        earlier = f", {self._earlier:,} of them earlier" if self._earlier else ""
        tokens = f"tokens: {counts}; " if (counts := describe_usage(self._usage)) else ""
        cost = describe_cost(self._cost)
        return f"{finished:,} of {self._total:,} finished{earlier}; {tokens}cost: {cost}"
