"""Readers. A second store stands for another process, with which it shares as little."""

import time
from typing import Never

import pytest
import trio

from tests.store.support import (
    MODEL,
    NO_SERVICES,
    Shop,
    Speaker,
    child,
    followed,
    held_refund,
    kinds,
    next_text,
    say,
    sql,
)
from uaifx import Request, ToolContext, Toolkit, ToolProgress, agent, tool, tool_call
from uaifx.store import InvalidCursor, StoreError, open_store
from uaifx.testing import ScriptedModel

ONE_REFUND = [
    "RunStarted",
    "MessageReceived",
    "TurnComplete",
    "ToolStarted",
    "ToolOutput",
    "TurnComplete",
    "RunEnded",
]


async def test_every_cursor_gives_the_rest_with_no_gap_and_no_repeat(location):
    async with open_store(location) as store, open_store(location) as other:
        await Shop().run(store.journal("a"))
        await Shop().run(store.journal("a"))
        async with store.journal("a").follow().open(NO_SERVICES) as events:
            cursors, seen = [events.state.cursor], []
            async for event in events:
                cursors.append(events.state.cursor)
                seen.append(event)
        assert kinds(seen) == ONE_REFUND * 2
        for count, cursor in enumerate(cursors):
            assert await followed(other.journal("a"), cursor) == seen[count:]
        assert await followed(other.journal("unknown")) == []


async def test_start_and_status_give_the_cursor_of_the_run(location):
    shop = Shop(held=True)
    async with open_store(location) as store, open_store(location) as other:
        journal = other.journal("a")
        await say(journal, "Hi.")
        idle = await journal.status()
        cursor = await shop.start(store.journal("a"))
        running = await journal.status()
        assert (idle.running, idle.run_cursor, running.running) == (False, None, True)
        assert idle.cursor == cursor == running.run_cursor
        shop.go_on.set()
        await followed(journal)
        assert kinds(await followed(journal, cursor)) == ONE_REFUND
        assert kinds(await followed(journal, running.cursor)) == ONE_REFUND[4:]


async def test_a_follower_that_does_not_wait_gets_only_the_past(location):
    shop = Shop(held=True)
    async with open_store(location) as store:
        journal = store.journal("a")
        await shop.start(journal)
        assert len(await journal.follow(wait=False).collect().run(NO_SERVICES)) == 4
        async with journal.follow(wait=False).open(NO_SERVICES) as past:
            shop.go_on.set()
            await followed(journal)
            assert kinds([event async for event in past]) == ONE_REFUND[:4]
        assert kinds(await followed(journal, past.state.cursor)) == ONE_REFUND[4:]


async def test_a_reader_that_comes_back_in_mid_answer_misses_no_text(location):
    speaker = Speaker()
    async with open_store(location) as store, open_store(location) as other:
        cursor = await speaker.start(store.journal("a"))
        for word, reader in zip(["one ", "two ", "three"], [other, store, other], strict=True):
            speaker.say(word)
            async with reader.journal("a").follow(after=cursor).open(NO_SERVICES) as events:
                assert await next_text(events) == word
            cursor = events.state.cursor
        async with other.journal("a").follow().open(NO_SERVICES) as events:
            assert [await next_text(events) for _ in range(3)] == ["one ", "two ", "three"]
        speaker.finish()
        assert kinds(await followed(other.journal("a"), cursor)) == ["TurnComplete", "RunEnded"]
        assert "TextDelta" not in kinds(await followed(other.journal("a")))
        assert sql(location, "SELECT * FROM uaifx_deltas") == []


@pytest.mark.real_server
async def test_text_is_at_most_a_second_late(location):
    speaker, delays = Speaker(), []
    async with open_store(location) as store, open_store(location) as other:
        await speaker.start(store.journal("a"))
        async with other.journal("a").follow().open(NO_SERVICES) as events:
            for _ in range(5):
                speaker.say("word ")
                said = time.monotonic()
                await next_text(events)
                delays.append(time.monotonic() - said)
    assert sorted(delays)[2] < 1  # the median, since a starved machine can hold up any one


async def test_progress_reaches_followers_while_the_call_runs(location):
    @tool
    async def work(ctx: ToolContext[Never, dict]) -> str:
        """Work."""
        await ctx.emit({"percent": 50})
        await trio.sleep_forever()

    async with open_store(location) as store:
        journal = store.journal("a")
        run = agent(Request(MODEL, prompt="Work."), Toolkit.make(work), journal=journal)
        await store.start(run, ScriptedModel(tool_call("1", "work")).env)
        progress = journal.follow().filter(lambda event: isinstance(event, ToolProgress))
        async with progress.open(NO_SERVICES) as events:
            assert await anext(events) == ToolProgress({"percent": 50}, call_id="1", name="work")
    assert sql(location, "SELECT * FROM uaifx_deltas") == []


