"""Results kept for a while, within a limit of number and size."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Self

import attrs
import trio

from uaifx.llm import Document, Image, Ok, decode_json, encode_json


@attrs.frozen
class Snapshot:
    """An `Ok` that nobody can change."""

    value: bytes
    attachments: tuple[Image | Document, ...]

    @classmethod
    def of(cls, result: Ok) -> Self:
        return cls(encode_json(result.value), result.attachments)

    @property
    def size(self) -> int:
        return len(self.value) + sum(len(file.data or file.url or "") for file in self.attachments)

    def restored(self) -> Ok:
        return Ok(decode_json(self.value), attachments=self.attachments)


class Store:
    """When it is full, what was used longest ago goes first."""

    def __init__(self, ttl: float, max_entries: int, max_bytes: int) -> None:
        self._ttl, self._max_entries, self._max_bytes = ttl, max_entries, max_bytes
        self._by_use: OrderedDict[Hashable, Snapshot] = OrderedDict()
        self._expiries: OrderedDict[Hashable, float] = OrderedDict()
        self._bytes = 0

    def get(self, key: Hashable) -> Snapshot | None:
        self._expire()
        if (snapshot := self._by_use.get(key)) is not None:
            self._by_use.move_to_end(key)
        return snapshot

    def put(self, key: Hashable, snapshot: Snapshot) -> None:
        self._expire()
        if key in self._by_use:
            self._drop(key)
        if snapshot.size > self._max_bytes:
            return
        self._by_use[key] = snapshot
        self._expiries[key] = trio.current_time() + self._ttl
        self._bytes += snapshot.size
        while len(self._by_use) > self._max_entries or self._bytes > self._max_bytes:
            self._drop(next(iter(self._by_use)))

    def _expire(self) -> None:
        now = trio.current_time()
        while self._expiries and next(iter(self._expiries.values())) <= now:
            self._drop(next(iter(self._expiries)))

    def _drop(self, key: Hashable) -> None:
        self._bytes -= self._by_use.pop(key).size
        del self._expiries[key]
