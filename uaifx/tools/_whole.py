"""Keeps the whole of a result that was cut on disk, so that a history stays small."""

import hashlib
import logging
import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from typing import ClassVar

import attrs

from uaifx._frozen import frozen
from uaifx.llm import Document, Image, Ok, decode_json, encode_json

_SPOOL_BYTES = 64 * 2**20

logger = logging.getLogger("uaifx.tools")
_lock = threading.Lock()  # each thread may have a Trio run of its own


class _Spool:
    """A temporary file with no name, so a crash leaves nothing behind.

    Blobs share one, since each takes a descriptor. It is closed when the last of them is gone.
    """

    _latest: "Callable[[], _Spool | None]" = staticmethod(lambda: None)

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self._size = 0
        self._process = os.getpid()  # a fork must not write where its parent does
        weakref.finalize(self, self.file.close)

    @classmethod
    def holding(cls, data: bytes) -> "tuple[_Spool, int]":
        spool = cls._latest()
        if spool is None or spool._size > _SPOOL_BYTES or spool._process != os.getpid():
            cls._latest = weakref.ref(spool := cls())
        start = spool.file.seek(spool._size)
        spool.file.write(data)
        spool.file.flush()
        spool._size += len(data)
        return spool, start


@frozen(eq=False)
class Blob:
    """Bytes on disk. Equal bytes are kept once, for as long as anything holds their blob."""

    by_id: ClassVar["weakref.WeakValueDictionary[str, Blob]"] = weakref.WeakValueDictionary()

    id: str
    """Known only to those who were given the bytes, and the same in every process."""
    size: int
    _spool: _Spool
    _start: int

    @staticmethod
    def of(data: bytes) -> "Blob":
        id = hashlib.sha256(data).hexdigest()[:24]
        with _lock:
            if (blob := Blob.by_id.get(id)) is None:
                blob = Blob.by_id[id] = Blob(id, len(data), *_Spool.holding(data))
        return blob

    def read(self, offset: int, count: int) -> bytes:
        with _lock:
            self._spool.file.seek(self._start + offset)
            return self._spool.file.read(min(count, self.size - offset))

    def text(self, offset: int, count: int) -> tuple[str, int]:
        """At most `count` bytes of whole characters, and the offset that follows them."""
        data = self.read(offset, count + 1)
        end = min(count, len(data))
        while 0 < end < len(data) and data[end] & 0xC0 == 0x80:  # inside a character
            end -= 1
        return data[:end].decode(errors="ignore"), offset + end

    def __reduce__(self) -> "tuple[Callable[[bytes], Blob], tuple[bytes]]":
        return Blob.of, (self.read(0, self.size),)


def is_text(file: Image | Document) -> bool:
    """Whether a model reads the file as it reads a value."""
    return bool(file.data) and str(file.media_type).startswith("text/")


def value_as_text(result: Ok) -> bytes:
    encoded = encode_json(result.value)  # which mends what UTF-8 cannot hold
    return decode_json(encoded).encode() if isinstance(result.value, str) else encoded


def with_text_files(value: bytes, result: Ok) -> bytes:
    return b"\n\n".join(
        [value, *(file.data or b"" for file in result.attachments if is_text(file))]
    )


class WholeResult:
    """What `Ok.whole` holds. Calling it gives the result."""

    def __init__(self, result: Ok) -> None:
        value = value_as_text(result)
        self.text = Blob.of(with_text_files(value, result))
        """What a model may page through."""
        self._value_size, self._is_text = len(value), isinstance(result.value, str)
        self._files = [Blob.of(file.data) if file.data else None for file in result.attachments]
        emptied = (attrs.evolve(f, data=b"") if f.data else f for f in result.attachments)
        self._empty = attrs.evolve(result, value=None, attachments=emptied)

    def __call__(self) -> Ok:
        value = self.text.read(0, self._value_size)
        return attrs.evolve(
            self._empty,
            value=value.decode() if self._is_text else decode_json(value),
            attachments=[
                attrs.evolve(file, data=blob.read(0, blob.size)) if blob else file
                for file, blob in zip(self._empty.attachments, self._files, strict=True)
            ],
        )


def keep_whole(result: Ok) -> WholeResult | None:
    """None if the disk fails. The tool has run, so the start of its result must still be told."""
    try:
        return WholeResult(result)
    except OSError:
        logger.exception("The whole result of %s could not be kept", result.name)
        return None
