"""Run one contender on one workload, check its result, and print one JSON line."""

import argparse
import http.client
import json
import os
import resource
import signal
import ssl
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import contenders
import job
from floor import floor

# Nothing may leave the machine: set before any peer is imported.
os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OPENAI_API_KEY="dummy",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    DO_NOT_TRACK="1",
    NO_PROXY="127.0.0.1",
)

HOST = "127.0.0.1"

# name: (contender, event loop). Neither framework starts under Trio.
CONTENDERS = {
    "uaifx": (contenders.uaifx_agent, "trio"),
    "floor": (floor, "trio"),
    "pydantic-ai": (contenders.pydantic_ai_peer, "asyncio"),
    "openai-agents": (contenders.openai_agents_peer, "asyncio"),
}

DEFAULT_N = {"stream": 20_000, "paced": 200, "loop": 50, "swarm": 100, "cold": 1}


def plan(workload, n):
    """Return (agents, server script, unit name, unit count)."""
    return {
        "stream": (1, {"deltas": n}, "us_per_delta", n / 1e6),
        "paced": (10, {"deltas": n, "pace_ms": 20}, "us_per_delta", 10 * n / 1e6),
        "loop": (1, {"turns": n, "calls": 4, "deltas": 1}, "ms_per_turn", (n + 1) / 1e3),
        "swarm": (
            n,
            {"turns": 2, "calls": 2, "deltas": 50, "pace_ms": 20},
            "ms_per_agent",
            n / 1e3,
        ),
        "cold": (1, {"deltas": 1}, "cold_ms", 1 / 1e3),
    }[workload]


def server_stats(options):
    if options.ssl:
        connection = http.client.HTTPSConnection(HOST, options.port, context=options.ssl)
    else:
        connection = http.client.HTTPConnection(HOST, options.port)
    try:
        connection.request("GET", "/stats")
        return json.load(connection.getresponse())
    finally:
        connection.close()


@contextmanager
def serving(options):
    """Start server.py and record its address on `options`."""
    command = [sys.executable, str(Path(__file__).with_name("server.py"))]
    if options.tls:
        command.append("--tls")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        hello = json.loads(server.stdout.readline())
        options.port = hello["port"]
        options.url = f"{'https' if options.tls else 'http'}://{HOST}:{options.port}"
        options.ssl = ssl.create_default_context(cadata=hello["ca"]) if options.tls else None
        yield


def peak_rss_mb():
    if sys.platform == "darwin":
        return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 1)
    # On Linux ru_maxrss survives exec, so it would include the launcher's peak.
    status = Path("/proc/self/status").read_text()
    return round(int(status.partition("VmHWM:")[2].split()[0]) / 2**10, 1)


def clocks():
    return time.process_time(), time.perf_counter()


async def measure(options, start):
    agents, script, unit, count = plan(options.workload, options.n)
    model = ",".join(f"{key}={value}" for key, value in script.items())
    streamed = 0

    async def on_text(text):
        nonlocal streamed
        streamed += len(text)

    async with CONTENDERS[options.contender][0](options) as run:
        before = {}
        if options.workload != "cold":
            await run("turns=2,calls=2,deltas=20", on_text)
            streamed = job.tool_runs = 0
            before = server_stats(options)
            start = clocks()
        warm_rss = peak_rss_mb()
        answers = await job.gather(options.loop, lambda _: run(model, on_text), range(agents))
        cpu, wall = (now - then for now, then in zip(clocks(), start, strict=True))
        after = server_stats(options)

    expected = "xxxx" * script["deltas"]
    assert answers == [expected] * agents, "wrong answer"
    assert streamed == len(expected) * agents, "deltas were not all delivered"
    assert job.tool_runs == agents * script.get("turns", 0) * script.get("calls", 0), (
        "wrong tool count"
    )
    return {
        unit: round(cpu / count, 2),
        "cpu_s": round(cpu, 3),
        "wall_s": round(wall, 3),
        "warm_rss_mb": warm_rss,
        "peak_rss_mb": peak_rss_mb(),
        **{key: after[key] - before.get(key, 0) for key in ("connections", "requests", "bytes_in")},
    }


def run_on(loop, function, *args):
    if loop == "trio":
        import trio

        return trio.run(function, *args)
    import asyncio

    return asyncio.run(function(*args))


def parse_options(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contender", choices=CONTENDERS)
    parser.add_argument("workload", choices=DEFAULT_N)
    parser.add_argument("-n", type=int, help="deltas, turns or agents")
    parser.add_argument("--tls", action="store_true")
    parser.add_argument("--cap", type=int, default=600, help="wall-clock limit in seconds")
    options = parser.parse_args(argv)
    options.n = options.n or DEFAULT_N[options.workload]
    options.loop = CONTENDERS[options.contender][1]
    return options


def main():
    options = parse_options()
    settings = dict(vars(options))
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65_536), hard))

    def give_up(*_):
        result = {
            "timed_out": True,
            "cpu_s": round(time.process_time(), 3),
            "peak_rss_mb": peak_rss_mb(),
        }
        print(json.dumps(settings | result), flush=True)
        os._exit(1)  # The server exits when its stdin closes.

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(options.cap)
    with serving(options):
        result = run_on(options.loop, measure, options, clocks())
    print(json.dumps(settings | result))


if __name__ == "__main__":
    main()
