"""Run one contender on one workload, check its result, and print one JSON line."""

import argparse
import http.client
import importlib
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

import baselines
import contenders
import job
import journal_langgraph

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
    **dict.fromkeys(
        ("uaifx", "responses", "messages", "fallback", "throttle", "traced", "journal"),
        (contenders.uaifx_agent, "trio"),
    ),
    "asyncio": (contenders.uaifx_agent, "asyncio"),
    "uvloop": (contenders.uaifx_agent, "uvloop"),
    "direct": (baselines.direct, "trio"),
    "httpx": (baselines.on_httpx, "trio"),
    "pydantic-ai": (contenders.pydantic_ai_peer, "asyncio"),
    "openai-agents": (contenders.openai_agents_peer, "asyncio"),
    "langgraph": (journal_langgraph.langgraph_peer, "asyncio"),
}

DEFAULT_N = {"stream": 20_000, "crowd": 30, "loop": 50, "swarm": 300, "cold": 1, "capacity": 15}
WARM_UP = "turns=2,calls=2,deltas=20"


def plan(workload, n):
    """Return (agents, server script, unit name, unit count)."""
    swarm = {"turns": 2, "calls": 2, "deltas": 50, "pace_ms": 20}
    return {
        "stream": (1, {"deltas": n}, "µs a delta", n / 1e6),
        "crowd": (n, {"deltas": 200, "pace_ms": 20}, "µs a delta", 200 * n / 1e6),
        "loop": (1, {"turns": n, "calls": 4, "deltas": 1}, "ms a turn", (n + 1) / 1e3),
        "swarm": (n, swarm, "ms an agent", n / 1e3),
        "cold": (1, {"deltas": 1}, "ms", 1 / 1e3),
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
    command = [options.server_python, str(Path(__file__).with_name("server.py"))]
    if options.tls:
        command.append("--tls")
    if options.workload == "capacity":
        command.append("--uvloop")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        if options.workload == "capacity" and hasattr(os, "sched_setaffinity"):
            cores = sorted(os.sched_getaffinity(0))
            os.sched_setaffinity(0, cores[:1])
            os.sched_setaffinity(server.pid, cores[1:] or cores)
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
            await run(WARM_UP, on_text)
            streamed = job.tool_runs = 0
            before = server_stats(options)
            start = clocks()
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
        "cpu": round(cpu / count, 3),
        "unit": unit,
        "wall_s": round(wall, 3),
        "peak_mb": peak_rss_mb(),
        **{key: after[key] - before.get(key, 0) for key in ("connections", "requests")},
    }


async def find_capacity(options):
    """Add endless streams in steps of a fifth, until their deltas come too late."""
    sleep = importlib.import_module(options.loop).sleep
    delays, steps, flowing = [], [], set()

    async def stream(number):
        async def on_text(stamp):
            flowing.add(number)
            delays.append(time.monotonic() - int(stamp) / 1e6)

        await run("stamped=1,pace_ms=20", on_text)
        raise AssertionError("an endless stream ended")

    async def window(streams):
        before, began = server_stats(options), clocks()
        delays.clear()
        await sleep(2)
        cpu, wall = (now - then for now, then in zip(clocks(), began, strict=True))
        seen, after = len(delays), server_stats(options)
        return {
            "streams": streams,
            "p99_ms": 1000 * job.percentile(delays, 99),
            "deltas_a_second": seen / wall,
            "cpu": cpu / wall,
            "server_cpu": (after["cpu_s"] - before["cpu_s"]) / wall,
            "server_late_ms": after["late_ms"],
        }

    async def ramp(start):
        streams = options.n
        while not steps or steps[-1]["p99_ms"] < job.DELAY_LIMIT_MS:
            for number in range(len(flowing), streams):
                start(stream, number)
                await sleep(0.002)
            while len(flowing) < streams:
                await sleep(0.05)
            await sleep(0.5)
            windows = [await window(streams)]
            if windows[0]["p99_ms"] >= job.DELAY_LIMIT_MS:  # one hiccup must not end the search
                windows += [await window(streams), await window(streams)]
            steps.append(sorted(windows, key=lambda one: one["p99_ms"])[len(windows) // 2])
            streams = round(streams * 1.2)
        finish(steps)

    async def ignore(text):
        pass

    async with CONTENDERS[options.contender][0](options) as run:
        await run(WARM_UP, ignore)
        if options.loop == "trio":
            async with importlib.import_module("trio").open_nursery() as nursery:
                await ramp(nursery.start_soon)
        else:
            async with importlib.import_module("asyncio").TaskGroup() as group:
                await ramp(lambda function, number: group.create_task(function(number)))


def finish(result, status=0):
    print(json.dumps(result), flush=True)
    os._exit(status)  # the server exits when its stdin closes


def run_on(loop, function, *args):
    if loop == "trio":
        import trio

        return trio.run(function, *args)
    return importlib.import_module(loop).run(function(*args))


def parse_options(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contender", choices=CONTENDERS)
    parser.add_argument("workload", choices=DEFAULT_N)
    parser.add_argument("-n", type=int, help="deltas, streams, turns or agents")
    parser.add_argument("--tls", action="store_true")
    parser.add_argument("--cap", type=int, default=600, help="wall-clock limit in seconds")
    parser.add_argument("--server-python", default=sys.executable)
    options = parser.parse_args(argv)
    options.n = options.n or DEFAULT_N[options.workload]
    options.loop = CONTENDERS[options.contender][1]
    return options


def main():
    options = parse_options()
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65_536), hard))

    signal.signal(signal.SIGALRM, lambda *_: finish({"timed_out": True}, 1))
    signal.alarm(options.cap)
    with serving(options):
        if options.workload == "capacity":
            run_on(options.loop, find_capacity, options)
        result = run_on(options.loop, measure, options, clocks())
    print(json.dumps(result, ensure_ascii=False))


if __name__ == "__main__":
    main()
