"""Ends an httpx body that was left early."""

from collections.abc import AsyncIterator
from contextlib import suppress

import trio

# One 64 KiB read of a socket holds fewer HTTP chunks than this. A mock may never checkpoint.
_MAX_BUFFERED_CHUNKS = 12_000


async def unwind_body(chunks: AsyncIterator[bytes]) -> None:
    """Closing the outer generator would strand those inside it. A cancellation that is raised in
    the innermost one unwinds them all."""
    import httpx  # loaded already, by whoever has such a body

    with trio.CancelScope(shield=True) as unwinding, suppress(httpx.RequestError, OSError):
        unwinding.cancel()
        for _ in range(_MAX_BUFFERED_CHUNKS):
            if await anext(chunks, None) is None:
                break
