"""The floor: a hand-written loop on httpx and orjson with no validation, retries or errors."""

import ssl
from contextlib import aclosing, asynccontextmanager

from job import PROMPT, SCHEMAS, TIMEOUT, TOOLS, gather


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
async def floor(options):
    import httpx
    import orjson

    url = httpx.URL(f"{options.url}/v1/chat/completions")
    headers = {"authorization": "Bearer dummy", "content-type": "application/json"}
    transport = stack_transport(options.ssl or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))

    async def turn(request, on_text):
        text, calls, pending = [], [], b""
        async with (
            client.stream("POST", url, content=orjson.dumps(request)) as response,
            aclosing(response.aiter_bytes()) as chunks,
        ):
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

    async with httpx.AsyncClient(transport=transport, headers=headers, timeout=TIMEOUT) as client:
        yield run
