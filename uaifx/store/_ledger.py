"""What named budgets have used and reserved, within one transaction.

A reservation stays in its table until it is settled. If its process is gone, the amount that was
given for that case counts as used, since the request may have been billed. A process that only
slept can still settle it for what it did use.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import attrs

from uaifx.agents._budget import Amount

from ._database import Connection, Value

if TYPE_CHECKING:
    from ._changes import Transaction

_PER_DOLLAR = 10**9
# A request can allow any number of tokens, and a sum that fits no column would fail every commit.
_MOST_USED, _MOST_RESERVED = 2**62, 2**44
_NOTHING = Amount()


@attrs.frozen
class Account:
    settled: Amount = _NOTHING
    lost: Amount = _NOTHING
    """Reserved by processes that are gone."""
    reserved: Amount = _NOTHING

    @property
    def used(self) -> Amount:
        return self.settled.plus(self.lost)


@attrs.frozen
class OfBudget:
    name: str


@attrs.frozen
class Reserve(OfBudget):
    """Gives whether there was room, and the account afterwards."""

    reservation: int
    most: Amount
    if_lost: Amount
    has_room: Callable[[Amount], bool]

    def apply(self, transaction: "Transaction") -> tuple[bool, Account]:
        ledger = transaction.ledger
        account = ledger.accounts[self.name]
        if not self.has_room(account.used.plus(account.reserved)):
            return False, account
        ledger.added[self.reservation] = self
        ledger.book(self.name, Amount(self.most.steps), self.most._replace(steps=0), 1)
        return True, ledger.accounts[self.name]


@attrs.frozen
class Settle(OfBudget):
    """Does nothing unless the reservation is open."""

    reservation: int
    most: Amount
    used: Amount

    def apply(self, transaction: "Transaction") -> None:
        ledger = transaction.ledger
        if self.reservation in ledger.open:
            ledger.open.remove(self.reservation)
            ledger.removed.append([self.reservation])
        elif not ledger.added.pop(self.reservation, None):
            return
        used = self.used.plus(Amount(self.most.steps), -1)  # the step was counted at once
        ledger.book(self.name, used, self.most._replace(steps=0), -1)


@attrs.frozen
class Charge(OfBudget):
    used: Amount

    def apply(self, transaction: "Transaction") -> None:
        transaction.ledger.book(self.name, self.used, Amount(), 1)


class Ledger:
    def __init__(self, connection: Connection, changes: Sequence[OfBudget]) -> None:
        self._connection = connection
        names = sorted({change.name for change in changes})
        connection.execute_for(  # which locks them
            "INSERT INTO uaifx_budgets {values}"
            " ON CONFLICT (name) DO UPDATE SET steps = uaifx_budgets.steps",
            [(name, 0, 0, 0) for name in names],
        )
        self.accounts = read_accounts(connection, names)
        found = connection.select_for(
            "reservation",
            "uaifx_reservations WHERE reservation IN ({values})",
            [[change.reservation] for change in changes if isinstance(change, Settle)],
        )
        self.open = {reservation for [reservation] in found}
        self.added: dict[int, Reserve] = {}
        self.removed: list[Sequence[Value]] = []

    def book(self, name: str, used: Amount, reserved: Amount, sign: int) -> None:
        account = self.accounts[name]
        self.accounts[name] = Account(
            account.settled.plus(used), account.lost, account.reserved.plus(reserved, sign)
        )

    def flush(self) -> None:
        run, process = self._connection.execute_for, self._connection.process
        run(
            "INSERT INTO uaifx_budgets {values} ON CONFLICT (name) DO UPDATE"
            " SET steps = excluded.steps, tokens = excluded.tokens, money = excluded.money",
            [
                (name, *_stored(account.settled, _MOST_USED))
                for name, account in self.accounts.items()
            ],
        )
        run("DELETE FROM uaifx_reservations WHERE reservation IN ({values})", self.removed)
        run(
            "INSERT INTO uaifx_reservations {values}",
            [
                (number, one.name, process, *_reserved(one.most), *_reserved(one.if_lost))
                for number, one in self.added.items()
            ],
        )


def read_accounts(connection: Connection, names: Sequence[str]) -> dict[str, Account]:
    rows = connection.select_for(
        "name, process, steps, tokens, money, tokens_if_lost, money_if_lost",
        """(WITH asked AS ({values})
        SELECT name, NULL AS process, steps, tokens, money, 0 AS tokens_if_lost, 0 AS money_if_lost
        FROM uaifx_budgets WHERE name IN (SELECT * FROM asked)
        UNION ALL
        SELECT budget, process, 0, sum(tokens), sum(money), sum(tokens_if_lost), sum(money_if_lost)
        FROM uaifx_reservations WHERE budget IN (SELECT * FROM asked)
        GROUP BY budget, process) AS amounts""",
        [[name] for name in names],
    )
    living = connection.living_among(row[1] for row in rows)
    accounts = dict.fromkeys(names, Account())
    for name, process, steps, *amounts in rows:
        part = "settled" if process is None else "reserved" if process in living else "lost"
        tokens, money = amounts[2:] if part == "lost" else amounts[:2]
        amount = Amount(steps, int(tokens), int(money) / _PER_DOLLAR)
        total = amount.plus(getattr(accounts[name], part))
        accounts[name] = attrs.evolve(accounts[name], **{part: total})
    return accounts


def _reserved(amount: Amount) -> tuple[int, int]:
    return _stored(amount, _MOST_RESERVED)[1:]


def _stored(amount: Amount, most: int) -> tuple[int, int, int]:
    return amount.steps, min(amount.tokens, most), round(min(amount.dollars * _PER_DOLLAR, most))
