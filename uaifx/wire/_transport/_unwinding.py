"""Ends a body of httpx or httpx2 that was left early. It imports neither."""

from collections.abc import AsyncIterator
from contextlib import suppress

import trio

# One 64 KiB read of a socket holds fewer HTTP chunks than this. A mock may never checkpoint.
_MAX_BUFFERED_CHUNKS = 12_000


async def unwind_body(chunks: AsyncIterator[object]) -> None:
    """Closing the outer generator would strand those inside it. A cancellation that is raised in
    the innermost one unwinds them all. Nobody reads on, so a fault in the rest is of no account."""
    with trio.CancelScope(shield=True) as unwinding, suppress(Exception):
        unwinding.cancel()
        for _ in range(_MAX_BUFFERED_CHUNKS):
            await anext(chunks)
