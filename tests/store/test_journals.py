"""Conversations, their one writer, and runs that outlive their caller."""

import contextvars
import gc
import json
import signal
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime

import pytest
import trio

from tests.store.support import (
    MODEL,
    Shop,
    child,
    followed,
    held_refund,
    kinds,
    results,
    say,
    sql,
    until_free,
)
from uaifx import Request, Toolkit, agent, tool, tool_call
from uaifx.agents import StaleAnswer, Transcript
from uaifx.llm import ServerError
from uaifx.store import JournalBusy, StoreError, open_store
from uaifx.testing import ScriptedModel


async def test_a_conversation_goes_on_in_another_store(location):
    async with open_store(location) as store:
        first = await Shop().run(store.journal("a"))
    async with open_store(location) as store:
        assert await store.journal("a").history() == first.history
        second = await say(store.journal("a"), "Thanks.")
        assert second.history[:4] == first.history
        assert await store.journal("a").history() == second.history
        assert await store.journal("b").history() == ()


async def test_a_call_is_stored_as_begun_before_it_starts(location):
    seen = []

    def look():
        seen.extend(body.encode() for [body] in sql(location, ENTRIES))

    async with open_store(location) as store:
        await Shop(on_refund=look).run(store.journal("a"))
    assert results(Transcript(seen).history) == ["interrupted"]


ENTRIES = "SELECT body FROM uaifx_entries ORDER BY position"


async def test_a_journal_of_many_pages_comes_back_whole(location):
    async with open_store(location) as store:
        journal = store.journal("a")
        for size in (300_000, 10, 131_072, 70_000):
            state = await say(journal, "é" * size)
        assert await journal.history() == state.history
        assert kinds(await followed(journal)).count("MessageReceived") == 4


async def test_entries_have_their_times(location):
    before = datetime.now(UTC)
    async with open_store(location) as store:
        journal = store.journal("a")
        state = await Shop().run(journal)
        entries, status = await journal.entries(), await journal.status()
    times = [before, *(entry.time for entry in entries), datetime.now(UTC)]
    assert times == sorted(times)
    assert status.updated == entries[-1].time
    assert Transcript(entry.data for entry in entries).history == state.history


async def test_journals_are_listed_by_prefix_and_in_pages(location):
    ids = ["a%", "a/1", "a/2", "a/3", "a_", "ab", "b"]
    async with open_store(location) as store:
        for id in reversed(ids):
            await say(store.journal(id), "Hi.")

        async def listed(**options):
            return [status.id for status in await store.journals(**options)]

        assert await listed() == ids
        assert await listed(prefix="a/") == ["a/1", "a/2", "a/3"]
        assert await listed(prefix="a%") == ["a%"]
        assert await listed(prefix="a/", limit=2) == ["a/1", "a/2"]
        assert await listed(prefix="a/", after="a/2", limit=2) == ["a/3"]
        assert (await store.journal("c").status()).updated is None


async def test_many_runs_share_their_commits(location):
    async def write(journal):
        async with journal.claim(lambda: None) as writer:
            writer.append(b'{"version":1}')
            await writer.commit()

    async with open_store(location) as store:
        async with trio.open_nursery() as nursery:
            for number in range(1100):
                nursery.start_soon(write, store.journal(f"{number:04}"))
        assert [status.id for status in await store.journals()] == [f"{n:04}" for n in range(1100)]
        if location.startswith("postgresql:"):
            [[commits]] = sql(location, "SELECT count(DISTINCT xmin::text) FROM uaifx_entries")
        else:  # SQLite counts them in the header of its index to the log
            index = (await trio.run_process(["cat", f"{location}-shm"], capture_stdout=True)).stdout
            commits = int.from_bytes(index[8:12], sys.byteorder)
        assert 0 < commits < 50


