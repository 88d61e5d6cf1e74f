"""Cuts a result that is too large for a model, and keeps the whole of it on disk."""

import hashlib
import itertools
import logging
import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from typing import Any

import attrs

from uaifx.llm import Ok, decode_json, encode_json

MAX_OUTPUT_BYTES = 256 * 2**10
MAX_ATTACHMENT_BYTES = 20 * 2**20
PAGE_BYTES = 16 * 2**10

_NOTE_BYTES = 300
_SPOOL_BYTES = 64 * 2**20

logger = logging.getLogger("uaifx.tools")


@attrs.frozen
class Pager:
    """How middleware lets the model read on in a result that is cut, with a `tool` of its own."""

    limit: int
    keep: "Callable[[WholeResult, int], str]"
    """Tells the model how to go on at an offset."""
    tool: Any


def cut_to_fit(result: Ok, limit: int, pager: Pager | None) -> Ok:
    """`result` if it is small enough for a model. Otherwise its start, which leads to the whole."""
    limit = min(limit, pager.limit) if pager else limit
    encoded, files = encode_json(result.value), result.attachments
    if len(encoded) <= limit and not files:
        return result
    texts = [file for file in files if file.data and str(file.media_type).startswith("text/")]
    fits = len(encoded) + sum(len(file.data or b"") for file in texts) <= limit
    files_fit = (size := sum(len(file.data or b"") for file in files)) <= MAX_ATTACHMENT_BYTES
    if fits and files_fit:
        return result
    text = value = decode_json(encoded).encode() if isinstance(result.value, str) else encoded
    if not fits:  # a model reads those files as it reads the value
        text += b"".join(b"\n\n" + (file.data or b"") for file in texts)
        files = tuple(file for file in files if file not in texts)
    try:
        whole = WholeResult(result, text, len(value))
    except OSError:  # the tool has run, so its result must still be told
        logger.exception("The whole result of %s could not be kept", result.name)
        whole = None
    room = max(limit - _NOTE_BYTES, limit // 2)
    start = text[: None if fits else min(room, PAGE_BYTES)].decode(errors="ignore")
    notes: list[str] = []
    if not fits:
        while start and len(encode_json(start)) > room:  # escapes take room too
            start = start[: len(start) * 3 // 4]
        shown = len(start.encode())
        advice = pager.keep(whole, shown) if pager and whole else "Ask for less at a time."
        notes += f"The tool ran, and this is only the start of its {len(text)} bytes.", advice
    if not files_fit:
        notes.append(f"The attached files have {size} bytes, which is too much to show.")
        files = ()
    return attrs.evolve(
        result, value=f"{start}\n[{' '.join(notes)}]", attachments=files, whole=whole
    )


class _Spool:
    """A temporary file with no name, so a crash leaves nothing behind.

    Results share one, since each takes a descriptor. It is closed when the last of them is gone.
    """

    _latest: "Callable[[], _Spool | None]" = staticmethod(lambda: None)
    _lock = threading.Lock()

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._size = 0
        self._process = os.getpid()  # a fork must not write where its parent does
        weakref.finalize(self, self._file.close)

    @classmethod
    def holding(cls, pieces: list[bytes]) -> "tuple[_Spool, int]":
        with cls._lock:
            spool = cls._latest()
            if spool is None or spool._size > _SPOOL_BYTES or spool._process != os.getpid():
                cls._latest = weakref.ref(spool := cls())
            start = spool._file.seek(spool._size)
            spool._file.writelines(pieces)
            spool._file.flush()
            spool._size = spool._file.tell()
        return spool, start

    def read(self, start: int, count: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(count)


class WholeResult:
    """A result that is kept on disk, so that a history stays small. Calling it gives the `Ok`."""

    def __init__(self, result: Ok, text: bytes, value_size: int) -> None:
        """`text` is what a model may read. It begins with the value."""
        self.id = hashlib.sha256(text).hexdigest()[:24]
        """Known only to those who were given the result, and the same in a recorded run."""
        self._value_size = value_size
        self._is_text = isinstance(result.value, str)
        pieces = [text, *(file.data or b"" for file in result.attachments)]
        self._sizes = [*map(len, pieces)]
        self.size, self.size_on_disk = len(text), sum(self._sizes)
        emptied = (attrs.evolve(f, data=b"") if f.data else f for f in result.attachments)
        self._empty = attrs.evolve(result, value=None, attachments=emptied)
        self._spool, self._start = _Spool.holding(pieces)

    def __call__(self) -> Ok:
        starts = itertools.accumulate(self._sizes, initial=self._start)
        text, *contents = map(self._spool.read, starts, [self._value_size, *self._sizes[1:]])
        files = zip(self._empty.attachments, contents, strict=True)
        return attrs.evolve(
            self._empty,
            value=text.decode() if self._is_text else decode_json(text),
            attachments=[attrs.evolve(file, data=data) if data else file for file, data in files],
        )

    def __reduce__(self) -> tuple[type, tuple[Ok, bytes, int]]:
        return WholeResult, (self(), self.read(0, self.size), self._value_size)

    def read(self, offset: int, count: int) -> bytes:
        return self._spool.read(self._start + offset, min(count, self.size - offset))

    def text(self, offset: int, count: int) -> tuple[str, int]:
        """At most `count` bytes of whole characters, and the offset that follows them."""
        data = self.read(offset, count + 1)
        end = min(count, len(data))
        while 0 < end < len(data) and data[end] & 0xC0 == 0x80:  # inside a character
            end -= 1
        return data[:end].decode(errors="ignore"), offset + end
