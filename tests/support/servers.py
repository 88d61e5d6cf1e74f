"""Scripted HTTP servers: one in memory, for the mock clock, and one on a loopback socket.

A reply is a `Response` or just its steps. A step is bytes to send, seconds to wait, or `DROP`.
A reply may also be a function of the parsed request body. The last reply repeats.
"""

import json
import math
from contextlib import asynccontextmanager, suppress

import attrs
import h11
import httpx
import trio

from uaifx import Request, model

DROP = object()
HANG = math.inf


@attrs.frozen
class Response:
    steps: list
    status: int = 200
    headers: dict = attrs.Factory(lambda: {"content-type": "text/event-stream"})


def refusal(status, body, **headers):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return Response([data], status, {k.replace("_", "-"): v for k, v in headers.items()})


@attrs.frozen
class Received:
    url: str
    headers: dict
    body: dict
    time: float


class _Script:
    def __init__(self, *replies):
        self._replies = replies
        self.received = []
        self.open = 0
        """Responses in memory, or connections on a socket, that the client has not closed."""

    def request(self, name="openai-compatible:test", *, api_key=None, **options):
        if "messages" not in options:
            options.setdefault("prompt", "Hi")
        return Request(model(name, base_url=self.url, api_key=api_key), **options)

    def _reply_to(self, url, headers, body):
        self.received.append(Received(url, headers, json.loads(body), trio.current_time()))
        reply = self._replies[min(len(self.received), len(self._replies)) - 1]
        reply = reply(self.received[-1].body) if callable(reply) else reply
        return reply if isinstance(reply, Response) else Response(reply)


class MemoryServer(_Script, httpx.AsyncBaseTransport):
    """For `Client(transport=server)`."""

    url = "http://127.0.0.1/v1"

    async def handle_async_request(self, request):
        reply = self._reply_to(str(request.url), dict(request.headers), request.content)
        self.open += 1
        return httpx.Response(reply.status, headers=reply.headers, stream=_Body(self, reply.steps))


class _Body(httpx.AsyncByteStream):
    def __init__(self, server, steps):
        self._server, self._steps = server, steps

    async def __aiter__(self):
        for step in self._steps:
            await trio.sleep(step if isinstance(step, int | float) else 0)
            if step is DROP:
                raise httpx.ReadError("connection reset")
            if isinstance(step, bytes):
                yield step

    async def aclose(self):
        self._server.open -= 1


class SocketServer(_Script):
    connections = 0
    bytes_sent = 0

    async def serve(self, stream):
        self.connections += 1
        self.open += 1
        try:
            with suppress(trio.BrokenResourceError, h11.RemoteProtocolError):
                http = h11.Connection(h11.SERVER)
                while await self._answer(stream, http):
                    http.start_next_cycle()
        finally:
            self.open -= 1

    async def _answer(self, stream, http):
        head, body = None, b""
        while not isinstance(event := http.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                http.receive_data(await stream.receive_some())
            elif isinstance(event, h11.ConnectionClosed):
                return False
            elif isinstance(event, h11.Request):
                head = event
            else:
                body += event.data
        headers = {name.decode(): value.decode() for name, value in head.headers}
        reply = self._reply_to(head.target.decode(), headers, body)
        if isinstance(reply.steps, list) and reply.steps[:1] == [DROP]:
            return False
        start = h11.Response(status_code=reply.status, headers=list(reply.headers.items()))
        await stream.send_all(http.send(start))
        for step in reply.steps:
            if step is DROP:
                return False
            if isinstance(step, bytes):
                await stream.send_all(http.send(h11.Data(step)))
                self.bytes_sent += len(step)
            else:
                with trio.move_on_after(step):
                    await stream.receive_some()  # returns only when the client hangs up
                    return False
        await stream.send_all(http.send(h11.EndOfMessage()))
        return http.our_state is h11.DONE and http.their_state is h11.DONE


@asynccontextmanager
async def socket_server(*replies, tls=None):
    server = SocketServer(*replies)
    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    port = listeners[0].socket.getsockname()[1]
    server.url = f"{'https' if tls else 'http'}://127.0.0.1:{port}/v1"
    if tls:
        listeners = [trio.SSLListener(one, tls, https_compatible=True) for one in listeners]
    async with trio.open_nursery() as nursery:
        await nursery.start(trio.serve_listeners, server.serve, listeners)
        yield server
        nursery.cancel_scope.cancel()