async def test_a_second_run_is_refused_and_stores_nothing(location):
    shop = Shop(held=True)
    async with open_store(location) as store, open_store(location) as other:
        await shop.start(store.journal("a"))
        for journal in (store.journal("a"), other.journal("a")):
            with pytest.raises(JournalBusy, match="'a'"):
                await say(journal, "Me too.")
            with pytest.raises(JournalBusy):
                await journal.store.start(shop.agent(journal), shop.env)
            with pytest.raises(JournalBusy):
                await journal.delete()
        await say(other.journal("b"), "Not held up.")
        shop.go_on.set()
        assert kinds(await followed(other.journal("a"))).count("MessageReceived") == 1


async def test_an_approval_that_two_stores_hold_runs_once(location):
    shop, refused = Shop(needs_approval=True), []

    async def approve(store):
        try:
            await shop.run(store.journal("a"), None, answers=[question.approve()])
        except (JournalBusy, StaleAnswer) as error:
            refused.append(error)

    async with open_store(location) as store, open_store(location) as other:
        assert (await shop.run(store.journal("a"))).outcome == "suspended"
        (question,) = await other.journal("a").questions()
        async with trio.open_nursery() as nursery:
            for one in (store, other) * 4:
                nursery.start_soon(approve, one)
        await approve(other)
        assert (shop.refunds, len(refused)) == (1, 8)
        assert await store.journal("a").questions() == ()


async def test_a_killed_writers_journal_is_free_at_once(location):
    shop = Shop()
    async with child(held_refund, location) as writer, open_store(location) as store:
        journal = store.journal("a")
        assert await writer.line() == "refund"
        assert (await journal.status()).running
        await writer.kill()
        with trio.fail_after(10):  # less than a lease
            await until_free(journal)
        cursor = await store.start(shop.agent(journal, None), shop.env)
        assert kinds(await followed(journal, cursor))[0] == "RunStarted"
        assert results(await journal.history()) == ["interrupted"]
        assert shop.refunds == 0


async def test_what_the_next_run_does_after_a_crash_at_each_step(location):
    """The table of docs/journals.md. A journal is cut after each entry of two whole runs."""
    async with open_store(location) as store:
        whole, shop = store.journal("whole"), Shop(needs_approval=True)
        await shop.run(whole)
        (question,) = await whole.questions()
        await shop.run(whole, None, answers=[question.approve()])
        entries, after = [entry.data for entry in await whole.entries()], {}
        for count in range(2, len(entries) + 1):
            journal, shop = store.journal(str(count)), Shop(needs_approval=True)
            async with journal.claim(lambda: None) as writer:
                for entry in entries[:count]:
                    writer.append(entry)
            state = await shop.run(journal, None)
            last = next(iter(json.loads(entries[count - 1])))
            found = (len(shop.model.requests), shop.refunds, *results(state.history))
            after.setdefault(last, []).append(found)
            if "pending" in found and last in ("result", "ended"):
                assert await journal.questions() == (question,)
    # Requests to the model, refunds, and the call's result.
    assert after["message"] == [(1, 0, "pending")]
    assert after["turn"] == [(0, 0, "pending"), (0, 0, "ok")]
    assert after["answer"] == [(1, 1, "ok")]
    assert after["began"] == [(1, 0, "interrupted")]
    assert after["result"] == [(0, 0, "pending"), (1, 0, "ok")]


async def test_ctrl_c_stops_runs_truly(location):
    async with child(held_refund, location) as writer, open_store(location) as store:
        assert await writer.line() == "refund"
        writer.process.send_signal(signal.SIGINT)
        assert await writer.process.wait() != 0
        assert (await followed(store.journal("a")))[-1].outcome == "cancelled"


async def take_over_from_a_frozen_writer(location, wait_out_the_lease):
    async with child(held_refund, location) as writer, open_store(location) as store:
        journal = store.journal("a")
        assert await writer.line() == "refund"
        writer.process.send_signal(signal.SIGSTOP)
        with pytest.raises(JournalBusy):
            await say(journal, "Anyone there?")
        await wait_out_the_lease(journal)
        await say(journal, "Anyone there?")
        entries = await journal.entries()
        await writer.process.stdin.send_all(b"go on\n")
        writer.process.send_signal(signal.SIGCONT)
        assert "lost the journal 'a'" in await writer.line()  # and no second "refund"
        await writer.process.wait()
        assert await journal.entries() == entries
        assert results(await journal.history()) == ["interrupted"]


