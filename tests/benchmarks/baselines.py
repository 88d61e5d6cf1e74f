"""Two hand-written agent loops on Trio and orjson, with no validation, retries or error handling.

`direct` is the least that Python on Trio can do: OpenSSL reads the socket and httptools parses,
with no timeout. `on_httpx` is what one would write by hand.
"""

import socket
import ssl
from contextlib import aclosing, asynccontextmanager

from job import PROMPT, SCHEMAS, TIMEOUT, TOOLS, gather

PATH = "/v1/chat/completions"


class DirectConnection:
    def __init__(self, options):
        import httptools

        self.socket = socket.create_connection(("127.0.0.1", options.port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.setblocking(False)
        if options.ssl:  # the first send does the handshake
            self.socket = options.ssl.wrap_socket(
                self.socket, server_hostname="127.0.0.1", do_handshake_on_connect=False
            )
        self.pieces, self.done = [], False
        self.on_body = self.pieces.append
        self.parser = httptools.HttpResponseParser(self)

    def on_message_complete(self):
        self.done = True

    async def post(self, body):
        from trio.lowlevel import wait_readable, wait_writable

        head = f"POST {PATH} HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: {len(body)}\r\n\r\n"
        unsent, self.done = memoryview(head.encode() + body), False
        while unsent:
            try:
                unsent = unsent[self.socket.send(unsent) :]
            except ssl.SSLWantReadError:
                await wait_readable(self.socket)
            except (ssl.SSLWantWriteError, BlockingIOError):
                await wait_writable(self.socket)
        while not self.done:
            await wait_readable(self.socket)
            try:
                data = self.socket.recv(65536)
            except ssl.SSLWantReadError:
                continue
            if not data:
                raise ConnectionError("The server hung up.")
            self.parser.feed_data(data)
            yield b"".join(self.pieces)
            self.pieces.clear()


@asynccontextmanager
async def direct(options):
    idle = []

    @asynccontextmanager
    async def post(body):
        connection = idle.pop() if idle else DirectConnection(options)
        async with aclosing(connection.post(body)) as chunks:
            yield chunks
        idle.append(connection)

    yield agent_loop(post)
    for connection in idle:
        connection.socket.close()


def stack_transport(tls):
    """A stack of idle httpcore connections. httpx's own pool is far slower with many agents."""
    import httpcore
    import httpx

    idle = []

    class Body(httpx.AsyncByteStream):
        def __init__(self, chunks, close):
            self.chunks, self.aclose = chunks, close

        def __aiter__(self):
            return aiter(self.chunks)

    class Stack(httpx.AsyncBaseTransport):
        async def checkout(self, origin):
            while idle:
                connection = idle.pop()
                if not connection.has_expired():
                    return connection
                await connection.aclose()
            return httpcore.AsyncHTTPConnection(origin, ssl_context=tls, keepalive_expiry=60)

        async def handle_async_request(self, request):
            url = request.url
            target = httpcore.URL(
                scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path
            )
            connection = await self.checkout(target.origin)
            response = await connection.handle_async_request(
                httpcore.Request(
                    request.method,
                    target,
                    headers=request.headers.raw,
                    content=request.stream,
                    extensions=request.extensions,
                )
            )

            async def release():
                await response.aclose()
                if connection.is_available():
                    idle.append(connection)

            return httpx.Response(
                response.status, headers=response.headers, stream=Body(response.stream, release)
            )

        async def aclose(self):
            for connection in idle:
                await connection.aclose()

    return Stack()


@asynccontextmanager
async def on_httpx(options):
    import httpx

    url = httpx.URL(options.url + PATH)
    headers = {"authorization": "Bearer dummy", "content-type": "application/json"}
    transport = stack_transport(options.ssl or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))

    @asynccontextmanager
    async def post(body):
        async with (
            client.stream("POST", url, content=body) as response,
            aclosing(response.aiter_bytes()) as chunks,
        ):
            yield chunks

    async with httpx.AsyncClient(transport=transport, headers=headers, timeout=TIMEOUT) as client:
        yield agent_loop(post)


def agent_loop(post):
    import orjson

    async def turn(request, on_text):
        text, calls, pending = [], [], b""
        async with post(orjson.dumps(request)) as chunks:
            async for data in chunks:
                *frames, pending = (pending + data).split(b"\n\n")
                for frame in frames:
                    if frame == b"data: [DONE]":
                        continue
                    for choice in orjson.loads(frame[6:])["choices"]:
                        if content := choice["delta"].get("content"):
                            text.append(content)
                            await on_text(content)
                        for part in choice["delta"].get("tool_calls", ()):
                            piece = part["function"]
                            if "id" in part:
                                function = {"name": piece["name"], "arguments": ""}
                                calls.append(
                                    {"id": part["id"], "type": "function", "function": function}
                                )
                            calls[part["index"]]["function"]["arguments"] += piece["arguments"]
        return "".join(text), calls

    async def call_tool(call):
        function = call["function"]
        content = await TOOLS[function["name"]](**orjson.loads(function["arguments"].encode()))
        return {"role": "tool", "tool_call_id": call["id"], "content": content}

    async def run(model, on_text):
        messages = [{"role": "user", "content": PROMPT}]
        request = {
            "model": model,
            "messages": messages,
            "tools": SCHEMAS,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        while True:
            text, calls = await turn(request, on_text)
            if not calls:
                return text
            messages.append({"role": "assistant", "tool_calls": calls})
            messages += await gather("trio", call_tool, calls)

    return run
