"""The SDK's streamable HTTP client, changed so that it strands no async generator.

The SDK leaves its `async for` over an event stream from the loop's body, by `return` or by an
exception, and keeps no handle on the generators beneath. Here the body always goes on to the next
read, in a cancelled scope, so that `Cancelled` starts in the innermost one and unwinds them all.

The SDK has no public way to do this, which is one reason why its minor version is pinned.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import anyio
import httpx2
import trio
from mcp.client.streamable_http import StreamableHTTPTransport
from mcp.shared._context_streams import create_context_streams

from ._lines import MAX_MESSAGE_BYTES


@asynccontextmanager
async def open_streams(url: str, client: httpx2.AsyncClient) -> AsyncIterator[Any]:
    """In place of the SDK's `streamable_http_client`, which cannot be given another transport."""
    transport = _UnwindingTransport(url)
    deliver, incoming = create_context_streams[Any](0)
    outgoing, to_post = create_context_streams[Any](0)
    async with deliver, incoming, outgoing, to_post, anyio.create_task_group() as tasks:

        def listen() -> None:
            tasks.start_soon(transport.handle_get_stream, client, deliver)

        tasks.start_soon(transport.post_writer, client, to_post, deliver, outgoing, listen, tasks)
        try:
            yield incoming, outgoing
        finally:
            await transport.terminate_session(client)
            tasks.cancel_scope.cancel()


class _UnwindingTransport(StreamableHTTPTransport):
    def __init__(self, url: str) -> None:
        super().__init__(url, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True)
        self._readers: dict[trio.lowlevel.Task, trio.CancelScope] = {}

    async def handle_get_stream(self, *args: Any, **kwargs: Any) -> None:
        with self._reading():
            await super().handle_get_stream(*args, **kwargs)

    async def _handle_sse_response(self, *args: Any, **kwargs: Any) -> None:
        with self._reading():
            await super()._handle_sse_response(*args, **kwargs)

    async def _handle_sse_event(
        self,
        sse: Any,
        read_stream_writer: Any,
        original_request_id: Any = None,
        resumption_callback: Any = None,
    ) -> bool:
        try:
            answer = await super()._handle_sse_event(
                sse, read_stream_writer, original_request_id, resumption_callback
            )
            done = answer and original_request_id is not None  # the GET stream outlasts answers
        except (trio.Cancelled, anyio.BrokenResourceError, anyio.ClosedResourceError):
            done = True  # a cancellation is only put off: the next read raises it again
        if done:
            self._readers[trio.lowlevel.current_task()].cancel()
        return False

    @contextmanager
    def _reading(self) -> Iterator[None]:
        task = trio.lowlevel.current_task()
        try:
            with trio.CancelScope() as self._readers[task]:
                yield
        finally:
            del self._readers[task]
