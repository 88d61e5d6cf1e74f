"""A shop whose refunds can be held up. As a program, it is a writer for a test to kill."""

import multiprocessing
import sqlite3
import subprocess
import sys
import warnings
from contextlib import asynccontextmanager, closing
from pathlib import Path

import trio

from uaifx import Env, Request, TextDelta, Toolkit, TurnComplete, agent, tool, tool_call
from uaifx.llm import BaseLanguageModel, Turn, Usage, assistant
from uaifx.store import StoreError, open_store
from uaifx.testing import ScriptedModel

MODEL = ScriptedModel.model
NO_SERVICES = Env.empty()


class Shop:
    """Its model asks for one refund after each prompt, and then says "Done."."""

    def __init__(self, *, held=False, needs_approval=False, on_refund=lambda: None):
        self.refunds = 0
        self.begun, self.go_on = trio.Event(), trio.Event()
        if not held:
            self.go_on.set()

        @tool(needs_approval=needs_approval, timeout=None)
        async def refund() -> str:
            """Refund the order."""
            self.refunds += 1
            on_refund()
            self.begun.set()
            await self.go_on.wait()
            return "Refunded."

        self.toolkit = Toolkit.make(refund)
        self.model = ScriptedModel(self._reply)
        self.env = self.model.env

    def _reply(self, request):
        if request.messages[-1].role == "user":
            return tool_call(f"call-{len(request.messages)}", "refund")
        return "Done."

    def agent(self, journal, prompt="Refund it.", **options):
        request = Request(MODEL) if prompt is None else Request(MODEL, prompt=prompt)
        return agent(request, self.toolkit, journal=journal, **options)

    async def run(self, journal, prompt="Refund it.", **options):
        return await self.agent(journal, prompt, **options).drain().run(self.env)

    async def start(self, journal):
        cursor = await journal.store.start(self.agent(journal), self.env)
        await self.begun.wait()
        return cursor


class Speaker(BaseLanguageModel):
    """Says what the test tells it to, piece by piece, until `finish`."""

    def __init__(self):
        self._send, self._receive = trio.open_memory_channel(float("inf"))
        self._said = ""

    def say(self, text):
        self._said += text
        self._send.send_nowait(TextDelta(text))

    def finish(self):
        self._send.send_nowait(TurnComplete(Turn(assistant(self._said), "stop", Usage(1, 1))))

    @asynccontextmanager
    async def stream(self, request):
        yield self._receive

    async def start(self, journal):
        return await journal.store.start(
            agent(Request(MODEL, prompt="Speak."), journal=journal), self.env
        )


async def say(journal, prompt, reply="Fine."):
    run = agent(Request(MODEL, prompt=prompt), journal=journal)
    return await run.drain().run(ScriptedModel(reply).env)


async def followed(journal, after=None):
    return await journal.follow(after=after).collect().run(NO_SERVICES)


async def until_free(journal):
    while True:
        if not (await journal.status()).running:
            return
        await trio.sleep(0.02)


async def next_text(events):
    while not isinstance(event := await anext(events), TextDelta):
        pass
    return event.text


def kinds(events):
    return [type(event).__name__ for event in events]


def results(history):
    return [getattr(result, "kind", "ok") for message in history for result in message.tool_results]


def sql(location, statement):
    """Behind the store's back."""
    if str(location).startswith("postgresql://"):
        import psycopg

        connection = psycopg.connect(location, autocommit=True)
    else:
        connection = sqlite3.connect(location, isolation_level=None)
    with closing(connection):
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


class Child:
    def __init__(self, process):
        self.process = process
        self._unread = b""

    async def line(self):
        while b"\n" not in self._unread:
            data = await self.process.stdout.receive_some()
            assert data, "the child has ended"
            self._unread += data
        line, _, self._unread = self._unread.partition(b"\n")
        return line.decode()

    async def kill(self):
        self.process.kill()
        with trio.CancelScope(shield=True):
            await self.process.wait()


@asynccontextmanager
async def child(program, location, *, wrapper=()):
    process = await trio.lowlevel.open_process(
        [*wrapper, sys.executable, "-m", __name__, program.__name__, location],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    running = Child(process)
    try:
        yield running
    finally:
        await running.kill()
        with trio.CancelScope(shield=True):
            await process.stdio.aclose()


def tell(line):
    print(line, flush=True)


async def held_refund(store):
    """Waits in its first refund until a line comes. Then the model asks for a second."""
    shop = Shop(held=True, on_refund=lambda: tell("refund"))
    model = ScriptedModel(tool_call("1", "refund"), tool_call("2", "refund"), "Done.")

    async def wait_for_line():
        await trio.lowlevel.wait_readable(sys.stdin)
        shop.go_on.set()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(wait_for_line)
        try:
            tell((await shop.agent(store.journal("a")).drain().run(model.env)).outcome)
        except StoreError as error:
            tell(error)
        nursery.cancel_scope.cancel()


async def held_request(store, max_tokens=1000):
    """Reserves, and never hears from its model."""

    class Silent(Speaker):
        def stream(self, request):
            tell("asked")
            return super().stream(request)

    env = Silent().env.with_policy(store.budget("acme", tokens=1500))
    await agent(Request(MODEL, prompt="Hi.", max_tokens=max_tokens)).drain().run(env)


async def held_long_request(store):
    await held_request(store, 100_000)


async def refunds_until_it_fails(store):
    shop, finished = Shop(), 0
    try:
        while True:
            await shop.run(store.journal("a"), "x" * 5000)
            finished += 1
    except StoreError as error:
        tell(error)
    history = await store.journal("a").history()
    tell(f"{finished} {shop.refunds} {' '.join(results(history))}")


async def forks(store):
    async def write():
        try:
            async with open_store(sys.argv[2]) as own:
                tell((await say(own.journal("b"), "Hi.")).outcome)
        except StoreError as error:
            tell(error)

    warnings.simplefilter("ignore")  # Python and Trio both frown on such a fork
    await say(store.journal("a"), "Hi.")
    forked = multiprocessing.get_context("fork").Process(target=trio.run, args=[write])
    await trio.to_thread.run_sync(forked.start)
    await trio.to_thread.run_sync(forked.join)


async def main(program, location):
    try:
        async with open_store(location) as store:
            await globals()[program](store)
    except StoreError as error:
        tell(error)


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
