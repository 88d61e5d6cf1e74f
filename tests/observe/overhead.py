"""Prints the CPU that the operators add: python -m tests.observe.overhead"""

import time
from contextlib import asynccontextmanager

import trio

from tests.observe.support import done, read
from tests.observe.test_otlp import collecting
from tests.support.runs import ask
from uaifx import TextDelta, agent
from uaifx.llm import BaseLanguageModel
from uaifx.observe import all_metrics, otlp, traced


class Instant(BaseLanguageModel):
    def __init__(self, tokens):
        self._events = [*(TextDelta("x") for _ in range(tokens)), done("x")]

    @asynccontextmanager
    async def stream(self, request):
        self._left = iter(self._events)
        yield self

    def __aiter__(self):
        return self

    async def __anext__(self):
        return next(self._left)


async def main():
    plain = agent(ask())
    runs = {"plain": plain, "all_metrics": plain.pipe(all_metrics), "traced": plain.pipe(traced())}
    for unit, tokens, repeats in (("token", 100_000, 1), ("run", 1, 300)):
        times = {name: [] for name in runs}
        async with collecting() as sink, Instant(tokens).env.provide(otlp(sink.url)) as env:
            for _ in range(5):
                for name, run in runs.items():
                    start = time.process_time()
                    for _ in range(repeats):
                        await read(run, env)
                    times[name].append((time.process_time() - start) / (tokens * repeats))
        for name, found in times.items():
            print(f"{name}: {sorted(found)[2] * 1e6:.1f} µs a {unit}")


if __name__ == "__main__":
    trio.run(main)
