"""What is written to the tables, and the rules that keep a journal to one writer.

A journal's row names the process that writes it, and a random number for that claim:

    free --Claim--> held --Write(release)--> free
                    held --its process is gone, or Abandon--> crashed
    crashed --Claim--> held, with a new number
    crashed --Close--> free

A `Write` is refused unless the row still has its number, and that alone keeps two writers apart.
Leases and locks only decide when a journal may be taken over, so a wrong guess about a process can
end its run, but cannot run a call twice.

The changes of many runs share one transaction. It locks their rows, lets each change decide in
order, and writes what they decided with one statement for each table. A transaction that fails may
be tried again, so a change does not alter itself.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Protocol, TypeVar

import attrs

from ._database import DAY, Connection, Value, now
from ._ledger import Ledger, OfBudget
from ._reads import HEAD_COLUMNS, Head, Row, Sighting

T_co = TypeVar("T_co", covariant=True)

_NOBODY = 0
"""A process that is never alive."""


class Change(Protocol[T_co]):
    def apply(self, transaction: "Transaction", /) -> T_co: ...


@attrs.frozen
class OfJournal:
    id: str


class Transaction:
    ledger: Ledger

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.process = connection.process
        self.heads: dict[str, Head] = {}
        self._changed: dict[int, Head] = {}
        self._entries: list[Sequence[Value]] = []
        self._deltas: list[Sequence[Value]] = []
        self._settled: set[int] = set()
        self._alive = {self.process: True, _NOBODY: False}

    def run(self, changes: Sequence[Change[Any]]) -> list[Any]:
        self._lock([change for change in changes if isinstance(change, OfJournal)])
        if budgeted := [change for change in changes if isinstance(change, OfBudget)]:
            self.ledger = Ledger(self.connection, budgeted)
        results = [change.apply(self) for change in changes]
        if budgeted:
            self.ledger.flush()
        self._flush()
        self._drop_empty()
        return results

    def is_alive(self, process: int | None) -> bool:
        if process is not None and process not in self._alive:
            self._alive[process] = bool(self.connection.living([process]))
        return process is not None and self._alive[process]

    def add(self, head: Head, rows: Sequence[Row], size: int) -> None:
        for position, time, body, is_entry in rows:
            table = self._entries if is_entry else self._deltas
            table.append((head.key, position, time, body.decode()))
            if is_entry:
                head.updated = time
        head.size = size
        self._changed[head.key] = head

    def drop_deltas(self, head: Head, before: int) -> None:
        head.settled = before
        self._changed[head.key] = head
        self._settled.add(head.key)

    def hand_over(self, head: Head, process: int | None, claim: int | None) -> None:
        head.process, head.claim = process, claim
        self._changed[head.key] = head

    def ask_to_stop(self, head: Head) -> None:
        self.connection.execute(
            "INSERT INTO uaifx_stops VALUES (?, ?) ON CONFLICT DO NOTHING",
            [head.claim, head.process],
        )

    def take_from_the_dead(self, head: Head, process: int | None, claim: int | None) -> None:
        if head.process != _NOBODY:
            self.ask_to_stop(head)  # in case it only sleeps
        self.drop_deltas(head, head.size)
        self.hand_over(head, process, claim)

    def erase(self, head: Head) -> None:
        """It is left as a new, empty journal, and those lose their row at the end."""
        self._flush()
        self.connection.erase_entries(head.key)
        head.created, head.size, head.settled, head.began = now(), 0, 0, 0
        self.hand_over(head, None, None)

    def _lock(self, changes: Sequence[OfJournal]) -> None:
        # In one order everywhere, so that transactions seldom deadlock.
        claimed = sorted({change.id for change in changes if isinstance(change, Claim)})
        self.connection.execute_for(
            "INSERT INTO uaifx_journals (id, created, updated, size, settled, began) {values}"
            " ON CONFLICT (id) DO UPDATE SET size = uaifx_journals.size",
            [(id, now(), now(), 0, 0, 0) for id in claimed],
        )
        for row in self.connection.select_for(
            HEAD_COLUMNS,
            f"uaifx_journals WHERE id IN ({{values}}) {self.connection.LOCK_IN_ORDER}",
            [[id] for id in sorted({change.id for change in changes})],
        ):
            head = Head(*row)
            self.heads[head.id] = head

    def _flush(self) -> None:
        run, heads = self.connection.execute_for, self._changed
        run("INSERT INTO uaifx_entries {values}", self._entries)
        run("INSERT INTO uaifx_deltas {values}", self._deltas)
        run(
            "DELETE FROM uaifx_deltas WHERE (journal, position) IN (SELECT journal, position"
            " FROM ({values}) AS settled CROSS JOIN uaifx_deltas"
            " WHERE journal = column1 AND position < column2)",
            [(key, heads[key].settled) for key in self._settled],
        )
        run(_SAVE_HEADS, [*map(_as_row, heads.values())])
        self._entries, self._deltas, self._settled, self._changed = [], [], set(), {}

    def _drop_empty(self) -> None:
        self.connection.execute_for(
            "DELETE FROM uaifx_journals WHERE key IN ({values})",
            [[head.key] for head in self.heads.values() if not head.size and head.process is None],
        )


_as_row = attrgetter(*HEAD_COLUMNS.split(", "))
_SAVE_HEADS = (
    f"INSERT INTO uaifx_journals ({HEAD_COLUMNS}) {{values}} ON CONFLICT (key) DO UPDATE SET "
    + ", ".join(f"{name} = excluded.{name}" for name in HEAD_COLUMNS.split(", ")[2:])
)


@attrs.frozen
class Claim(OfJournal):
    """Gives the journal as it was found. If that is `running`, the claim was refused."""

    claim: int

    def apply(self, transaction: Transaction) -> Sighting:
        head = transaction.heads[self.id]
        found = Sighting(attrs.evolve(head), transaction.is_alive(head.process))
        if found.crashed:
            transaction.take_from_the_dead(head, transaction.process, self.claim)
        elif not found.running:
            transaction.hand_over(head, transaction.process, self.claim)
        if not found.running:
            head.began = head.size
        return found


@attrs.frozen
class Write(OfJournal):
    """Gives whether it was accepted."""

    claim: int
    began: int
    start: int
    stop: int
    rows: Sequence[Row]
    settled: int | None
    release: bool

    def apply(self, transaction: Transaction) -> bool:
        head = transaction.heads.get(self.id)
        # The size differs if an earlier write of ours failed.
        if head is None or head.claim != self.claim or head.size != self.start:
            return False
        head.began = self.began
        transaction.add(head, self.rows, self.stop)
        if self.settled is not None:
            transaction.drop_deltas(head, self.settled)
        if self.release:
            transaction.hand_over(head, None, None)
        return True


@attrs.frozen
class Abandon(OfJournal):
    """Give up a claim whose run could not store its end."""

    claim: int

    def apply(self, transaction: Transaction) -> None:
        if (head := transaction.heads.get(self.id)) and head.claim == self.claim:
            transaction.hand_over(head, _NOBODY if head.size else None, None)


@attrs.frozen
class Close(OfJournal):
    """End a dead writer's run with `entries`, if the journal is still as it was `seen`."""

    seen: Head
    entries: Sequence[bytes]

    def apply(self, transaction: Transaction) -> None:
        head = transaction.heads.get(self.id)
        if head is None or head != self.seen or transaction.is_alive(head.process):
            return
        transaction.take_from_the_dead(head, None, None)
        for entry in self.entries:
            transaction.add(head, [Row(head.size, now(), entry, True)], head.size + len(entry))


