"""The calls that a client has under way, so that closing it ends them."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import trio

from uaifx.effect import open_plain_nursery


class InFlight:
    """A call runs in its caller's task, which may outlive the client's block."""

    __slots__ = ("aborts", "closed")

    def __init__(self) -> None:
        self.aborts: set[Callable[[], Awaitable[None]]] = set()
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

        async def abort() -> None:
            scope.cancel()

        self.check()
        self.aborts.add(abort)
        try:
            with trio.CancelScope() as scope:
                yield
        finally:
            self.aborts.discard(abort)
        if scope.cancelled_caught:
            raise trio.ClosedResourceError("The client was closed during this call.")

    async def aclose(self) -> None:
        """End every call, also under cancellation."""
        self.closed = True
        if self.aborts:
            # All at once, or a queued request could take the slot that another gives up.
            with trio.CancelScope(shield=True):
                async with open_plain_nursery() as nursery:
                    for abort in self.aborts:
                        nursery.start_soon(abort)