async def test_a_frozen_writer_that_wakes_stores_nothing_and_starts_nothing(location):
    async def age_the_lease(journal):
        sql(location, "UPDATE uaifx_processes SET renewed = renewed - 20000000")
        if location.startswith("postgresql:"):  # a server that has just started extends it
            await followed(journal)

    await take_over_from_a_frozen_writer(location, age_the_lease)


@pytest.mark.real_server
async def test_a_lease_ends_within_20_seconds_unless_its_writer_is_awake(location):
    async def wait(journal):
        shop = Shop(held=True)
        async with open_store(location) as awake:
            await shop.start(awake.journal("b"))
            with trio.fail_after(20):
                await until_free(journal)
            await trio.sleep(2)
            assert (await journal.store.journal("b").status()).running

    await take_over_from_a_frozen_writer(location, wait)


async def test_a_writer_that_froze_just_after_its_commit_starts_nothing(path, monkeypatch):
    class Freezer(trio.abc.Instrument):
        """While the call is stored as begun and has not started, the journal is taken over."""

        def before_task_step(self, task):
            if not shop.refunds and sql(path, f"SELECT 1 FROM uaifx_entries WHERE {is_begun}"):
                trio.lowlevel.remove_instrument(self)
                sql(path, "UPDATE uaifx_journals SET claim = 1")
                later = time.time() + 60
                monkeypatch.setattr(time, "time", lambda: later)

    shop, is_begun = Shop(), """body LIKE '{"began"%'"""
    async with open_store(path) as store:
        trio.lowlevel.add_instrument(Freezer())
        with pytest.raises(StoreError, match="lost the journal"):
            await shop.run(store.journal("a"))
    assert shop.refunds == 0


async def test_cancel_reaches_a_run_in_another_process(location):
    async with child(held_refund, location) as writer, open_store(location) as store:
        journal = store.journal("a")
        assert await writer.line() == "refund"
        await journal.cancel()
        assert not (await journal.status()).running
        assert (await followed(journal))[-1].outcome == await writer.line() == "cancelled"
        assert results(await journal.history()) == ["interrupted"]


async def test_cancel_stops_only_the_run_that_it_finds(location):
    async with open_store(location) as store:
        journal = store.journal("a")
        await journal.cancel()
        await Shop(held=True).start(journal)
        await journal.cancel()
        assert (await followed(journal))[-1].outcome == "cancelled"
        shop = Shop(held=True)
        await shop.start(journal)
        await trio.sleep(0.6)  # two polls
        shop.go_on.set()
        assert (await followed(journal))[-1].outcome == "finished"


async def test_a_started_run_outlives_its_caller_and_keeps_its_context(location):
    tenant, seen = contextvars.ContextVar("tenant"), []
    shop = Shop(held=True, on_refund=lambda: seen.append(tenant.get()))

    async def request(journal):
        tenant.set("acme")
        await journal.store.start(shop.agent(journal).map(str), shop.env)
        assert (await journal.history())[0].text == "Refund it."
        nursery.cancel_scope.cancel()

    async with open_store(location) as store:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(request, store.journal("a"))
        shop.go_on.set()
        assert (await followed(store.journal("a")))[-1].outcome == "finished"
    assert seen == ["acme"]


async def test_a_started_run_that_fails_is_logged_and_harms_no_other(location, caplog):
    async with open_store(location) as store:
        run = agent(Request(MODEL, prompt="Hi."), journal=store.journal("a"))
        await store.start(run, ScriptedModel(ServerError("Down.")).env)
        ended = (await followed(store.journal("a")))[-1]
        assert (ended.outcome, ended.error_kind) == ("failed", "server")
        assert (await say(store.journal("b"), "Hi.")).outcome == "finished"
    assert "Down." in caplog.text


