"""Turns Ctrl-C, SIGTERM, SIGHUP and a closed stdout into cancellation."""

import signal
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar

import trio

from .._errors import Stopped
from .output import Output

T = TypeVar("T")

_SIGNALS = [one for one in signal.Signals if one.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_STUCK_SECONDS = 0.2


class Signals:
    def __init__(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        self._scope = trio.CancelScope()
        self._on_ctrl_c: Callable[[], None] | None = None
        self._unanswered_since: float | None = None
        self._stopped_by = int(signal.SIGINT)

    @contextmanager
    def on_ctrl_c(self, action: Callable[[], None]) -> Iterator[None]:
        """In this block Ctrl-C calls `action`, in Trio's thread, and does not end the command."""
        previous, self._on_ctrl_c = self._on_ctrl_c, action
        try:
            yield
        finally:
            self._on_ctrl_c = previous

    def _receive(self, signum: int, _frame: object) -> None:
        if self._unanswered_since is None:
            self._unanswered_since = time.monotonic()
        elif (
            time.monotonic() - self._unanswered_since > _STUCK_SECONDS
            and not trio.lowlevel.currently_ki_protected()
        ):
            # An async tool is blocking the loop, where no cancellation can reach it.
            raise KeyboardInterrupt
        # Chosen now: by the time Trio gets to it, the next turn may have begun.
        self._soon(self._answer, signum, self._on_ctrl_c if signum == signal.SIGINT else None)

    def _answer(self, signum: int, action: Callable[[], None] | None) -> None:
        self._unanswered_since = None
        if action is not None:
            action()
        else:
            self._stopped_by = signum
            self._scope.cancel()

    def _soon(self, function: Callable[..., None], *args: object) -> None:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(function, *args)


@contextmanager
def ignoring_ctrl_c() -> Iterator[None]:
    """The kernel drops it as it is typed. A handler could run late, when other work has begun."""
    previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def run_until_signal(work: Callable[[Signals], Awaitable[T]], output: Output) -> T:
    """Run `work` under Trio. A signal cancels it, lets it clean up, and then raises `Stopped`."""

    async def supervise() -> T:
        signals = Signals()
        output.on_failure = lambda: signals._soon(signals._scope.cancel)
        with ExitStack() as handlers, signals._scope:
            for signum in _SIGNALS:
                if signal.getsignal(signum) is not signal.SIG_IGN:  # as under nohup
                    previous = signal.signal(signum, signals._receive)
                    handlers.callback(signal.signal, signum, previous)
            result = await work(signals)
            await trio.lowlevel.checkpoint()
            return result
        raise Stopped(signals._stopped_by)

    return trio.run(supervise)
