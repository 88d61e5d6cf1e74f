"""The calls that a client has under way, so that closing it ends them."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio

from uaifx.llm import ModelError


class InFlight:
    """A call runs in its caller's task, which may outlive the client's block."""

    __slots__ = ("_scopes", "closed")

    def __init__(self) -> None:
        self._scopes: set[trio.CancelScope] = set()
        self.closed = False

    def check(self) -> None:
        # Not a `ModelError`, so nothing retries it or falls back.
        if self.closed:
            raise trio.ClosedResourceError(
                "The client was closed. Open it around the nursery whose tasks use it."
            ) from None

    @contextmanager
    def scope(self) -> Iterator[None]:
        """A block that closing interrupts with `trio.ClosedResourceError`."""
        self.check()
        self._scopes.add(scope := trio.CancelScope())
        try:
            with scope:
                yield
        except ModelError:
            self.check()
            raise
        finally:
            self._scopes.discard(scope)
        if scope.cancelled_caught:
            raise trio.ClosedResourceError("The client was closed during this call.")

    def close(self) -> None:
        self.closed = True
        for scope in self._scopes:
            scope.cancel()
