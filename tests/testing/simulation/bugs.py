"""Ordinary toolkits, each with one planted bug and a fixed twin. No scenario hints at the trigger.

`python -m tests.testing.simulation.bugs` prints how many examples and seconds each takes to find.
"""

import functools
import statistics
import time
from collections import Counter, defaultdict
from contextlib import nullcontext
from typing import Annotated, Literal

import trio
from annotated_types import Interval

from uaifx import (
    Request,
    ToolContext,
    ToolFailure,
    Toolkit,
    agent,
    agent_tool,
    middleware,
    tool,
)
from uaifx.testing import ScenarioFailed, simulate
from uaifx.tools.builtin import retry

BUGS = {}
Who = Literal["ann", "bob"]


def bug(scenario):
    BUGS[scenario.__name__] = scenario
    return scenario


def run_of(sim, *tools, **options):
    kit = tools[0] if isinstance(tools[0], Toolkit) else Toolkit.make(*tools)
    return agent(Request(sim.model, prompt="Go."), kit, **options)


def caught(fixed, right, *, bug):
    return right if fixed else bug


def lock_if(fixed):
    return trio.Lock() if fixed else nullcontext()


@bug
async def money_is_lost_when_a_transfer_is_cancelled(sim, fixed):
    balances = {"ann": 100, "bob": 100}

    @tool
    async def transfer(source: Who, to: Who, amount: Annotated[int, Interval(ge=1, le=50)]) -> None:
        balances[source] -= amount
        try:
            await sim.io()
        except caught(fixed, BaseException, bug=ConnectionError):
            balances[source] += amount
            raise
        balances[to] += amount

    await sim.run(run_of(sim, transfer))
    assert sum(balances.values()) == 200


@bug
async def parallel_calls_check_and_then_act(sim, fixed):
    account, lock = {"balance": 100}, lock_if(fixed)
    sim.always(lambda: account["balance"] >= 0)

    @tool
    async def withdraw(amount: int) -> None:
        async with lock:
            if not 0 < amount <= account["balance"]:
                raise ToolFailure("Not that much.")
            await sim.io()
            account["balance"] -= amount

    await sim.run(run_of(sim, withdraw))


@bug
async def a_retry_charges_twice_after_a_lost_reply(sim, fixed):
    class Cards:
        def __init__(self):
            self.charges, self.keys = Counter(), set()

        async def charge(self, order, key):
            if key is None or key not in self.keys:
                self.keys.add(key)
                self.charges[order] += 1

    cards = sim.unreliable(Cards())

    @tool(idempotent=True)
    async def pay(ctx: ToolContext) -> None:
        await cards.charge(ctx.call.id, ctx.idempotency_key if fixed else None)

    await sim.run(run_of(sim, Toolkit.make(pay).wrap(retry())))
    assert max(cards.charges.values(), default=0) <= 1


@bug
async def sub_agents_take_locks_in_opposite_order(sim, fixed):
    stock, ledger = trio.Lock(), trio.Lock()

    @tool
    async def sell() -> None:
        async with stock:
            await sim.io()
            async with ledger:
                await sim.io()

    @tool
    async def refund() -> None:
        first, second = (stock, ledger) if fixed else (ledger, stock)
        async with first:
            await sim.io()
            async with second:
                await sim.io()

    clerks = [
        agent_tool(f"{one.name}er", Request(sim.model), Toolkit.make(one), description="A clerk.")
        for one in (sell, refund)
    ]
    await sim.run(run_of(sim, *clerks))


@bug
async def a_slow_read_refills_the_cache_after_a_write(sim, fixed):
    database, cache, versions = defaultdict(int), {}, Counter()

    @tool
    async def read(key: str) -> int:
        if key in cache:
            return cache[key]
        value, version = database[key], versions[key]
        await sim.io()
        if not fixed or version == versions[key]:
            cache[key] = value
        return value

    @tool
    async def write(key: str, value: int) -> None:
        await sim.io()
        database[key] = value
        versions[key] += 1
        cache.pop(key, None)

    await sim.run(run_of(sim, read, write))
    assert all(database[key] == value for key, value in cache.items())


