"""What a store does with its threads, its files and its process."""

import asyncio
import threading
import time

import pytest
import trio

from tests.store.support import NO_SERVICES, Shop, child, followed, forks, results, say
from uaifx import TurnComplete
from uaifx.integrations.asyncio import open_guest
from uaifx.store import StoreError, _sqlite, open_store
from uaifx.store._changes import Claim, Delete, Write
from uaifx.store._reads import Row

NOT_TEXT = Row(0, 0, b"\xff", True)


def store_threads():
    return {thread for thread in threading.enumerate() if thread.name == "uaifx store"}


async def test_many_stores_share_one_file_and_leave_nothing_behind(path):
    async def use(id):
        async with open_store(path) as store:
            await Shop().run(store.journal(id))

    before = store_threads()
    async with trio.open_nursery() as nursery:
        for id in range(30):
            nursery.start_soon(use, str(id))
    async with open_store(path) as store:
        assert len(await store.journals()) == 30
    assert store_threads() == before
    assert [*path.parent.iterdir()] == [path]


async def test_a_store_that_is_cancelled_at_any_step_leaves_no_thread_and_no_lock(path):
    class Canceller(trio.abc.Instrument):
        def before_task_step(self, task):
            if next(steps, None) is None:
                scope.cancel()

    before = store_threads()
    for count in range(0, 80, 3):
        steps, canceller = iter(range(count)), Canceller()
        with trio.CancelScope() as scope:
            trio.lowlevel.add_instrument(canceller)
            async with open_store(path) as store:
                await say(store.journal("a"), "Hi.")
        trio.lowlevel.remove_instrument(canceller)
        assert store_threads() == before
        assert not [*path.parent.glob("*-lock-*")]


async def test_a_store_that_can_get_no_thread_says_so(path, monkeypatch):
    def start(thread):
        raise RuntimeError("can't start new thread")

    async with open_store(path, timeout=1) as store:
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", start)
            with pytest.raises(StoreError, match="new thread"):
                await store.journal("a").history()
        assert await store.journal("a").history() == ()


async def test_a_link_and_a_changed_folder_lead_to_the_same_store(path, monkeypatch):
    (elsewhere := path.parent / "elsewhere").mkdir()
    (elsewhere / "link.db").symlink_to(path)
    monkeypatch.chdir(path.parent)
    async with open_store(path.name) as store:
        monkeypatch.chdir(elsewhere)
        await Shop(held=True).start(store.journal("a"))
        async with open_store("link.db") as linked:
            assert (await linked.journal("a").status()).running
        assert [file.name for file in elsewhere.iterdir()] == ["link.db"]


@pytest.mark.parametrize("is_replaced", [False, True])
async def test_no_call_starts_once_the_file_is_gone(path, is_replaced):
    shop = Shop()
    async with open_store(path) as store:
        await say(store.journal("a"), "Hi.")
        path.unlink()
        if is_replaced:
            path.touch()
        with pytest.raises(StoreError, match="deleted, moved or replaced"):
            await shop.run(store.journal("a"))
    assert shop.refunds == 0


async def test_a_store_whose_lock_file_was_cleaned_away_is_not_taken_for_dead(path):
    async with open_store(path) as store, open_store(path) as other:
        await say(store.journal("a"), "Hi.")
        [lock] = path.parent.glob("*-lock-*")
        lock.unlink()
        await Shop(held=True).start(store.journal("a"))
        assert (await other.journal("a").status()).running


async def test_the_history_of_a_writer_that_ends_while_it_is_read_denies_no_effect(
    path, monkeypatch
):
    asked, ended, living = threading.Event(), threading.Event(), _sqlite._Connection.living

    def living_after_the_end(connection, processes):
        asked.set()
        ended.wait(10)
        return living(connection, processes)

    async def read():
        assert results(await reader.journal("a").history()) == ["ok"]

    shop = Shop()
    monkeypatch.setattr(_sqlite._Connection, "living", living_after_the_end)
    async with open_store(path) as reader, trio.open_nursery() as nursery:
        async with open_store(path) as store, shop.agent(store.journal("a")).open(shop.env) as run:
            async for event in run:
                if isinstance(event, TurnComplete) and not shop.refunds:
                    nursery.start_soon(read)
                    await trio.to_thread.run_sync(asked.wait, 10)
        ended.set()


async def test_a_follower_that_opens_as_its_store_closes_does_not_wait_for_ever(path, monkeypatch):
    async def stall(journal, task_status):
        async with journal.follow().open(NO_SERVICES) as events:
            await anext(events)
            task_status.started()
            await trio.sleep_forever()

    async def follow(journal):
        with pytest.raises(StoreError, match="closed"):
            await followed(journal)
        nursery.cancel_scope.cancel()

    def slowly(connection, processes):
        trio.from_thread.run_sync(asked.set, trio_token=token)
        time.sleep(0.1)
        return set(processes)

    asked, token = trio.Event(), trio.lowlevel.current_trio_token()
    async with open_store(path) as store:
        await Shop(held=True).start(store.journal("a"))
        with trio.fail_after(60):
            async with trio.open_nursery() as nursery, open_store(path) as other:
                await nursery.start(stall, other.journal("a"))
                monkeypatch.setattr(_sqlite._Connection, "living", slowly)
                nursery.start_soon(follow, other.journal("a"))
                await asked.wait()


async def test_a_transaction_that_our_own_code_fails_leaves_nothing_half_done(location):
    async with open_store(location) as store:
        await say(store.journal("a"), "Hi.")
        batch = [Delete("a"), Claim("b", 1), Write("b", 1, 0, 0, 1, [NOT_TEXT], None, True)]
        *_, last = map(store._session.submit, batch)
        with pytest.raises(UnicodeDecodeError):
            await last.result()
        await say(store.journal("c"), "Hi.")
        assert len(await store.journal("a").history()) == 2


async def test_a_forked_process_is_refused_a_file_that_was_open_at_the_fork(path):
    """SQLite would believe that it has the parent's locks, and lose what it writes."""
    async with child(forks, str(path)) as parent:
        assert "fork" in await parent.line()


def test_under_asyncio_the_error_says_what_to_write(path):
    async def outside():
        with pytest.raises(RuntimeError, match="open_guest"):
            await open_store(path).__aenter__()
        async with open_guest() as guest:
            store = await guest.enter(open_store(path))
            journal, shop = store.journal("a"), Shop()
            for call in (
                journal.history,
                journal.cancel,
                journal.delete,
                store.journals,
                store.budget("b", steps=1).refresh,
                lambda: store.start(shop.agent(journal), shop.env),
            ):
                with pytest.raises(RuntimeError, match="open_guest"):
                    await call()

    asyncio.run(outside())
