"""A store in one SQLite file, for the processes of one machine.

A process that writes holds a lock on an empty file beside the database. The system frees that lock
when the process dies, so the others know at once.
"""

import glob
import os
import sqlite3
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

from uaifx.llm._json import decode_json

from ._database import LEASE, Connection, Database, StoreError, Value, create_tables, now

T = TypeVar("T")

_BUSY_WAIT = 0.25
"""SQLite's own wait for a lock. The worker then tries again, until its time is up."""

_SETTINGS = (
    "synchronous = FULL",
    "fullfsync = ON",
    "secure_delete = ON",
    "temp_store = MEMORY",
    "wal_autocheckpoint = 128",  # a log that is written over is cheaper to sync than one that grows
)

_MARGIN = 1500
"""More blank rows than fit in the three pages among which SQLite moves rows."""

_CAUSES = {
    sqlite3.SQLITE_BUSY: "another process keeps it locked",
    sqlite3.SQLITE_FULL: "the disk is full",
    sqlite3.SQLITE_IOERR: "the disk is full or has failed",
    sqlite3.SQLITE_READONLY: "the file or its folder is read-only",
    sqlite3.SQLITE_CANTOPEN: "the file cannot be opened, or its folder is read-only",
    sqlite3.SQLITE_NOTADB: "the file is not a uaifx store",
    sqlite3.SQLITE_CORRUPT: "the file is damaged",
}

# Closing any descriptor of a file drops all the locks that this process has on it.
_creating = threading.Lock()

# Each process id stays as it was in a forked child, where the locks that SQLite counts on are gone.
_open_connections: dict[object, tuple[Path, int]] = {}


class SQLite(Database):
    doubt = 0.0
    errors = (sqlite3.Error, OSError)
    reconnects = False

    def __init__(self, path: str) -> None:
        self.name = path
        self._path = Path(path)

    def prepare(self, *, create: bool) -> None:
        # Processes must agree on where the locks are, whatever link each has followed.
        self._path = path = Path(os.path.realpath(os.path.expanduser(self.name)))
        if create:
            _create_private(path)
        if not path.is_file():
            what = "it is not a file" if path.exists() else "no such file"
            raise StoreError(f"There is no store at {self.name}: {what}.")
        with closing(self.connect(0)) as connection:
            if create and not _tables(connection):
                for suffix in ("", "-wal", "-shm"):  # an empty file may have been made for us
                    with suppress(FileNotFoundError, PermissionError):
                        os.chmod(f"{path}{suffix}", path.stat().st_mode & 0o600)
                connection.execute("PRAGMA page_size = 4096")
                connection.execute("PRAGMA journal_mode = WAL")
                connection.transact(_create)
            if "uaifx_format" not in _tables(connection):
                raise StoreError(f"The file {self.name} is not a uaifx store.")
            self.check_version(connection)

    def connect(self, process: int) -> Connection:
        return _Connection(self._path, process)

    def may_pass(self, error: Exception) -> bool:
        return _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)

    def cause(self, error: Exception) -> str:
        if isinstance(error, FileNotFoundError):
            return "its folder does not exist"
        if isinstance(error, OSError):
            return (error.strerror or str(error)).lower()
        return _CAUSES.get(_code(error), str(error))


