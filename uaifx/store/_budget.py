"""A budget whose count is in the store, so that it holds across processes and restarts."""

import time
from collections.abc import Callable
from functools import partial
from typing import final

import attrs
import trio

from uaifx.agents import Budget
from uaifx.agents._budget import MAX_WAIT, Amount
from uaifx.llm import OverBudgetError

from ._database import LEASE, escaped
from ._ledger import Account, Charge, Reserve, Settle, read_accounts
from ._session import POLL, Session, new_number
from ._worker import sleep_in_real_time


@attrs.define(eq=False)
class Line:
    """The requests of this process that wait for room in one budget. Only the first one asks."""

    lock: trio.StrictFIFOLock = attrs.Factory(trio.StrictFIFOLock)
    settled: trio.Event = attrs.Factory(trio.Event)


@final
@attrs.define(eq=False, kw_only=True)
class StoredBudget(Budget):
    """A `Budget` from `store.budget(name)`. All that have its name draw on one count.

    `steps_used`, `tokens_used`, `dollars_used` and `spent` are as of its last request or `refresh`.
    """

    name: str
    _session: Session = attrs.field(repr=False)
    _line: Line = attrs.field(repr=False)
    _lost: Amount = attrs.field(default=Amount(), init=False, repr=False)
    _read_at: float = attrs.field(default=0.0, init=False, repr=False)

    @property
    def spent(self) -> bool:
        """Whether the steps, tokens or dollars were used up when it last looked."""
        # A process that seemed gone may have come back and settled for less.
        is_stale = time.monotonic() > self._read_at + LEASE
        return self._reaches_limit(self._used.plus(self._lost, -1) if is_stale else self._used)

    @property
    def _count(self) -> tuple[str, int]:
        return self.name, id(self._line)

    async def refresh(self) -> None:
        """Read what all processes have used so far."""
        name = escaped(self.name)
        await self._session.flush_owed()
        self._note((await self._session.reading.run(partial(read_accounts, names=[name])))[name])

    def _add(self, amount: Amount) -> None:
        """For `charge`. If its commit's outcome is never learned, it may count twice."""
        super()._add(amount)
        self._session.owe(Charge(escaped(self.name), amount))

    def _note(self, account: Account) -> None:
        self.steps_used, self.tokens_used, dollars = account.used
        self.dollars_used = None if self.dollars is None else dollars
        self._lost, self._read_at = account.lost, time.monotonic()

    async def _hold(self, most: Amount, if_lost: Amount) -> Callable[[Amount], None]:
        line = self._line
        if not line.lock.locked() and (settle := await self._reserve(most, if_lost)):
            return settle
        async with line.lock:
            used, deadline = self._used, trio.current_time() + MAX_WAIT
            while True:
                line.settled = trio.Event()
                if settle := await self._reserve(most, if_lost):
                    return settle
                if self._used != used:
                    used, deadline = self._used, trio.current_time() + MAX_WAIT
                elif trio.current_time() >= deadline:
                    raise OverBudgetError("The budget is reserved by requests that do not end.")
                with trio.move_on_after(POLL):
                    await line.settled.wait()

    async def _reserve(
        self, most: Amount, if_lost: Amount, *, doubts: bool = True
    ) -> Callable[[Amount], None] | None:
        """None if only the reservations of living processes are in the way."""
        session, name, number = self._session, escaped(self.name), new_number()

        def has_room(amount: Amount) -> bool:
            return not self._reaches_limit(amount, steps=bool(most.steps))

        def release(used: Amount) -> None:
            session.owe(Settle(name, number, most, used))
            session.release(number)
            self._line.settled.set()

        def settle(used: Amount) -> None:
            Budget._add(self, used.plus(Amount(most.steps), -1))
            release(used)

        session.hold(number, lambda: None)
        try:
            granted, account = await session.change(Reserve(name, number, most, if_lost, has_room))
        except BaseException:
            release(Amount())  # it may have gone through
            raise
        self._note(account)
        if granted:
            return settle
        session.release(number)
        if has_room(account.used):
            return None
        if doubts and has_room(account.settled):
            await sleep_in_real_time(session.database.doubt)
            return await self._reserve(most, if_lost, doubts=False)
        raise self._refusal()
