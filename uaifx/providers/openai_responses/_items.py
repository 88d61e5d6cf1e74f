"""Finds the output item that an event is about.

Events name their item by id and by index, and servers are careless with one or the other: they
leave it out, give all items the same, or make up a new one for each event.
"""

from collections.abc import Iterator

import attrs

from uaifx.llm import Json, JsonObject

from .._records import RecordCount


@attrs.define(eq=False)
class Item:
    kind: str
    id: Json
    index: Json
    call_id: Json = None
    closed: bool = False
    """Whether its final form has arrived."""


class Items:
    def __init__(self, records: RecordCount) -> None:
        self._records = records
        self._by_kind: dict[str, list[Item]] = {}
        self._by_name: dict[tuple[str, Json, Json], Item] = {}
        self._by_call: dict[Json, Item] = {}

    def open(self, kind: str, id: Json, index: Json, call_id: Json = None) -> Item:
        self._records.add()
        item = Item(kind, id, index, call_id)
        self._by_kind.setdefault(kind, []).append(item)
        for by_id, by_index in ((id, index), (id, None), (None, index), (None, None)):
            self._by_name[kind, by_id, by_index] = item
        if call_id:
            self._by_call[call_id] = item
        return item

    def find(self, kind: str, id: Json, index: Json, call_id: Json = None) -> Item:
        """The item that fits best, or else a new one."""
        named = self._by_name.get
        item = named((kind, id, index)) or (named((kind, id, None)) if id else None)
        if call_id and (item is None or item.call_id not in (None, call_id)):
            item = self._by_call.get(call_id)
        if item is None:
            guess = named((kind, None, index))
            if guess and not guess.closed and not (call_id and guess.call_id):
                item = guess
        return item if item and item.kind == kind else self.open(kind, id, index, call_id)

    def matched_with(self, output: list[JsonObject]) -> Iterator[tuple[Item, JsonObject]]:
        """Pairs the last event's `output` with what was streamed, whose ids it may not repeat."""
        listed: dict[str, list[JsonObject]] = {}
        for native in output:
            listed.setdefault(native["type"], []).append(native)
        paired = {
            kind: iter(streamed)
            for kind, streamed in self._by_kind.items()
            if len(streamed) == len(listed.get(kind, ()))
        }
        for index, native in enumerate(output):
            kind, call_id = native["type"], native.get("call_id")
            if kind in paired and call_id not in self._by_call:
                yield next(paired[kind]), native
            else:
                yield self.find(kind, native.get("id"), index, call_id), native
