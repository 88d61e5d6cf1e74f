"""What a journal costs on SQLite, with durable commits. Prints each figure beside its target."""

import argparse
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import trio
from compare import interleaved, median, print_head, print_row
from job import PROMPT, TOOLS
from measure import parse_options, serving

from uaifx import Client, Env, Request, Toolkit, agent, dump_history, model, tool
from uaifx.agents import entries_for
from uaifx.store import open_store
from uaifx.testing import ScriptedModel


def row(what, ours, other, target):
    ratio = ours / other
    verdict = "met" if ratio <= target else "missed"
    print_row(what, f"{ours:,.4g}", f"{other:,.4g}", f"{ratio:.3g}", f"{target:.3g}", verdict)


def loop():
    found = interleaved(["loop", "-n", "50"], {"uaifx": 9, "journal": 9, "langgraph": 3})
    ours = median(found["journal"])
    row("50 turns, ms of CPU a turn, against no journal", ours, median(found["uaifx"]), 2)
    row("The same, against LangGraph", ours, median(found["langgraph"]), 1 / 7)


def swarm():
    found = interleaved(["swarm", "-n", "1000"], {"uaifx": 3, "journal": 3})
    ours, plain = median(found["journal"]), median(found["uaifx"])
    row("1,000 agents, ms of CPU each, against no journal", ours, plain, 1.5)


async def long_run(url, path):
    target = model("openai-chat:turns=500,calls=4", base_url=f"{url}/v1", api_key="dummy")
    toolkit = Toolkit.from_iterable(map(tool, TOOLS.values()))
    async with Client() as client, open_store(path) as store:
        request = Request(target, prompt=PROMPT)
        run = agent(request, toolkit, max_steps=501, journal=store.journal("long"))
        state = await run.drain().run(client.env)
    assert state.outcome == "finished"
    return state.history


def size():
    options = parse_options(["journal", "loop"])
    with serving(options), TemporaryDirectory() as folder:
        history = trio.run(long_run, options.url, f"{folder}/runs.db")
        stored = sum(file.stat().st_size for file in Path(folder).iterdir())
    plain = len(dump_history(history).encode())
    row("500 turns, kB of the whole file, against the history", stored / 1e3, plain / 1e3, 2)


async def fill(path, count):
    async def write(ids):
        for id in ids:
            async with store.journal(f"tenant/{id}").claim(lambda: None) as writer:
                for entry in entries:
                    writer.append(entry)

    request = Request(ScriptedModel.model, prompt=PROMPT)
    entries = entries_for((await agent(request).drain().run(ScriptedModel("Done.").env)).history)
    async with open_store(path) as store, trio.open_nursery() as nursery:
        ids = iter(range(count))
        for _ in range(1000):
            nursery.start_soon(write, ids)


async def open_one(path, id):
    """From a closed store to the history, as a command would."""
    began = time.process_time()
    async with open_store(path) as store:
        assert len(await store.journal(f"tenant/{id}").history()) == 2
    return 1000 * (time.process_time() - began)


def among_many():
    with TemporaryDirectory() as folder:
        many, one = f"{folder}/many.db", f"{folder}/one.db"
        trio.run(fill, many, 100_000)
        trio.run(fill, one, 1)
        times = [
            (trio.run(open_one, many, 333 * n), trio.run(open_one, one, 0)) for n in range(300)
        ]
    among, alone = map(statistics.median, zip(*times, strict=True))
    # A tenth is allowed for noise.
    row("Opening one of 100,000, ms of CPU, against the only one", among, alone, 1.1)


async def idle_followers(path, journals, each):
    async def hold(id, task_status):
        async with store.journal(id).claim(lambda: None):
            task_status.started()
            await trio.sleep_forever()

    async def follow(id):
        await nursery.start(hold, id)
        for _ in range(each):
            nursery.start_soon(other.journal(id).follow().drain().run, Env.empty())

    async with open_store(path) as store, open_store(path) as other, trio.open_nursery() as nursery:
        async with trio.open_nursery() as starting:
            for id in range(journals):
                starting.start_soon(follow, str(id))
        await trio.sleep(2)
        began = time.process_time()
        await trio.sleep(5)
        share = (time.process_time() - began) / 5
        nursery.cancel_scope.cancel()
    return share


def followers():
    with TemporaryDirectory() as folder:
        share = trio.run(idle_followers, f"{folder}/runs.db", 1000, 5)
    what = "5,000 followers that wait on 1,000 runs of another store, % of a core"
    print_row(what, f"{100 * share:.2g}", *[""] * 4)


PARTS = {part.__name__: part for part in (loop, swarm, size, among_many, followers)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parts = parser.parse_args().only
    print_head("Measure", "With a journal", "Against", "Ratio", "At most", "Target")
    for part in parts:
        PARTS[part]()


if __name__ == "__main__":
    main()
