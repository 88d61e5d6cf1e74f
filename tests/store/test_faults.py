"""Bad input, and databases that fail. Each fault is the real one."""

import itertools
import os
import random
import shutil
import socket
import sqlite3
import stat
import subprocess
import traceback
from contextlib import closing, suppress

import pytest
import trio

from tests.store.support import (
    NO_SERVICES,
    Shop,
    Speaker,
    child,
    followed,
    kinds,
    next_text,
    refunds_until_it_fails,
    results,
    say,
    sql,
)
from tests.support.postgres import PASSWORD
from uaifx import Secret
from uaifx.store import StoreError, open_store

real_server = pytest.mark.real_server


async def opened(location, **options):
    async with open_store(location, **options) as store:
        return await store.journals()


ODD = ["a\0b", "a", "A", "a ", "%", "?", "%s", "{values}", "'; DROP TABLE uaifx_entries; --", "\\"]
ODD += [
    "\\x00",
    "\0",
    "\ud83d",
    "\ud83d\ude00",
    "😀",
    "é",
    "e\u0301",
    "../x\n",
    "1",
    "01",
    "😀" * 256,
]


async def test_ids_and_text_are_only_data(location):
    async with open_store(location) as store:
        for id in ODD:
            await say(store.journal(id), f"<{id}>")
        assert sorted(status.id for status in await store.journals()) == sorted(ODD)
        for id in ODD:
            prompt, _ = await store.journal(id).history()
            assert prompt.text == f"<{id}>".encode("utf-16", "surrogatepass").decode(
                "utf-16", "replace"
            )
            found = {status.id for status in await store.journals(prefix=id)}
            assert found == {other for other in ODD if other.startswith(id)}


async def test_an_id_of_another_size_or_type_is_refused(path):
    async with open_store(path) as store:
        for id in ("", "x" * 257):
            with pytest.raises(ValueError, match="1 to 256 characters"):
                store.journal(id)
        with pytest.raises(TypeError, match="str"):
            store.journal(7)


async def test_a_newer_format_is_refused(location):
    await opened(location)
    sql(location, "UPDATE uaifx_format SET version = 2")
    with pytest.raises(StoreError, match=r"version 2.*Upgrade uaifx"):
        await opened(location)


async def test_no_store_is_made_unless_it_may_be(location, path):
    with pytest.raises(StoreError, match="There is no store"):
        await opened(location, create=False)
    assert not path.exists()


async def test_stores_that_open_a_empty_database_at_once_all_get_it(location):
    async with trio.open_nursery() as nursery:
        for _ in range(6):
            nursery.start_soon(opened, location)
    assert sql(location, "SELECT version FROM uaifx_format") == [(1,)]


@pytest.mark.parametrize("content", ["text", "database"])
async def test_a_file_that_is_not_a_store_is_left_as_it_is(path, content):
    if content == "text":
        path.write_text('{"format": "uaifx.history", "version": 1, "messages": []}')
    else:
        sql(path, "CREATE TABLE orders (id)")
    before = path.read_bytes(), path.stat().st_mode
    with pytest.raises(StoreError, match="not a uaifx store"):
        await opened(path)
    assert (path.read_bytes(), path.stat().st_mode) == before
    assert list(path.parent.iterdir()) == [path]


async def test_a_damaged_file_is_named(path):
    async with open_store(path) as store:
        await say(store.journal("a"), "x" * 50_000)
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(StoreError, match="damaged"):
        await opened(path)


async def test_a_path_that_cannot_be_a_store_is_named(path):
    with pytest.raises(StoreError, match="folder does not exist"):
        await opened(path / "chats.db")
    with pytest.raises(StoreError, match="not a file"):
        await opened(path.parent)