@bug
async def an_update_is_lost_between_two_agents(sim, fixed):
    page, lock = {"likes": 0, "liked": 0}, lock_if(fixed)

    @tool
    async def like() -> None:
        async with lock:
            likes = page["likes"]
            await sim.io()
            page.update(likes=likes + 1, liked=page["liked"] + 1)

    async with trio.open_nursery() as nursery:
        for _ in range(2):
            nursery.start_soon(sim.run, run_of(sim, like, concurrency=1))
    assert page["likes"] == page["liked"]


@bug
async def a_connection_leaks_when_a_query_fails(sim, fixed):
    pool = trio.Semaphore(2)

    @tool
    async def query(text: str) -> None:
        await pool.acquire()
        try:
            await sim.io()
        except caught(fixed, BaseException, bug=trio.Cancelled):
            pool.release()
            raise
        pool.release()

    await sim.run(run_of(sim, query))
    assert pool.value == 2


@bug
async def a_timeout_leaves_a_seat_held(sim, fixed):
    held, sold = set(), set()

    @tool(timeout=5)
    async def book(seat: Annotated[int, Interval(ge=1, le=3)]) -> None:
        if seat in held:
            raise ToolFailure("Taken.")
        held.add(seat)
        try:
            await sim.io()
        except caught(fixed, BaseException, bug=Exception):
            held.remove(seat)
            raise
        sold.add(seat)

    state = await sim.run(run_of(sim, book))
    assert state.outcome == "cancelled" or held == sold


@bug
async def a_refund_is_paid_again_after_a_crash(sim, fixed):
    paid = Counter()

    @tool(idempotent=not fixed)
    async def refund(ctx: ToolContext) -> None:
        paid[ctx.idempotency_key] += 1
        await sim.io()

    await sim.run(run_of(sim, refund, journal=sim.journal()))
    assert max(paid.values(), default=0) <= 1


@bug
async def an_approval_comes_after_the_order_has_shipped(sim, fixed):
    order = {"shipped": False, "cancelled": False}
    sim.always(lambda: not all(order.values()))

    @middleware
    async def only_open_orders(ctx: ToolContext, call, next):
        if any(order.values()):
            raise ToolFailure("Too late.")
        return await next(call)

    @tool
    async def ship() -> None:
        order["shipped"] = not order["cancelled"]

    @tool(needs_approval=True)
    async def cancel() -> None:
        await sim.io()
        order["cancelled"] = not (fixed and order["shipped"])

    kit = Toolkit.make(ship, cancel).wrap(only_open_orders)
    await sim.run(run_of(sim, kit), sim.env.with_policy(sim.person))


@bug
async def waiters_hang_when_a_shared_fetch_fails(sim, fixed):
    fetching = {}

    @tool
    async def rate(currency: Literal["EUR", "USD"]) -> None:
        if currency in fetching:
            return await fetching[currency].wait()
        done = fetching[currency] = trio.Event()
        try:
            await sim.io()
            done.set()
        finally:
            del fetching[currency]
            if fixed:
                done.set()

    await sim.run(run_of(sim, rate))


@bug
async def a_lease_runs_out_under_a_slow_holder(sim, fixed):
    lease, inside = {"until": -1.0}, []
    sim.always(lambda: len(inside) <= 1)

    @tool
    async def migrate() -> None:
        while trio.current_time() < lease["until"]:  # noqa: ASYNC110
            await trio.sleep(10)
        until = lease["until"] = trio.current_time() + 30
        inside.append(1)
        try:
            with trio.fail_at(until - 1) if fixed else nullcontext():
                await sim.io()
        finally:
            inside.pop()
            lease["until"] = -1.0

    await sim.run(run_of(sim, migrate))


