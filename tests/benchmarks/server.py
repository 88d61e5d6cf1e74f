"""Loopback server that streams OpenAI Chat Completions, scripted by model name.

The model name is a comma-separated list of `Script` fields, for example
`turns=2,calls=2,deltas=50,pace_ms=20`. `GET /stats` returns counters.

Prints one JSON line with its port, then serves until stdin closes.
`--tls` needs the `trustme` package and adds the CA certificate to that line.
"""

import argparse
import asyncio
import json
import re
import ssl
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

MODEL = re.compile(rb'"model":\s*"([^"]*)"')
CONTENT_LENGTH = re.compile(rb"content-length:\s*(\d+)", re.IGNORECASE)
SSE_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)

stats = {"connections": 0, "open": 0, "requests": 0, "bytes_in": 0, "bytes_out": 0}


@dataclass(frozen=True)
class Script:
    turns: int = 0  # tool-calling turns before the answer
    calls: int = 1  # parallel tool calls in each of them
    deltas: int = 1  # text deltas in the answer
    size: int = 4  # characters per delta
    pace_ms: int = 0  # pause before each text delta
    cut: int = 0  # 1: end the body cleanly with no finish_reason and no [DONE]
    linger_ms: int = 0  # pause between [DONE] and the end of the body


@cache
def parse_script(model: bytes) -> Script:
    pairs = (field.split("=") for field in model.decode().split(","))
    return Script(**{key: int(value) for key, value in pairs})


def chunk(data: str) -> bytes:
    payload = f"data: {data}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(payload), payload)


def envelope(**fields: object) -> bytes:
    body = {
        "id": "chatcmpl-0123456789abcdefghijklmnopqrs",
        "object": "chat.completion.chunk",
        "created": 1_700_000_000,
        "model": "bench",
        "service_tier": "default",
        "system_fingerprint": "fp_0123456789",
    }
    return chunk(json.dumps(body | fields, separators=(",", ":")))


def event(delta: dict, finish: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
    return envelope(choices=[choice], usage=None)


@cache
def tool_events(turn: int, calls: int) -> list[bytes]:
    def generate() -> Iterator[bytes]:
        for index in range(calls):
            head = {
                "index": index,
                "id": f"call_{turn}_{index}",
                "type": "function",
                "function": {"name": f"tool_{index}", "arguments": ""},
            }
            yield event({"tool_calls": [head]})
            for piece in ('{"query":"some', ' words",', f'"limit":{turn}}}'):
                part = {"index": index, "function": {"arguments": piece}}
                yield event({"tool_calls": [part]})

    return list(generate())


START = event({"role": "assistant", "content": ""})
FINISH = {reason: event({}, reason) for reason in ("stop", "tool_calls")}
USAGE = envelope(
    choices=[],
    usage={"prompt_tokens": 10, "completion_tokens": 10, "total_tokens": 20},
)


async def complete(body: bytes, writer: asyncio.StreamWriter) -> None:
    async def send(data: bytes) -> None:
        stats["bytes_out"] += len(data)
        writer.write(data)
        await writer.drain()

    script = parse_script(MODEL.search(body)[1])
    # Counting tool results avoids parsing a history that may be megabytes long.
    turn = body.count(b'"tool_call_id"') // script.calls
    await send(SSE_HEAD + START)
    if turn < script.turns:
        reason = "tool_calls"
        for data in tool_events(turn, script.calls):
            await send(data)
    else:
        reason = "stop"
        data = event({"content": "x" * script.size})
        for _ in range(script.deltas):
            if script.pace_ms:
                await asyncio.sleep(script.pace_ms / 1000)
            await send(data)
    if not script.cut:
        await send(FINISH[reason] + USAGE + chunk("[DONE]"))
    if script.linger_ms:
        await asyncio.sleep(script.linger_ms / 1000)
    await send(b"0\r\n\r\n")


async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    counted = False
    try:
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            if head.startswith(b"GET /stats"):
                body = json.dumps(stats).encode()
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % len(body))
                writer.write(body)
                continue
            if not counted:
                counted = True
                stats["connections"] += 1
                stats["open"] += 1
            body = await reader.readexactly(int(CONTENT_LENGTH.search(head)[1]))
            stats["requests"] += 1
            stats["bytes_in"] += len(body)
            await complete(body, writer)
    except (asyncio.IncompleteReadError, asyncio.CancelledError, OSError):
        pass
    finally:
        stats["open"] -= counted
        writer.close()


async def main(tls: bool) -> None:
    hello, context = {}, None
    if tls:
        import trustme

        authority = trustme.CA()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        hello["ca"] = authority.cert_pem.bytes().decode()
    server = await asyncio.start_server(handle, "127.0.0.1", 0, backlog=4096, ssl=context)
    hello["port"] = server.sockets[0].getsockname()[1]
    print(json.dumps(hello), flush=True)
    await asyncio.to_thread(sys.stdin.read)
    server.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tls", action="store_true")
    asyncio.run(main(parser.parse_args().tls))
