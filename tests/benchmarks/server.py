"""A loopback server that streams a model's replies, scripted by the model's name.

The name lists fields of `Script`, as in `turns=2,calls=2,deltas=50,pace_ms=20`. `GET /stats` gives
counters. It prints one JSON line with its port and certificate, and serves until stdin closes.
"""

import argparse
import asyncio
import itertools
import json
import random
import re
import ssl
import sys
import time
from dataclasses import dataclass
from functools import cache

from job import percentile
from replies import BY_PATH, call_events

MODEL = re.compile(rb'"model":\s*"([^"]*)"')
CONTENT_LENGTH = re.compile(rb"content-length:\s*(\d+)", re.IGNORECASE)
SSE_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)
STAMP = b"0" * 16

stats = {"connections": 0, "requests": 0}
lateness = []


@dataclass(frozen=True)
class Script:
    turns: int = 0  # turns of tool calls before the answer
    calls: int = 1  # parallel calls in each of them
    deltas: int = 1  # text deltas in the answer
    pace_ms: int = 0  # pause before each text delta
    stamped: int = 0  # 1: the answer never ends, and each delta is the time when it was due


@cache
def parse_script(model):
    pairs = (field.split("=") for field in model.decode().split(","))
    return Script(**{key: int(value) for key, value in pairs})


async def answer(protocol, body, writer):
    async def send(data):
        writer.write(data)
        await writer.drain()

    script = parse_script(MODEL.search(body)[1])
    # Counting tool results avoids parsing a history that may be megabytes long.
    turn = body.count(protocol.result_mark) // script.calls
    await send(SSE_HEAD + protocol.begin)
    if turn < script.turns:
        for data in call_events(protocol, turn, script.calls):
            await send(data)
    elif script.stamped:
        await send(protocol.open_text)
        await send_stamps(protocol, script.pace_ms / 1000, writer)
    else:
        await send(protocol.open_text)
        data = protocol.text("xxxx")
        for _ in range(script.deltas):
            if script.pace_ms:
                await asyncio.sleep(script.pace_ms / 1000)
            await send(data)
        await send(protocol.close_text("xxxx" * script.deltas))
    await send(b"0\r\n\r\n")


async def send_stamps(protocol, pace, writer):
    """It keeps to its timetable whatever the client does, as a model would."""
    before, _, after = protocol.text(STAMP.decode()).partition(STAMP)
    for due in itertools.count(time.monotonic() + pace * random.random(), pace):
        await asyncio.sleep(due - time.monotonic())
        if writer.is_closing():
            break
        writer.write(b"%s%016d%s" % (before, due * 1e6, after))
        lateness.append(time.monotonic() - due)


def report():
    late_ms = 1000 * percentile(lateness, 99) if lateness else 0
    lateness.clear()
    return json.dumps({**stats, "cpu_s": time.process_time(), "late_ms": late_ms}).encode()


async def serve(reader, writer):
    is_new = True
    try:
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            length = CONTENT_LENGTH.search(head)
            body = await reader.readexactly(int(length[1]) if length else 0)
            if protocol := BY_PATH.get(path := head.split(b" ", 2)[1]):
                stats["requests"] += 1
                stats["connections"] += is_new
                is_new = False
                await answer(protocol, body, writer)
            else:  # it also stands in for a collector of traces
                body = report() if path == b"/stats" else b""
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))
    except (asyncio.IncompleteReadError, asyncio.CancelledError, OSError):
        pass
    finally:
        writer.close()


async def main(tls):
    hello, context = {}, None
    if tls:
        import trustme

        authority = trustme.CA()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        hello["ca"] = authority.cert_pem.bytes().decode()
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=4096, ssl=context)
    hello["port"] = server.sockets[0].getsockname()[1]
    print(json.dumps(hello), flush=True)
    await asyncio.to_thread(sys.stdin.read)
    server.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tls", action="store_true")
    parser.add_argument("--uvloop", action="store_true", help="for many thousand deltas a second")
    options = parser.parse_args()
    if options.uvloop:
        import uvloop

        uvloop.run(main(options.tls))
    else:
        asyncio.run(main(options.tls))