async def test_start_refuses_a_run_with_no_journal(path):
    model = ScriptedModel("Hello.")
    async with open_store(path) as store:
        with pytest.raises(ValueError, match="journal="):
            await store.start(agent(Request(MODEL, prompt="Hi.")), model.env)
    assert model.requests == []


@pytest.mark.parametrize("ending", ["return", "error", "cancel"])
async def test_the_end_of_the_block_stops_runs_truly(location, ending):
    with trio.CancelScope() as scope, suppress(KeyError):
        async with open_store(location) as store:
            await Shop(held=True).start(store.journal("a"))
            if ending == "error":
                raise KeyError
            if ending == "cancel":
                scope.cancel()
                await trio.sleep_forever()
    assert "uaifx store" not in [thread.name for thread in threading.enumerate()]
    with pytest.raises(StoreError, match="closed"):
        await store.journal("a").history()
    with pytest.raises(StoreError, match="closed"):
        await Shop().start(store.journal("a"))
    async with open_store(location) as store:
        assert (await followed(store.journal("a")))[-1].outcome == "cancelled"
        assert results(await store.journal("a").history()) == ["interrupted"]


async def test_the_end_of_the_block_stops_a_run_in_an_outer_task(location, nursery):
    shop = Shop(held=True)
    async with open_store(location) as store:
        nursery.start_soon(shop.run, store.journal("a"))
        await shop.begun.wait()
    async with open_store(location) as store:
        assert (await followed(store.journal("a")))[-1].outcome == "cancelled"


async def test_a_run_that_is_cancelled_at_any_step_leaves_its_journal_free_and_true(location):
    async def cancel_after(steps, scope):
        for _ in range(steps):
            await trio.lowlevel.checkpoint()
        scope.cancel()

    async with open_store(location) as store:
        for steps in [*range(12), *(int(1.4**power) for power in range(8, 24))]:
            shop, journal = Shop(), store.journal(str(steps))
            async with trio.open_nursery() as nursery:
                nursery.start_soon(cancel_after, steps, nursery.cancel_scope)
                await shop.run(journal)
                nursery.cancel_scope.cancel()
            stored = results((await say(journal, "Well?")).history)
            assert not shop.refunds or stored in (["ok"], ["interrupted"])


async def test_under_a_mock_clock_the_database_takes_no_time(location, autojump_clock):
    @tool(timeout=2 * 86_400)
    async def wait() -> str:
        """Wait a day."""
        await trio.sleep(86_400)
        return "Waited."

    model = ScriptedModel(tool_call("1", "wait"), "Done.")
    with trio.fail_after(86_401):
        async with open_store(location) as store:
            journal = store.journal("a")
            run = agent(Request(MODEL, prompt="Wait."), Toolkit.make(wait), journal=journal)
            await store.start(run, model.env)
            assert (await followed(journal))[-1].outcome == "finished"
            await Shop(held=True).start(journal)
            await journal.cancel()
            await journal.delete()


def test_a_store_works_inside_asyncio(location):
    import asyncio

    from uaifx.integrations.asyncio import open_guest

    async def main():
        async with open_guest() as guest:
            store = await guest.enter(open_store(location))
            shop = Shop()
            return await guest.run(shop.agent(store.journal("a")).drain(), shop.env)

    assert asyncio.run(main()).outcome == "finished"


async def test_nothing_is_kept_of_a_journal_that_is_not_in_use(path):
    async def use(ids):
        for id in ids:
            await say(store.journal(str(id)), "Hi.")
            await followed(store.journal(str(id)))
        gc.collect()
        return sum(str(type(one).__module__).startswith("uaifx") for one in gc.get_objects())

    async with open_store(path) as store:
        before = await use(range(10))
        assert await use(range(10, 60)) - before < 25