class _Connection(Connection):
    LOCK_IN_ORDER = ""  # a transaction has the whole file
    NOW = "CAST((julianday('now') - 2440587.5) * 86400e6 AS INTEGER)"

    def __init__(self, path: Path, process: int) -> None:
        self._path = path
        self.process = process
        self._presence: sqlite3.Connection | None = None
        self._lock_file = self._lock_of(process)
        if any(one == path and pid != os.getpid() for one, pid in [*_open_connections.values()]):
            raise StoreError(
                f"The store {path} was open when this process was forked, so SQLite would lose "
                'what it writes here. Fork before opening it, or use the "spawn" start method.'
            )
        with _creating:
            self._raw = _open(path, _BUSY_WAIT)
        _open_connections[self] = path, os.getpid()
        try:
            self._file = _identity(path)
            for setting in _SETTINGS:
                self.execute(f"PRAGMA {setting}")
        except BaseException:
            self.close()
            raise

    def execute(self, statement: str, parameters: Sequence[Value] = ()) -> None:
        self._raw.execute(statement, parameters)

    def select(self, columns: str, source: str, parameters: Sequence[Value] = ()) -> list[Any]:
        # As one row, since each row that is fetched waits for the GIL behind the event loop.
        query = f"SELECT json_group_array(json_array({columns})) FROM {source}"
        rows: list[Any] = decode_json(self._raw.execute(query, parameters).fetchone()[0])
        return rows

    def transact(self, work: Callable[[Connection], T]) -> T:
        self._raw.execute("BEGIN IMMEDIATE")
        try:
            result = work(self)
            self._raw.execute("COMMIT")
        except BaseException:
            self._raw.rollback()
            raise
        return result

    def living(self, processes: Collection[int]) -> set[int]:
        leased = self.select(
            "process", "uaifx_processes WHERE renewed > ?", [now() - int(LEASE * 1e6)]
        )
        return {one for [one] in leased if one in processes and _is_locked(self._lock_of(one))}

    def join(self) -> None:
        # SQLite would go on writing to a file that nobody can open again.
        if _identity(self._path) != self._file:
            raise StoreError(f"The store {self._path} was deleted, moved or replaced while open.")
        if self._presence is not None:
            if _identity(self._lock_file):
                return
            self._presence.close()  # its file was cleaned away, so we look dead
            self._presence = None
        # No one else is between making a file and locking it, as we are in a transaction.
        for path in self._path.parent.glob(
            f"{glob.escape(self._path.name)}-lock-{'[0-9a-f]' * 16}"
        ):
            if not _is_locked(path):
                with suppress(OSError):
                    path.unlink()
        _create_private(self._lock_file)
        presence = _open(self._lock_file, _BUSY_WAIT)
        try:
            presence.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except BaseException:
            presence.close()
            raise
        self._presence = presence

    def erase_entries(self, journal: int) -> None:
        """Blank the rows where they are.

        A DELETE makes SQLite move the neighbouring rows, which can leave copies of them in unused
        space, where `secure_delete` never finds them. So rows are deleted only at the table's
        start, among blank ones, and those still in use there are first written anew at its end.
        """
        count = self._blank("journal = ?", [journal])
        [[blanks, first, last]] = self.select(
            "blanks, (SELECT min(rowid) FROM uaifx_entries),"
            " (SELECT max(rowid) FROM uaifx_entries)",
            "uaifx_erased",
        )
        if count and blanks - _MARGIN > (last - first) / 2:
            end = min(first + 4 * count, last - _MARGIN)
            for start in range(first, end + _MARGIN, 100):
                in_use = f"rowid >= {start} AND rowid < {start + 100} AND journal IS NOT NULL"
                if rows := self.select(
                    "journal, position, time, body", f"uaifx_entries WHERE {in_use}"
                ):
                    self._blank(in_use)
                    self.execute_for("INSERT INTO uaifx_entries {values}", rows)
            self.execute("DELETE FROM uaifx_entries WHERE rowid < ?", [end])
            self.execute("UPDATE uaifx_erased SET blanks = blanks - changes()")

    def _blank(self, where: str, parameters: Sequence[Value] = ()) -> int:
        blank = "UPDATE uaifx_entries SET journal = NULL, position = 0, time = 0, body = ''"
        count = self._raw.execute(f"{blank} WHERE {where}", parameters).rowcount
        self.execute("UPDATE uaifx_erased SET blanks = blanks + ?", [count])
        return count

    def purge(self) -> None:
        # Deleted text is overwritten in the database, but the log still has the old pages.
        if self._raw.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            busy = sqlite3.OperationalError()
            busy.sqlite_errorcode = sqlite3.SQLITE_BUSY
            raise busy

    def interrupt(self) -> None:
        with suppress(sqlite3.ProgrammingError):  # it has just closed
            self._raw.interrupt()

    def close(self) -> None:
        self._raw.close()
        del _open_connections[self]
        if self._presence is not None:
            self._presence.close()
            with suppress(OSError):
                self._lock_file.unlink()

    def _lock_of(self, process: int) -> Path:
        return self._path.with_name(f"{self._path.name}-lock-{process:016x}")


def _open(path: Path, wait: float) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.as_uri()}?mode=rw", timeout=wait, isolation_level=None, uri=True)


def _create_private(path: Path) -> None:
    """SQLite gives its -wal and -shm files the mode of this one."""
    with _creating, suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def _identity(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None


def _is_locked(path: Path) -> bool:
    try:
        with closing(_open(path, 0)) as probe:
            probe.execute("PRAGMA schema_version")
    except sqlite3.Error:
        return path.exists()  # if it is another user's, the lease decides
    return False


def _tables(connection: Connection) -> set[str]:
    return {name for [name] in connection.select("name", "sqlite_master")}


def _create(connection: Connection) -> None:
    if not _tables(connection):  # another process may have been first
        create_tables(connection, serial="INTEGER PRIMARY KEY AUTOINCREMENT", name="TEXT")
        connection.execute("CREATE TABLE uaifx_erased AS SELECT 0 AS blanks")


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