@pytest.mark.parametrize("name", ["a b?mode=ro#%41[x].db", "~/chats.db"])
async def test_a_path_is_only_a_path(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    async with open_store(name) as store:
        monkeypatch.chdir("/")
        await say(store.journal("a"), "Hi.")
    assert os.listdir(tmp_path) == [name.removeprefix("~/")]


@pytest.mark.parametrize(
    "url",
    [
        f"mysql://me:{PASSWORD}@127.0.0.1/chats",
        f"postgresql+psycopg://me:{PASSWORD}@127.0.0.1/chats",
        f"host=127.0.0.1 password={PASSWORD}",
        "sqlite:///chats.db",
        ":memory:",
        "",
    ],
)
async def test_another_kind_of_url_is_refused_and_not_quoted(url):
    with pytest.raises(ValueError, match="a file's path") as raised:
        await opened(url)
    assert PASSWORD not in str(raised.value)


@pytest.mark.parametrize("exists", [False, True])
async def test_files_are_private(path, exists):
    before = os.umask(0)
    try:
        if exists:
            path.touch()
        async with open_store(path) as store:
            await say(store.journal("a"), "Hi.")
            modes = [stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()]
    finally:
        os.umask(before)
    assert modes == [0o600] * 4


async def test_delete_removes_one_conversation_and_frees_its_id(location):
    async with open_store(location) as store:
        kept = await say(store.journal("a/kept"), "Keep this.")
        await Shop().run(store.journal("a"))
        await store.journal("a").delete()
        await store.journal("a").delete()
        assert [status.id for status in await store.journals()] == ["a/kept"]
        assert await store.journal("a/kept").history() == kept.history
        assert len((await say(store.journal("a"), "Anew.")).history) == 2
        for id in ("a", "a/kept"):
            await store.journal(id).delete()
    assert sql(location, "SELECT * FROM uaifx_journals") == []
    assert sql(location, "SELECT * FROM uaifx_entries WHERE body <> ''") == []


def all_bytes(path):
    """By another process, as closing a file here would drop SQLite's locks on it."""
    return subprocess.check_output(["cat", *path.parent.iterdir()])


async def test_delete_leaves_no_bytes_of_the_id_the_prompt_or_the_deltas(path):
    speaker = Speaker()
    async with open_store(path) as store:
        journal = store.journal("private-id")
        await speaker.start(journal)
        speaker.say("private words")
        async with journal.follow().open(NO_SERVICES) as events:
            await next_text(events)
        await journal.cancel()
        await say(journal, "private " * 5000)
        assert b"private" in all_bytes(path)
        await journal.delete()
        assert b"private" not in all_bytes(path)


async def test_delete_leaves_no_bytes_among_other_journals_and_its_room_is_used_again(path):
    """With a plain DELETE, SQLite leaves copies of a few of these in every hundred."""
    chance, written, sizes = random.Random(0), {}, []

    async def write(journal):
        async with journal.claim(lambda: None) as writer:
            for _ in range(20):
                entry = f"<{journal.id}>".encode() * chance.randrange(3, 100)
                written.setdefault(journal.id, []).append(entry)
                writer.append(entry)
                await writer.commit()

    async with open_store(path) as store:
        for wave in range(6):
            async with trio.open_nursery() as nursery:
                for number in range(80):
                    nursery.start_soon(write, store.journal(f"{wave}.{number}"))
            gone = chance.sample(sorted(written), len(written) - 10)
            async with trio.open_nursery() as nursery:
                for id in gone:
                    nursery.start_soon(store.journal(id).delete)
                    del written[id]
            data = all_bytes(path)
            assert [id for id in gone if f"<{id}>".encode() in data] == []
            sizes.append(len(data))
        for id, entries in written.items():
            assert [entry.data for entry in await store.journal(id).entries()] == entries
    assert sizes[-1] < 1.3 * sizes[2]


async def test_a_locked_file_holds_up_no_task_and_starts_no_call(path):
    shop = Shop()
    async with open_store(path, timeout=0.5) as store:
        journal = store.journal("a")
        first = await say(journal, "Hi.")

        async def run():
            async with shop.agent(journal).open(shop.env) as events:
                other.execute("BEGIN IMMEDIATE")
                assert (await journal.history())[:2] == first.history
                [event async for event in events]

        with (
            closing(sqlite3.connect(path, isolation_level=None)) as other,
            pytest.raises(StoreError, match="locked"),
        ):
            await run()
        assert shop.refunds == 0
        assert results((await shop.run(journal, None)).history) == ["ok"]


async def test_delete_says_so_if_another_program_keeps_the_old_bytes(path):
    async with open_store(path, timeout=0.5) as store:
        await say(store.journal("a"), "private")
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.executescript("BEGIN; SELECT * FROM uaifx_entries")
            with pytest.raises(StoreError, match="locked"):
                await store.journal("a").delete()
        await store.journal("a").delete()
        assert b"private" not in all_bytes(path)


async def test_a_lock_that_passes_is_waited_for(path):
    async def let_go():
        await trio.sleep(0.4)
        other.rollback()

    async with open_store(path) as store, trio.open_nursery() as nursery:
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            nursery.start_soon(let_go)
            assert (await Shop().run(store.journal("a"))).outcome == "finished"


def sandbox(*mounts):
    command = ["bwrap", "--dev-bind", "/", "/", "--die-with-parent", *map(str, mounts)]
    if not shutil.which("bwrap") or subprocess.run([*command, "true"]).returncode:
        pytest.skip("needs bwrap")
    return command


@real_server
@pytest.mark.parametrize("kilobytes", [300, 330, 360, 390])
async def test_on_a_full_disk_no_call_starts_unrecorded_and_nothing_is_lost(path, kilobytes):
    small_disk = sandbox("--size", kilobytes * 1024, "--tmpfs", path.parent)
    async with child(refunds_until_it_fails, path, wrapper=small_disk) as writer:
        assert "the disk is full" in await writer.line()
        finished, refunds, *stored = (await writer.line()).split()
    assert 0 < int(finished) <= stored.count("ok")
    assert stored.count("ok") <= int(refunds) <= stored.count("ok") + stored.count("interrupted")


@real_server
async def test_a_read_only_file_is_read_and_not_written(path):
    async with open_store(path) as store:
        await Shop().run(store.journal("a"))
    read_only = sandbox("--ro-bind", path, path)
    async with child(refunds_until_it_fails, path, wrapper=read_only) as writer:
        assert "read-only" in await writer.line()
        assert await writer.line() == "0 0 ok"


@real_server
async def test_a_read_only_database_is_read_and_not_written(postgres):
    url, shop = postgres.empty_database(), Shop()
    async with open_store(url) as store:
        state = await say(store.journal("a"), "Hi.")
    async with open_store(f"{url}?options=-cdefault_transaction_read_only%3Don") as store:
        with pytest.raises(StoreError, match="read-only"):
            await shop.run(store.journal("a"))
        assert await store.journal("a").history() == state.history
    assert shop.refunds == 0


@real_server
async def test_a_database_that_cannot_be_a_store_is_refused(postgres):
    sql(postgres.url(), "CREATE DATABASE latin TEMPLATE template0 ENCODING LATIN1")
    with pytest.raises(StoreError, match="UTF8"):
        await opened(postgres.url("latin"))
    sql(url := postgres.empty_database(), "CREATE TABLE uaifx_entries (id int)")
    with pytest.raises(StoreError, match="not a uaifx store"):
        await opened(url)


@real_server
async def test_no_password_is_shown(postgres):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        place, nowhere = f"127.0.0.1:{postgres.port}", f"127.0.0.1:{unused.getsockname()[1]}"
        for url, cause in {
            f"postgresql://uaifx:{PASSWORD}@{nowhere}/x": "Connection refused",
            f"postgresql://{nowhere}/x?password={PASSWORD}": "Connection refused",
            f"postgresql://uaifx:{PASSWORD}x@{place}/x": "authentication failed",
            f"postgresql://uaifx:{PASSWORD}@{place}/x": "does not exist",
            f"postgresql://uaifx:x@{PASSWORD}@{place}/x": "not valid",
            f"postgresql://uaifx:x/{PASSWORD}@{place}/x": "not valid",
            f"postgresql://uaifx:%zz{PASSWORD}@{place}/x": "not valid",
            f"postgresql://uaifx:{PASSWORD}@[{place}/x": "not valid",
        }.items():
            with pytest.raises((StoreError, ValueError), match=cause) as raised:
                await opened(url)
            assert PASSWORD not in "".join(traceback.format_exception(raised.value))
    async with open_store(Secret(postgres.empty_database())) as store:
        assert PASSWORD not in repr([store, store.journal("a"), store.budget("a")])


@real_server
async def test_a_run_and_its_follower_go_on_through_a_restart(postgres):
    url, shop, seen = postgres.empty_database(), Shop(held=True), []

    async def follow():
        seen.extend(await followed(other.journal("a")))

    async with open_store(url) as store, open_store(url) as other, trio.open_nursery() as nursery:
        await shop.start(store.journal("a"))
        nursery.start_soon(follow)
        await trio.to_thread.run_sync(postgres.stop)
        shop.go_on.set()
        await trio.to_thread.run_sync(postgres.start)
    assert (seen[-1].outcome, shop.refunds) == ("finished", 1)
    assert kinds(seen).count("ToolOutput") == 1


@real_server
async def test_while_the_database_is_down_no_call_starts_and_then_the_journal_is_free(postgres):
    shop = Shop()
    async with open_store(postgres.empty_database(), timeout=2) as store:
        journal = store.journal("a")

        async def run():
            async with shop.agent(journal).open(shop.env) as events:
                await trio.to_thread.run_sync(postgres.stop)
                [event async for event in events]

        try:
            with pytest.raises(StoreError, match="Connection refused"):
                await run()
        finally:
            await trio.to_thread.run_sync(postgres.start)
        assert shop.refunds == 0
        assert results((await shop.run(journal, None)).history) == ["ok"]


class Line:
    """A connection to the server that can break, or fall silent, around a COMMIT."""

    def __init__(self, postgres):
        self._postgres = postgres
        self.plan = iter(())

    async def open(self, nursery):
        [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        nursery.start_soon(trio.serve_listeners, self._serve, [listener])
        url = self._postgres.empty_database()
        return url.replace(f":{self._postgres.port}/", f":{listener.socket.getsockname()[1]}/")

    async def _serve(self, client):
        fault = None

        async def up():
            nonlocal fault
            async for data in client:
                if b"COMMIT\0" in data and (fault := next(self.plan, None)) == "lose the commit":
                    break
                await server.send_all(data)
            nursery.cancel_scope.cancel()

        async def down():
            async for data in server:
                if fault == "lose the reply":
                    break
                if fault != "fall silent":
                    await client.send_all(data)
            nursery.cancel_scope.cancel()

        with suppress(ExceptionGroup):
            server = await trio.open_tcp_stream("127.0.0.1", self._postgres.port)
            async with server, trio.open_nursery() as nursery:
                nursery.start_soon(up)
                nursery.start_soon(down)


@real_server
@pytest.mark.parametrize("fault", ["lose the commit", "lose the reply"])
async def test_a_commit_whose_outcome_is_unknown_happens_once(postgres, nursery, fault):
    line, shop = Line(postgres), Shop()
    async with open_store(await line.open(nursery)) as store:
        line.plan = itertools.cycle([fault, None])
        budget = store.budget("acme", tokens=10**6)
        state = await shop.agent(store.journal("a")).drain().run(shop.env.with_policy(budget))
        assert (state.outcome, shop.refunds) == ("finished", 1)
        assert await store.journal("a").history() == state.history
        assert kinds(await followed(store.journal("a"))).count("TurnComplete") == 2
        await budget.refresh()
        assert (budget.steps_used, budget.tokens_used) == (2, 4)


@real_server
async def test_a_server_that_falls_silent_is_given_up_on(postgres, nursery):
    line, shop = Line(postgres), Shop()
    async with open_store(await line.open(nursery), timeout=1) as store:
        line.plan = iter(["fall silent"])
        with pytest.raises(StoreError, match="not answered in 1 seconds"):
            await shop.run(store.journal("a"))
        assert (await shop.run(store.journal("a"))).outcome == "finished"
    assert shop.refunds == 1
