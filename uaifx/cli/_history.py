"""The file behind `--history`."""

import codecs
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from uaifx.llm import Message, StorageError, dump_history, load_history

from ._errors import CommandError, UsageError

if os.name == "posix":
    import fcntl


class HistoryFile:
    """Making one loads the file, and unless `read_only` checks that it can be saved later."""

    def __init__(self, name: str, *, read_only: bool = False) -> None:
        self._path = Path(os.path.realpath(os.path.expanduser(name)))  # a link stays a link
        self._is_claimed = False
        try:
            if self._path.exists() and not self._path.is_file():
                raise UsageError(f"--history {name!r} is not a regular file. Name a file.")
            self._known = self._read()
            is_blank = not self._known.removeprefix(codecs.BOM_UTF8).strip()
            self.loaded = () if is_blank else load_history(self._known)
            if not read_only:
                tempfile.TemporaryFile(dir=self._path.parent).close()
        except OSError as error:
            raise UsageError(
                f"Cannot use --history {name}: {error.strerror}. "
                "Name a file in a folder that exists and that you can write to."
            ) from None
        except StorageError as error:
            raise UsageError(
                f"Cannot load --history {name}: {str(error).rstrip('.')}. "
                "It is unchanged; repair it or name another file."
            ) from None

    @classmethod
    def temporary(cls) -> "HistoryFile":
        fd, name = tempfile.mkstemp(prefix="uaifx-", suffix=".json")
        os.close(fd)
        return cls(name)

    @property
    def path(self) -> str:
        return str(self._path)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other processes from resuming it, which would run its approved calls twice."""
        with _locking(self._path, required=True) as is_free:
            if not is_free or self._read() != self._known:
                raise UsageError(f"Another command is using {self._path}. Try again after it.")
            self._is_claimed = True
            try:
                yield
            finally:
                self._is_claimed = False

    def save(self, history: Sequence[Message]) -> None:
        """Replace the file in one step, with one that only its owner can read."""
        data, path, spare = dump_history(history).encode() + b"\n", self._path, None
        try:
            fd, spare = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name[:50]}.")
            with open(fd, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(fd)
            with nullcontext(True) if self._is_claimed else _locking(path) as is_free:
                if not is_free or self._read() not in (self._known, b""):
                    self._path, self._known = Path(spare), data
                    raise CommandError(
                        f"Something else changed or is using {path}, so it was left alone. "
                        f"This conversation is in {spare}; pass that to --history."
                    )
                os.replace(spare, path)
        except OSError as error:
            if spare is not None:
                with suppress(OSError):
                    os.unlink(spare)
            raise CommandError(
                f"Cannot save the conversation to {path}: {error.strerror}. "
                "Check the folder and its free space."
            ) from None
        self._known = data

    def _read(self) -> bytes:
        try:
            return self._path.read_bytes()
        except FileNotFoundError:
            return b""


@contextmanager
def _locking(path: Path, *, required: bool = False) -> Iterator[bool]:
    """Gives False if another process has the lock. A missing file is made, and left blank."""
    if os.name != "posix":
        yield True
        return
    with open(os.open(path, os.O_RDONLY | os.O_CREAT, 0o600), "rb") as file:
        is_free = True
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            is_free = False
        except OSError:  # the file system has no such locks
            if required:
                raise
        yield is_free
