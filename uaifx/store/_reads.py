"""What is read from the tables."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import attrs

from ._database import Connection

PAGE = 128 * 1024


@attrs.define
class Head:
    """A journal's row: where it ends, and who writes it."""

    key: int
    id: str
    created: int
    updated: int
    size: int
    """The position of whatever is written next."""
    settled: int
    """The deltas before this position are dropped."""
    began: int
    """Where the last run began."""
    process: int | None
    """Set from a claim until its release, so it stays set if the writer dies."""
    claim: int | None


HEAD_COLUMNS = ", ".join(field.name for field in attrs.fields(Head))


class Sighting(NamedTuple):
    head: Head
    running: bool

    @property
    def crashed(self) -> bool:
        return self.head.process is not None and not self.running


class Row(NamedTuple):
    position: int
    time: int
    body: bytes
    is_entry: bool
    """Otherwise it holds deltas, one on each line."""


class Span(NamedTuple):
    journal: int
    start: int
    stop: int
    with_deltas: bool


def read_heads(connection: Connection, ids: Iterable[str]) -> dict[str, Sighting]:
    source = "uaifx_journals WHERE id IN ({values})"
    found = connection.select_for(HEAD_COLUMNS, source, [[id] for id in ids])
    return {sighting.head.id: sighting for sighting in _sighted(connection, found)}


def read_spans(connection: Connection, spans: Sequence[Span]) -> list[list[Row]]:
    found: list[list[Row]] = [[] for _ in spans]
    for table, is_entry in (("uaifx_entries", True), ("uaifx_deltas", False)):
        for index, position, time, body in connection.select_for(
            "column1, position, time, body",
            f"({{values}}) AS span CROSS JOIN {table}"
            " WHERE journal = column2 AND position >= column3 AND position < column4",
            [(n, *span[:3]) for n, span in enumerate(spans) if is_entry or span.with_deltas],
        ):
            found[index].append(Row(position, time, body.encode(), is_entry))
    return [sorted(rows) for rows in found]


def list_heads(connection: Connection, prefix: str, after: str, limit: int) -> list[Sighting]:
    found = connection.select(
        HEAD_COLUMNS,
        "(SELECT * FROM uaifx_journals WHERE id >= ? AND id < ? AND id <> ? AND size > 0"
        " ORDER BY id LIMIT ?) AS page",
        [max(prefix, after), f"{prefix}\x7f", after, limit],
    )
    return sorted(_sighted(connection, found), key=lambda sighting: sighting.head.id)


def _sighted(connection: Connection, rows: list[Any]) -> list[Sighting]:
    heads = [Head(*row) for row in rows]
    living = connection.living_among(head.process for head in heads)
    return [Sighting(head, head.process in living) for head in heads]
