"""The tables, and the little that SQLite and PostgreSQL must each do in their own way.

Everything here blocks, so it runs on a `Worker`'s thread. Work is done for many journals in each
statement, since a statement costs a round trip on PostgreSQL and a wait for the GIL on SQLite.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain
from typing import Any, ClassVar, TypeAlias, TypeVar

T = TypeVar("T")

Value: TypeAlias = int | str | None

VERSION = 1

LEASE = 15.0
"""For how many seconds a process counts as alive after it has said that it is."""

DAY = 86_400_000_000

MAX_NAME = 256

# Times are microseconds since 1970. A position counts the bytes that were written before it, so a
# range of positions has a known size. Money is in billionths of a dollar.
_TABLES = """
CREATE TABLE uaifx_format (version BIGINT NOT NULL);
CREATE TABLE uaifx_journals (
    key {serial}, id {name} NOT NULL UNIQUE, created BIGINT NOT NULL, updated BIGINT NOT NULL,
    size BIGINT NOT NULL, settled BIGINT NOT NULL, began BIGINT NOT NULL,
    process BIGINT, claim BIGINT
);
CREATE TABLE uaifx_entries (
    journal BIGINT, position BIGINT NOT NULL, time BIGINT NOT NULL, body TEXT NOT NULL,
    UNIQUE (journal, position)
);
CREATE TABLE uaifx_deltas (
    journal BIGINT NOT NULL, position BIGINT NOT NULL, time BIGINT NOT NULL, body TEXT NOT NULL,
    UNIQUE (journal, position)
);
CREATE TABLE uaifx_processes (process BIGINT PRIMARY KEY, renewed BIGINT NOT NULL);
CREATE TABLE uaifx_stops (claim BIGINT PRIMARY KEY, process BIGINT NOT NULL);
CREATE TABLE uaifx_budgets (
    name {name} PRIMARY KEY, steps BIGINT NOT NULL, tokens BIGINT NOT NULL, money BIGINT NOT NULL
);
CREATE TABLE uaifx_reservations (
    reservation BIGINT PRIMARY KEY, budget {name} NOT NULL, process BIGINT NOT NULL,
    tokens BIGINT NOT NULL, money BIGINT NOT NULL,
    tokens_if_lost BIGINT NOT NULL, money_if_lost BIGINT NOT NULL
);
CREATE INDEX uaifx_reservations_budget ON uaifx_reservations (budget)
"""

_ROWS_AT_ONCE = 1000


class StoreError(Exception):
    """The store could not be opened, read or written. The message names the cause."""


class Connection(ABC):
    """Used by one thread. Statements mark their parameters with `?`."""

    LOCK_IN_ORDER: ClassVar[str]
    NOW: ClassVar[str]
    """The time by a clock that all the processes share."""
    process: int
    """The number of the open store that it belongs to."""

    @abstractmethod
    def execute(self, statement: str, parameters: Sequence[Value] = ()) -> None: ...

    @abstractmethod
    def select(self, columns: str, source: str, parameters: Sequence[Value] = ()) -> list[Any]:
        """The rows of `SELECT columns FROM source`, in any order."""

    @abstractmethod
    def transact(self, work: "Callable[[Connection], T]") -> T:
        """Do `work` in one durable transaction. Given the same `work` again, commit only once."""

    @abstractmethod
    def living(self, processes: Collection[int]) -> set[int]:
        """Those whose lease runs, and that are not known to be gone."""

    @abstractmethod
    def join(self) -> None:
        """Called in each transaction, so that others can find the store and tell if we live."""

    @abstractmethod
    def erase_entries(self, journal: int) -> None: ...

    @abstractmethod
    def purge(self) -> None:
        """Remove what remains of deleted rows, as far as the database allows."""

    @abstractmethod
    def interrupt(self) -> None:
        """From another thread: make the statement that is under way fail."""

    @abstractmethod
    def close(self) -> None: ...

    def living_among(self, processes: Iterable[int | None]) -> set[int]:
        """As `living`, but it asks only about others than this one."""
        others = {one for one in processes if one is not None and one != self.process}
        return {self.process} | (self.living(others) if others else set())

    def execute_for(self, statement: str, rows: Sequence[Sequence[Value]]) -> None:
        """Run `statement` with `rows` in the place of its `{values}`."""
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            self.execute(*_filled(statement, rows[start : start + _ROWS_AT_ONCE]))

    def select_for(self, columns: str, source: str, rows: Sequence[Sequence[Value]]) -> list[Any]:
        """As `select`, with `rows` in the place of `{values}`."""
        found: list[Any] = []
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            found += self.select(columns, *_filled(source, rows[start : start + _ROWS_AT_ONCE]))
        return found


class Database(ABC):
    name: str
    """For messages. It holds no password."""
    doubt: float
    """For how many seconds a living process can seem to be gone."""
    errors: tuple[type[Exception], ...]
    reconnects: bool
    """Whether a connection is of no more use after an error."""

    @abstractmethod
    def prepare(self, *, create: bool) -> None:
        """Check that this is a store of a known version. Make one if there is none, and we may."""

    @abstractmethod
    def connect(self, process: int) -> Connection: ...

    @abstractmethod
    def may_pass(self, error: Exception) -> bool:
        """Whether the same work may succeed in a moment."""

    @abstractmethod
    def cause(self, error: Exception) -> str: ...

    def check_version(self, connection: Connection) -> None:
        match connection.select("version", "uaifx_format"):
            case [[int(version)]] if version > VERSION:
                raise StoreError(
                    f"The store {self.name} has format version {version}, and this uaifx reads up "
                    f"to version {VERSION}. Upgrade uaifx."
                )
            case [[version]] if version == VERSION:
                return
        raise StoreError(f"The store {self.name} is damaged: it has no valid format version.")


def create_tables(connection: Connection, *, serial: str, name: str) -> None:
    for statement in _TABLES.format(serial=serial, name=name).split(";"):
        connection.execute(statement)
    connection.execute("INSERT INTO uaifx_format VALUES (?)", [VERSION])


def _filled(sql: str, rows: Sequence[Sequence[Value]]) -> tuple[str, list[Value]]:
    marks = ",".join([f"({'?,' * (len(rows[0]) - 1)}?)"] * len(rows))
    return sql.replace("{values}", f"VALUES {marks}"), [*chain.from_iterable(rows)]


def now() -> int:
    return time.time_ns() // 1000


def escaped(name: str) -> str:
    """Printable ASCII for any name, even one with NUL or a lone surrogate. Prefixes stay so."""
    return name.encode("unicode_escape").decode("ascii")


def unescaped(stored: str) -> str:
    return stored.encode("ascii").decode("unicode_escape")


def checked_name(name: str, what: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"{what} is a str, not a {type(name).__name__}.")
    if not 0 < len(name) <= MAX_NAME:
        raise ValueError(f"{what} has 1 to {MAX_NAME} characters, and this has {len(name):,}.")
    return name
