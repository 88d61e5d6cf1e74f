"""A script, served over HTTP, so that the real `Client` is in the loop."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Self

import attrs
import h11
import httpx
import trio

from uaifx.client import model
from uaifx.effect import open_plain_nursery
from uaifx.llm import Model, Request, decode_json

from ._chat_server import Response, request_in, response_for
from ._scripted import Script, ScriptLine


class ScriptedServer(httpx.AsyncBaseTransport):
    """Takes the replies of a `ScriptedModel`, and serves them as Chat Completions.

    Pass it as `Client(transport=server)`, which works on a mock clock, or let it `listen`. A
    `ModelError` in the script becomes the response that causes it.
    """

    needs_credentials = False
    model = model("openai-compatible:scripted", base_url="http://127.0.0.1/v1", api_key="")
    """For `Request(server.model, ...)`, when the server is the transport."""

    def __init__(self, *replies: ScriptLine) -> None:
        self._script = Script(replies)
        self.requests: list[Request] = []
        """As far as the wire shows them. It cannot tell the result `"8"` from the result `8`."""
        self.open_responses = 0
        """Those that are neither finished nor closed by the client."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        response = self._respond(request.url.path, request.content)
        served = serve(response, response.chunks, self._closed)
        self.open_responses += 1
        return served

    @asynccontextmanager
    async def listen(self) -> AsyncIterator[Model]:
        """Serve on a loopback port until the block ends. Gives the model to ask."""
        (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
        url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}/v1"
        async with listener, open_plain_nursery() as nursery:
            nursery.start_soon(self._accept, listener, nursery)
            try:
                yield attrs.evolve(self.model, base_url=url)
            finally:
                nursery.cancel_scope.cancel()

    def _closed(self) -> None:
        self.open_responses -= 1

    def _respond(self, path: str, body: bytes) -> Response:
        if not path.partition("?")[0].endswith("/chat/completions"):
            raise AssertionError(
                f"A ScriptedServer speaks Chat Completions, and was asked for {path}. Ask "
                "server.model, or send every request there with Route(client, server.model)."
            )
        self.requests.append(request := request_in(decode_json(body), self.model))
        return response_for(*self._script.answer(request))

    async def _accept(self, listener: trio.SocketListener, nursery: trio.Nursery) -> None:
        while True:
            nursery.start_soon(self._converse, await listener.accept())

    async def _converse(self, stream: trio.SocketStream) -> None:
        http = h11.Connection(h11.SERVER)
        gone = (trio.BrokenResourceError, h11.RemoteProtocolError, httpx.TransportError)
        with stream.socket, suppress(*gone):
            while asked := await _receive(stream, http):
                self.open_responses += 1
                try:
                    await _send(stream, http, self._respond(*asked))
                finally:
                    self._closed()
                if http.our_state is not h11.DONE:
                    return
                http.start_next_cycle()


async def _receive(stream: trio.SocketStream, http: h11.Connection) -> tuple[str, bytes] | None:
    path, body = "", bytearray()
    while True:
        match http.next_event():
            case h11.NEED_DATA:
                http.receive_data(await stream.receive_some())
            case h11.Request(target=target):
                path = target.decode()
            case h11.Data(data=data):
                body += data
            case h11.EndOfMessage():
                return path, bytes(body)
            case _:
                return None


async def _send(stream: trio.SocketStream, http: h11.Connection, response: Response) -> None:
    if response.chunks or response.failure is None:
        head = h11.Response(status_code=response.status, headers=[*response.headers.items()])
        for event in [head, *map(h11.Data, response.chunks)]:
            await stream.send_all(http.send(event) or b"")
    if isinstance(response.failure, httpx.TimeoutException):
        await stream.receive_some()  # silence, until the client hangs up
    if response.failure is not None:
        raise response.failure
    await stream.send_all(http.send(h11.EndOfMessage()) or b"")


def serve(
    response: Response, chunks: Iterable[bytes], closed: Callable[[], None], pause: float = 0
) -> httpx.Response:
    """`response` in memory, with `pause` seconds before each of `chunks`."""
    if response.failure is not None and not response.chunks:
        raise response.failure
    body = _Body(chunks, response.failure, closed, pause)
    return httpx.Response(response.status, headers=response.headers, stream=body)


class _Body(httpx.AsyncByteStream):
    def __init__(
        self,
        chunks: Iterable[bytes],
        failure: Exception | None,
        closed: Callable[[], None],
        pause: float,
    ) -> None:
        self._chunks = iter(chunks)
        self._failure = failure
        self._pause = pause
        self._closed = closed

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        await trio.sleep(self._pause)
        if (chunk := next(self._chunks, None)) is None:
            raise self._failure or StopAsyncIteration
        return chunk

    async def aclose(self) -> None:
        self._closed()
