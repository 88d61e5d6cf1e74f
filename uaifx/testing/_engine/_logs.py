"""Catches what is logged during a check."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


class Logs(logging.Handler):
    def __init__(self, *, keep: bool = True) -> None:
        super().__init__()
        self.lines: list[str] = []
        self._keep = keep

    def emit(self, record: logging.LogRecord) -> None:
        if self._keep:
            self.lines.append(self.format(record))

    @contextmanager
    def listening(self) -> Iterator[None]:
        """uaifx's records come here alone: thousands of injected failures would bury a report."""
        root, ours = logging.getLogger(), logging.getLogger("uaifx")
        level, ours.propagate, propagated = ours.level, False, ours.propagate
        ours.setLevel(logging.DEBUG)
        for logger in (root, ours):
            logger.addHandler(self)
        try:
            yield
        finally:
            for logger in (root, ours):
                logger.removeHandler(self)
            ours.setLevel(level)
            ours.propagate = propagated