@bug
async def a_flush_drops_what_was_added_meanwhile(sim, fixed):
    buffer, stored, added = [], set(), []

    @tool
    async def add(text: str) -> None:
        await sim.io()
        added.append(len(added))
        buffer.append(added[-1])

    @tool
    async def flush() -> None:
        batch = [*buffer]
        await sim.io()
        stored.update(batch)
        buffer[:] = [one for one in buffer if fixed and one not in batch]

    await sim.run(run_of(sim, add, flush))
    assert stored | {*buffer} == {*added}


@bug
async def a_slot_is_freed_twice(sim, fixed):
    """It takes three calls in a row, the later ones with an id from the first."""
    sessions, seats = {}, {"free": 10}
    sim.always(lambda: seats["free"] <= 10)

    @tool
    async def open_session() -> str:
        seats["free"] -= 1
        sessions[id := f"session-{len(sessions) + 41}"] = "open"
        return id

    @tool
    async def close_session(id: str) -> None:
        if id not in sessions or (fixed and sessions[id] == "closed"):
            raise ToolFailure("There is no such session.")
        sessions[id] = "closed"
        seats["free"] += 1

    await sim.run(run_of(sim, open_session, close_session))


@bug
async def an_old_write_lands_after_a_new_one(sim, fixed):
    primary, replica = {"version": 0}, {"version": 0}

    @tool
    async def save(text: str) -> None:
        version = primary["version"] = primary["version"] + 1
        with trio.CancelScope(shield=True):
            await sim.io(fails=False)
        replica["version"] = max(version, replica["version"] * fixed)

    await sim.run(run_of(sim, save))
    assert primary == replica


@bug
async def middleware_keeps_a_calls_tenant_in_a_shared_place(sim, fixed):
    """No I/O is involved, only the order of tasks."""
    current = {}

    @middleware
    async def sign_in(ctx: ToolContext, call, next):
        current[call.id if fixed else ""] = call.input["tenant"]
        return await next(call)

    @tool
    async def invoices(ctx: ToolContext, tenant: Who) -> None:
        await trio.lowlevel.checkpoint()
        assert current[ctx.call.id if fixed else ""] == tenant

    await sim.run(run_of(sim, Toolkit.make(invoices).wrap(sign_in)))


@bug
async def a_whole_run_is_started_over_after_the_model_fails(sim, fixed):
    sent = Counter()

    @tool
    def send_mail(to: Who) -> None:
        sent[to] += 1

    state = await sim.run(run_of(sim, send_mail))
    if state.outcome == "failed":
        request = Request(sim.model, prompt="Go.", messages=state.history if fixed else ())
        state = await sim.run(agent(request, Toolkit.make(send_mail)))
    calls = [call for message in state.history for call in message.tool_calls]
    assert sent.total() <= len(calls)


@bug
async def a_tool_swallows_its_cancellation(sim, fixed):
    @tool
    async def lookup(word: str) -> str:
        try:
            await sim.io()
        except caught(fixed, ConnectionError, bug=BaseException):
            return "unknown"
        return word

    await sim.run(run_of(sim, lookup))


def search(name, *, fixed, **options):
    """The failure, or None."""
    try:
        simulate(functools.partial(BUGS[name], fixed=fixed), **options)
    except ScenarioFailed as failure:
        return failure
    return None


def main():
    print("| Bug | Found, of 10 seeds | Examples: median | Most | CPU seconds, with shrinking |")
    print("| --- | --- | --- | --- | --- |")
    for name in BUGS:
        began = time.process_time()
        found = [f.examples for seed in range(10) if (f := search(name, fixed=False, seed=seed))]
        seconds, counts = (time.process_time() - began) / 10, found or [0]
        row = name.replace("_", " "), len(found), statistics.median_low(counts), max(counts)
        print("| {} | {} | {} | {} |".format(*row), f"{seconds:.2f} |", flush=True)
    began = time.process_time()
    alarms = [name for name in BUGS if search(name, fixed=True, seed=0)]
    rate = 500 * len(BUGS) / (time.process_time() - began)
    print(f"\nAlarms among the fixed twins: {alarms}. They ran {rate:.0f} examples a CPU second.")


if __name__ == "__main__":
    main()