@attrs.frozen
class Stop(OfJournal):
    """Gives the claim that was asked to stop, if there is one."""

    def apply(self, transaction: Transaction) -> int | None:
        head = transaction.heads.get(self.id)
        if head is None or head.process in (None, _NOBODY):
            return None
        transaction.ask_to_stop(head)
        return head.claim


@attrs.frozen
class Delete(OfJournal):
    """Gives False if a run is writing."""

    def apply(self, transaction: Transaction) -> bool:
        if head := transaction.heads.get(self.id):
            if transaction.is_alive(head.process):
                return False
            if head.process is not None:
                transaction.take_from_the_dead(head, None, None)
            transaction.erase(head)
        return True


@attrs.frozen
class Renew:
    """Say that this process is alive, and forget the stops that it has `seen`."""

    seen: Sequence[int] = ()

    def apply(self, transaction: Transaction) -> None:
        connection = transaction.connection
        connection.execute(
            f"INSERT INTO uaifx_processes VALUES (?, {connection.NOW})"
            " ON CONFLICT (process) DO UPDATE SET renewed = excluded.renewed",
            [transaction.process],
        )
        seen = [[claim] for claim in self.seen]
        connection.execute_for("DELETE FROM uaifx_stops WHERE claim IN ({values})", seen)


class Sweep:
    """Forget the processes that have long been silent. One that wakes adds itself again."""

    def apply(self, transaction: Transaction) -> None:
        connection = transaction.connection
        connection.execute(
            f"DELETE FROM uaifx_processes WHERE renewed < {connection.NOW} - ?",
            [DAY],
        )
        connection.execute(
            "DELETE FROM uaifx_stops WHERE process NOT IN (SELECT process FROM uaifx_processes)"
        )