async def test_progress_of_any_kind_or_amount_harms_no_run(path, autojump_clock):
    endless = []
    endless.append(endless)

    @tool
    async def work(ctx: ToolContext[Never, object]) -> str:
        """Work."""
        for value in (endless, object(), float("nan"), 10**5000, {(1, 2): b"\xff"}, "\ud83d\n"):
            await ctx.emit(value)
        for _ in range(40):
            await ctx.emit("x" * 2**20)
            await trio.sleep(1)
        stored.extend(*sql(path, "SELECT sum(length(body)) FROM uaifx_deltas"))
        return "Worked."

    stored = []
    async with open_store(path) as store:
        journal = store.journal("a")
        run = agent(Request(MODEL, prompt="Work."), Toolkit.make(work), journal=journal)
        await store.start(run, ScriptedModel(tool_call("1", "work"), "Done.").env)
        assert (await followed(journal))[-1].outcome == "finished"
    assert 15 * 2**20 < stored[0] < 18 * 2**20


async def test_a_reader_that_stalls_holds_up_no_run_and_no_other_reader(location):
    shop = Shop(held=True)
    async with open_store(location) as store:
        journal = store.journal("a")
        await shop.start(journal)
        async with journal.follow().open(NO_SERVICES) as stalled:
            first = await anext(stalled)
            shop.go_on.set()
            assert kinds(await followed(journal))[-1] == "RunEnded"
            assert kinds([first, *[event async for event in stalled]]) == ONE_REFUND


async def test_a_cancelled_read_loses_nothing(location):
    shop, seen = Shop(held=True), []
    async with open_store(location) as store, open_store(location) as other:
        await shop.start(store.journal("a"))
        async with other.journal("a").follow().open(NO_SERVICES) as events:
            for attempt in range(100_000):
                with trio.move_on_after(attempt % 20 / 10_000):
                    seen.append(await anext(events))
                if kinds(seen[-1:]) == ["ToolStarted"]:
                    shop.go_on.set()
                if kinds(seen[-1:]) == ["RunEnded"]:
                    break
    assert [kind for kind in kinds(seen) if kind in ONE_REFUND] == ONE_REFUND


async def test_a_thousand_followers_share_what_is_read(location):
    speaker, heard = Speaker(), []

    async def listen(journal, task_status):
        async with journal.follow().open(NO_SERVICES) as events:
            task_status.started()
            heard.append([event async for event in events][-2])

    async with open_store(location) as store, open_store(location) as other:
        await speaker.start(store.journal("a"))
        async with trio.open_nursery() as nursery:
            async with trio.open_nursery() as starting:
                for _ in range(1000):
                    starting.start_soon(nursery.start, listen, other.journal("a"))
            speaker.say("Hello.")
            speaker.finish()
    assert heard[0].turn.text == "Hello."
    assert [id(event) for event in heard] == [id(heard[0])] * 1000


async def test_the_followers_of_a_writer_that_dies_see_its_run_end(location):
    async with child(held_refund, location) as writer, open_store(location) as store:
        assert await writer.line() == "refund"
        async with store.journal("a").follow().open(NO_SERVICES) as events:
            seen = [await anext(events) for _ in range(4)]
            await writer.kill()
            seen += [event async for event in events]
        output, ended = seen[-2:]
        assert (output.result.kind, ended.error_kind) == ("interrupted", "crashed")
        await say(store.journal("a"), "What happened?")
        assert (await followed(store.journal("a")))[: len(seen)] == seen
        assert kinds(await followed(store.journal("a"), events.state.cursor))[0] == "RunStarted"


async def test_a_cursor_fits_only_its_own_journal(location):
    async with open_store(location) as store:
        for id in "ab":
            await say(store.journal(id), "Hi.")
        journal, cursor = store.journal("a"), (await store.journal("a").status()).cursor
        for malformed in ("", "7", f"{cursor}\n", cursor + "9" * 5000, 7):
            with pytest.raises(InvalidCursor):
                journal.follow(after=malformed)
        await journal.delete()
        await say(journal, "Another conversation with the same id.")
        for id in "abc":
            with pytest.raises(InvalidCursor):
                await followed(store.journal(id), cursor)


async def test_a_follower_in_an_outer_task_ends_with_its_store(location):
    async def follow(journal, task_status):
        async with journal.follow().open(NO_SERVICES) as events:
            for _ in range(4):
                await anext(events)
            task_status.started()
            with pytest.raises(StoreError, match="closed"):
                await anext(events)

    async with open_store(location) as store, trio.open_nursery() as nursery:
        await Shop(held=True).start(store.journal("a"))
        async with open_store(location) as other:
            await nursery.start(follow, other.journal("a"))
