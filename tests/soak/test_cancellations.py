"""Random cancellations on real loopback sockets leave nothing behind.

A few hundred by default, and 10,000 with `--real-servers`.
"""

import gc
import os
import random
import sys
from collections import Counter

import pytest
import trio
import trio.testing

from tests.support import chat
from tests.support.runs import results
from tests.support.servers import DROP, HANG, socket_server
from uaifx import Client, IncompleteError, Request, ToolContext, Toolkit, agent, agent_tool, tool

AT_ONCE = 10
PATIENCE = 240
"""Seconds after which the soak stops itself, and fails."""


@tool
async def work(ctx: ToolContext) -> str:
    ctx.nursery.start_soon(trio.sleep_forever)
    await ctx.emit("working")
    return "done"


def reply(body):
    """No run ends by itself, so each is cancelled, or fails on a dropped connection."""
    first, last = body["messages"][0]["content"], body["messages"][-1]
    if first == "Well?":
        return chat.says("Well.")
    if first == "inner":
        return [*chat.says("Helping ", "now.")]
    if last["role"] == "tool":
        return [chat.delta(content="Nearly"), DROP if first == "drop" else HANG]
    return chat.calls(("a", "work", {}), ("b", "helper", {"prompt": "Help."}))


class Canceller(trio.abc.Instrument):
    """Counts each run's own steps, so that cancellations spread over it on any machine."""

    def __init__(self):
        self.runs = {}

    def task_spawned(self, task):
        if run := self.runs.get(trio.lowlevel.current_task()):
            self.runs[task] = run

    def task_exited(self, task):
        self.runs.pop(task, None)

    def after_task_step(self, task):
        if run := self.runs.get(task):
            scope, steps = run
            if next(steps, None) is None:
                scope.cancel()


def census():
    gc.collect()
    return {
        "tasks": trio.lowlevel.current_statistics().tasks_living,
        "descriptors": len(os.listdir("/dev/fd")),
        "blocks": sys.getallocatedblocks(),
    }


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="cannot count descriptors")
async def test_tasks_descriptors_and_memory_stay_level(request):
    rounds = 10_000 if request.config.getoption("--real-servers") else 200
    dice, stages, canceller = random.Random(0), Counter(), Canceller()

    async def one_run():
        prompt = dice.choice(["hang", "hang", "drop"])
        steps, stage = dice.randrange(110), None
        with trio.CancelScope() as scope:
            canceller.runs[trio.lowlevel.current_task()] = scope, iter(range(steps))
            try:
                async with agent(server.request(prompt=prompt), toolkit).open(client.env) as run:
                    async for event in run:
                        if getattr(event, "text", "") == "Nearly" and prompt == "hang":
                            stage, scope.relative_deadline = "stalled", dice.random() / 1000
            except IncompleteError:
                stage = "dropped"
        del canceller.runs[trio.lowlevel.current_task()]
        stages[stage or results(run.state.history).get("b", "asking")] += 1
        return scope.cancelled_caught

    async def soak(cancellations):
        tickets = iter(range(cancellations))

        async def worker():
            for _ in tickets:
                while not await one_run():
                    pass
                server.received.clear()

        async with trio.open_nursery() as nursery:
            for _ in range(AT_ONCE):
                nursery.start_soon(worker)
        assert (await client.generate(server.request(prompt="Well?"))).text == "Well."
        await trio.testing.wait_all_tasks_blocked(0.2)
        # What is still open is idle in the pool: two descriptors and the server's task each.
        assert server.open <= AT_ONCE
        now = census()
        return now["tasks"] - server.open, now["descriptors"] - 2 * server.open, now["blocks"]

    with trio.fail_after(PATIENCE):
        async with socket_server(reply) as server, Client(retry=None) as client:
            inner = Request(server.request().model, system="inner")
            helper = agent_tool("helper", inner, description="Helps.")
            toolkit = Toolkit.make(work, helper)
            trio.lowlevel.add_instrument(canceller)
            tasks, descriptors, blocks = await soak(rounds // 20 + 30)
            tasks_after, descriptors_after, blocks_after = await soak(rounds)
    print(f"{rounds} cancellations: {dict(stages)}, {blocks_after - blocks:+} blocks of memory")
    assert tasks_after == tasks
    assert descriptors_after <= descriptors  # an earlier test's thread may have closed one
    # Idle connections and caches vary by this much. In the full soak, one block a round is more.
    assert blocks_after - blocks < 3000
    assert {"asking", "interrupted", "Helping now.", "stalled", "dropped"} <= set(stages)
