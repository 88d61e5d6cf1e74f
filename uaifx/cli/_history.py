"""Where a conversation is kept: in the file of `--history`, in `--store`, or only in memory."""

import codecs
import os
import tempfile
from argparse import Namespace
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import attrs
import trio

from uaifx.agents import (
    AgentEvent,
    Journal,
    JournalBusy,
    JournalWriter,
    MemoryJournal,
    Transcript,
    entries_for,
)
from uaifx.llm import Message, StorageError, dump_history, load_history
from uaifx.store import Store, StoredJournal, StoreError, open_store

from ._errors import CommandError, UsageError

if os.name == "posix":
    import fcntl


class HistoryFile:
    """A `Journal` whose file is a plain saved history, as `load_history` reads it.

    Each commit replaces the file with the history that is true if nothing more happens. So a call
    is in it as `interrupted`, with its question gone, before the call begins.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.path = Path(os.path.realpath(os.path.expanduser(name)))  # a link stays a link

    @classmethod
    def temporary(cls, history: Sequence[Message]) -> "HistoryFile":
        fd, name = tempfile.mkstemp(prefix="uaifx-", suffix=".json")
        with open(fd, "wb") as file:
            _write(file, history)
        return cls(name)

    def load(self) -> tuple[Message, ...]:
        """A missing or blank file is an empty conversation."""
        return self._parse(self._read())

    def check_writable(self) -> None:
        try:
            tempfile.TemporaryFile(dir=self.path.parent).close()
        except OSError as error:
            raise self._unusable(error) from None

    @asynccontextmanager
    async def claim(self, on_stop: Callable[[], None], /) -> AsyncIterator[JournalWriter]:
        try:
            locked = lock_file(self.path)
        except OSError as error:
            raise self._unusable(error) from None
        if locked is None:
            raise JournalBusy(self.name)
        try:
            writer = _FileWriter(self, locked, known := self._read(), self._parse(known))
        except BaseException:
            locked.close()
            raise
        named = self.path
        try:
            yield writer
        finally:
            await writer.close()
        if self.path != named:
            raise CommandError(
                f"Something else changed {named}, so it was left alone. "
                f"This conversation is in {self.path}; pass that to --history."
            )

    def _read(self) -> bytes:
        try:
            if self.path.exists() and not self.path.is_file():
                raise UsageError(f"--history {self.name!r} is not a regular file. Name a file.")
            return self.path.read_bytes()
        except FileNotFoundError:
            return b""
        except OSError as error:
            raise self._unusable(error) from None

    def _parse(self, data: bytes) -> tuple[Message, ...]:
        try:
            return load_history(data) if data.removeprefix(codecs.BOM_UTF8).strip() else ()
        except StorageError as error:
            raise UsageError(
                f"Cannot load --history {self.name}: {str(error).rstrip('.')}. "
                "It is unchanged; repair it or name another file."
            ) from None

    def _unusable(self, error: OSError) -> UsageError:
        return UsageError(
            f"Cannot use --history {self.name}: {error.strerror}. "
            "Name a file in a folder that exists and that you can write to."
        )


class _FileWriter:
    def __init__(
        self, file: HistoryFile, locked: BinaryIO, known: bytes, history: Sequence[Message]
    ) -> None:
        self.entries = entries_for(history)
        self._transcript = Transcript(self.entries)
        self._file = file
        self._locked = locked
        self._known = known
        self._saved = self._transcript.history
        self._saving = trio.Lock()
        self._failure: CommandError | None = None

    def append(self, entry: bytes, /, *, settles: bool = False) -> None:
        self._transcript.read(entry)

    def show(self, event: AgentEvent, /) -> None:
        pass

    async def commit(self) -> None:
        async with self._saving:
            if self._failure is None and (history := self._transcript.history) != self._saved:
                try:
                    await trio.to_thread.run_sync(self._save, history)
                except OSError as error:
                    self._failure = CommandError(
                        f"Cannot save the conversation to {self._file.path}: {error.strerror}. "
                        "Check the folder and its free space."
                    )
            if self._failure is not None:
                raise self._failure

    async def close(self) -> None:
        try:
            with trio.CancelScope(shield=True):
                await self.commit()
        finally:
            self._locked.close()

    def _save(self, history: tuple[Message, ...]) -> None:
        """Replace the file in one step, with one that is locked and only its owner can read."""
        path = self._file.path
        fd, spare = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name[:50]}.")
        new = open(fd, "wb")  # noqa: SIM115
        try:
            _try_lock(new)
            data = _write(new, history)
            if os.name != "posix":  # where an open file cannot be renamed or replaced
                new.close()
                self._locked.close()
            if self._file._read() in (self._known, b""):
                os.replace(spare, path)
            else:  # by a program that takes no lock, such as an editor
                self._file.path = Path(spare)
        except BaseException:
            with suppress(OSError):
                new.close()
            os.unlink(spare)
            raise
        self._locked.close()
        self._locked, self._known, self._saved = new, data, history
        _sync_folder(path.parent)


def _write(file: BinaryIO, history: Sequence[Message]) -> bytes:
    file.write(data := dump_history(history).encode() + b"\n")
    file.flush()
    os.fsync(file.fileno())
    return data


def _sync_folder(folder: Path) -> None:
    """Otherwise a power cut could undo the rename, and bring back an approval that was spent."""
    with suppress(OSError):  # not every system can
        fd = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)


def lock_file(path: Path) -> BinaryIO | None:
    """The file, made if need be and locked until it is closed. None if another process has it."""
    file = open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b")  # noqa: SIM115
    is_ours = False
    try:
        # Its holder may have put another file in its place, and let go of this one.
        with suppress(FileNotFoundError):
            is_ours = _try_lock(file) and os.path.samestat(os.fstat(file.fileno()), path.stat())
    finally:
        if not is_ours:
            file.close()
    return file if is_ours else None


def _try_lock(file: BinaryIO) -> bool:
    if os.name == "posix":
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


@asynccontextmanager
async def open_named_store(location: str, *, create: bool = True) -> AsyncIterator[Store]:
    """A store that cannot be opened is a mistake in the arguments."""
    async with AsyncExitStack() as stack:
        try:
            store = await stack.enter_async_context(open_store(location, create=create))
        except (StoreError, ValueError, ImportError) as error:
            raise UsageError(f"{error} Check --store.") from None
        yield store


def journal_named(store: Store, id: str) -> StoredJournal:
    try:
        return store.journal(id)
    except ValueError as error:
        raise UsageError(str(error)) from None


@attrs.define
class Kept:
    """The conversation of `run` or `chat`."""

    journal: Journal
    location: str | None = None
    """That of the store, if it is in one."""

    async def history(self) -> tuple[Message, ...]:
        if isinstance(journal := self.journal, StoredJournal):
            return await journal.history()
        if isinstance(journal, HistoryFile):
            return journal.load()
        assert isinstance(journal, MemoryJournal)
        return Transcript(journal.entries).history

    @property
    def options(self) -> dict[str, str]:
        """Those by which a later command finds it. None do, if it is only in memory."""
        if isinstance(journal := self.journal, HistoryFile):
            return {"history": str(journal.path)}
        if isinstance(journal, StoredJournal) and self.location:
            return {"store": self.location, "conversation": journal.id}
        return {}


@asynccontextmanager
async def open_kept(args: Namespace) -> AsyncIterator[Kept]:
    if args.store is not None:
        async with open_named_store(args.store) as store:
            yield Kept(journal_named(store, args.conversation), args.store)
    elif args.history is not None:
        (file := HistoryFile(args.history)).load()
        file.check_writable()
        yield Kept(file)
    else:
        yield Kept(MemoryJournal())
