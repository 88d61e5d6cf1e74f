"""Opening a store, and the runs that it keeps alive."""

import logging
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar, final
from weakref import WeakValueDictionary

import trio

from uaifx._extras import require_extra
from uaifx.effect import Env, Secret, Stream, open_plain_nursery
from uaifx.effect._nursery import require_trio

from ._budget import Line, StoredBudget
from ._database import Database, checked_name, escaped
from ._following import Feeds, cursor_at
from ._journal import JournalStatus, StoredJournal, status_of
from ._reads import list_heads
from ._session import Session, open_session
from ._sqlite import SQLite
from ._worker import closed_error, run_off_the_loop
from ._writer import Writer, claims_made

R = TypeVar("R")

_log = logging.getLogger("uaifx.store")

_LISTED_AT_ONCE = 1000


@final
class Store:
    """Saved conversations in one database. `open_store` makes it, and any task may use it."""

    def __init__(self, session: Session, feeds: Feeds, runs: trio.Nursery, /) -> None:
        self._session = session
        self._feeds = feeds
        self._runs = runs
        self._lines: WeakValueDictionary[str, Line] = WeakValueDictionary()

    def __repr__(self) -> str:
        return f"Store({self._session.database.name!r})"

    def journal(self, id: str) -> StoredJournal:
        """The conversation with this id, which is any text of 1 to 256 characters.

        It comes to exist with its first run. Whoever can name an id can read its conversation, so
        begin it with the signed-in user or tenant, as in `f"{tenant}/{ticket}"`.
        """
        return StoredJournal(self, checked_name(id, "A journal's id"))

    async def journals(
        self, prefix: str = "", *, after: str = "", limit: int | None = None
    ) -> list[JournalStatus]:
        """The journals whose ids begin with `prefix`, in a fixed order: alphabetical for ASCII.

        For a page at a time, give a `limit`, and the id of the last page's last journal as `after`.
        """
        if limit is not None and limit < 1:
            raise ValueError("limit must be at least 1.")
        found: list[JournalStatus] = []
        while True:
            most = _LISTED_AT_ONCE if limit is None else min(_LISTED_AT_ONCE, limit - len(found))
            page = await self._session.reading.run(
                partial(list_heads, prefix=escaped(prefix), after=escaped(after), limit=most)
            )
            found += map(status_of, page)
            if len(page) < most or len(found) == limit:
                return found
            after = found[-1].id

    def budget(
        self,
        name: str,
        *,
        steps: int | None = None,
        tokens: int | None = None,
        dollars: float | None = None,
    ) -> StoredBudget:
        """A `Budget` whose count is shared by every process, and outlives them.

        ```python
        env = client.env.with_policy(store.budget(f"{tenant}/2027-01", dollars=50))
        ```

        The count is stored and the limits are not, so raise a cap by giving a higher one, and begin
        a new period with a new name. Dollars are counted only where `dollars` is given. If a
        process dies during a request, that request counts as an estimate, so the cap can be
        overdrawn by what it cost beyond that. No request is sent while the store fails.
        """
        line = self._lines.setdefault(checked_name(name, "A budget's name"), Line())
        return StoredBudget(
            name=name, steps=steps, tokens=tokens, dollars=dollars, session=self._session, line=line
        )

    async def start(self, run: Stream[Any, R, Any], env: Env[R]) -> str:
        """Begin `run`, an `agent(..., journal=)`, and let it go on after the caller has left.

        Returns once the prompt is stored, with the cursor from which `journal.follow` gives this
        run. The run lasts until it ends, `journal.cancel()` is called or the store's block ends,
        and `env` must stay open that long. If it fails later, its `RunEnded` says so, and the error
        goes to the `uaifx.store` logger. Cancelling this call cancels the run.

        Raises:
            JournalBusy: Another run is writing. Nothing was stored.
            StaleAnswer: An answer is to no open question. Nothing was stored.
        """
        require_trio()
        if self._runs.cancel_scope.cancel_called:
            raise closed_error()
        cursor: Any = await self._runs.start(_drain, run, env)
        return str(cursor)


async def _drain(run: Stream[Any, R, Any], env: Env[R], task_status: trio.TaskStatus[str]) -> None:
    writers: list[Writer] = []
    claims_made.set(writers)
    id = None
    try:
        async with run.open(env) as events:
            if not writers:
                raise ValueError("store.start takes agent(..., journal=store.journal(id)).")
            id, cursor = writers[0].head.id, cursor_at(writers[0].head, writers[0].began)
            claims_made.set(None)
            writers.clear()
            task_status.started(cursor)
            async for _ in events:
                pass
    except Exception:
        if id is None:
            raise
        _log.exception("The run of the journal '%s' failed.", id)


@asynccontextmanager
async def open_store(
    location: str | os.PathLike[str] | Secret,
    *,
    create: bool = True,
    timeout: float = 30.0,  # noqa: ASYNC109
) -> AsyncIterator[Store]:
    """Open a store for the length of a block.

    ```python
    async with Client() as client, open_store("chats.db") as store:
        run = agent(request, toolkit, journal=store.journal("acme/ticket-7"))
        state = await run.drain().run(client.env)
    ```

    However the block ends, the runs that write to the store are stopped, and are stored as
    `cancelled`.

    Args:
        location: The path of a SQLite file on a local disk, or a `postgresql://` URL, which needs
            the `postgres` extra.
        create: Whether to make the store if there is none.
        timeout: For how many seconds to wait for a database that is locked, down or silent.

    Raises:
        StoreError: The database cannot be opened, is not a store, or is of a newer uaifx.
    """
    require_trio()
    if not timeout > 0:
        raise ValueError("timeout must be above 0.")
    database = await run_off_the_loop(lambda: _database_at(location, timeout))
    session = Session(database, timeout)
    async with open_session(session, create=create), open_plain_nursery() as runs:
        feeds = Feeds(session)
        runs.start_soon(feeds.poll)
        runs.start_soon(feeds.refresh)
        try:
            yield Store(session, feeds, runs)
        finally:
            runs.cancel_scope.cancel()


def _database_at(location: str | os.PathLike[str] | Secret, timeout: float) -> Database:
    """On a thread, since psycopg takes long to import."""
    text = location.reveal() if isinstance(location, Secret) else os.fspath(location)
    if text.lstrip().startswith(("postgresql://", "postgres://")):
        require_extra("postgres", "A store on PostgreSQL")
        from ._postgres import Postgres

        return Postgres(text.strip(), timeout)
    # Neither is quoted, nor taken for a file's name, as it may hold a password.
    if re.search(r"^\W*[\w+]{2,}:/|\b(host|password)\s*=", text) or text in ("", ":memory:"):
        raise ValueError("A store is at a file's path, such as chats.db, or a postgresql:// URL.")
    return SQLite(text)
