"""Ordinary toolkits, each with one planted bug and a fixed twin. No scenario hints at the trigger.

`python -m tests.testing.simulation.bugs` prints how many examples and seconds each takes to find.
"""

import functools
import itertools
import statistics
import sys
import time
import uuid
from collections import Counter, defaultdict
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Annotated, Literal

import trio
from annotated_types import Gt, Interval

from uaifx import (
    Request,
    Tool,
    ToolContext,
    ToolFailure,
    Toolkit,
    agent,
    agent_tool,
    middleware,
    service,
    tool,
)
from uaifx.testing import ScenarioFailed, simulate
from uaifx.tools.builtin import retry, timeout

BUGS = {}
Who = Literal["ann", "bob"]


def bug(scenario):
    BUGS[scenario.__name__] = scenario
    return scenario


def toolkit_of(tools):
    return tools[0] if tools and isinstance(tools[0], Toolkit) else Toolkit.make(*tools)


def run_of(sim, *tools, **options):
    return agent(Request(sim.model, prompt="Go."), toolkit_of(tools), **options)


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


# From here on the state is in a service, as in a real program, and most names are plain strings.


async def serve(sim, stand_in, *tools, prompt="Go."):
    run = agent(Request(sim.model, prompt=prompt), toolkit_of(tools))
    return await sim.run(run, sim.env.bind(type(stand_in)).to(stand_in))


class Bank:
    def __init__(self, io, **balances):
        self.io, self.balances = io, balances

    async def balance(self, name):
        await self.io()
        if name not in self.balances:
            raise ToolFailure("There is no such account.")
        return self.balances[name]


@bug
async def an_account_that_nothing_names_is_overdrawn(sim, fixed):
    bank, lock = Bank(sim.io, alice=2500, bruno=40), lock_if(fixed)
    sim.always(lambda: min(bank.balances.values()) >= 0)

    @tool
    async def transfer(ctx: ToolContext[Bank], source: str, target: str, cents: int) -> None:
        bank = service(ctx, Bank)
        async with lock:
            if not 0 < cents <= await bank.balance(source):
                raise ToolFailure("Not that much.")
            await bank.balance(target)
            bank.balances[source] -= cents
            bank.balances[target] += cents

    await serve(sim, bank, transfer)


@bug
async def a_daily_limit_is_passed_by_two_large_payments(sim, fixed):
    bank, lock = Bank(sim.io, spent=0), lock_if(fixed)

    @tool
    async def pay(payee: str, amount: Annotated[float, Gt(0)]) -> str:
        """Pay a bill. At most $25,000 may be paid in a day."""
        async with lock:
            if await bank.balance("spent") + amount > 25_000:
                return "Over the limit."
            await bank.io()
            bank.balances["spent"] += amount
        return "Paid."

    await serve(sim, bank, pay)
    assert bank.balances["spent"] <= 25_000


@bug
async def opposite_transfers_lock_their_accounts_in_turn(sim, fixed):
    bank = Bank(sim.io, **{f"acct-{n}": 100 for n in range(1001, 1009)})
    locks = {name: trio.Lock() for name in bank.balances}

    @tool
    async def transfer(source: str, target: str, amount: Annotated[int, Gt(0)]) -> None:
        if source == target or not {source, target} <= locks.keys():
            raise ToolFailure("Name two accounts.")
        first, second = sorted([source, target]) if fixed else (source, target)
        async with locks[first]:
            await bank.balance(first)
            async with locks[second]:
                await bank.balance(second)

    await serve(sim, bank, transfer)


class Shop:
    def __init__(self, io):
        self.io, self.orders, self.refunds = io, {}, Counter()
        self.stock = {"teapot": 1, "kettle": 3}
        self.customers = {"c-17": "Ann", "c-18": "Bob"}
        self.depots = ["north", "south"]

    async def expect(self, order, status):
        await self.io()
        if self.orders.get(order) != status:
            raise ToolFailure(f"The order is not {status}.")


@bug
async def a_return_is_refunded_twice_at_the_end_of_a_long_story(sim, fixed):
    shop = Shop(sim.io)

    @tool
    async def place_order(item: str) -> str:
        if item not in shop.stock:
            raise ToolFailure("We do not sell that.")
        shop.orders[id := uuid.uuid4().hex] = "placed"
        return f"Order {id} is placed."

    def step(name, before, after):
        async def move(order_id: str) -> None:
            await shop.expect(order_id, before)
            shop.orders[order_id] = after

        return Tool.make(name, move)

    @tool
    async def refund(order_id: str) -> None:
        await shop.expect(order_id, "shipped")
        if fixed:
            shop.orders[order_id] = "refunded"
        await shop.io()
        shop.orders[order_id] = "refunded"
        shop.refunds[order_id] += 1

    steps = step("pay", "placed", "paid"), step("ship", "paid", "shipped")
    await serve(sim, shop, place_order, *steps, refund)
    assert max(shop.refunds.values(), default=0) <= 1


@bug
async def the_last_item_is_sold_twice_among_many_tools(sim, fixed):
    shop, lock = Shop(sim.io), lock_if(fixed)
    sim.always(lambda: min(shop.stock.values()) >= 0)

    @tool
    async def buy(who: str, what: str, where: str, quantity: int = 1) -> dict[str, str]:
        if who not in shop.customers or what not in shop.stock or where not in shop.depots:
            return {"error": "not found"}
        async with lock:
            if not 0 < quantity <= shop.stock[what]:
                return {"error": "sold out"}
            await shop.io()
            shop.stock[what] -= quantity
        return {"status": "sold"}

    async def look_up(text: str) -> str:
        await shop.io()
        return "Nothing was found."

    others = [Tool.make(name, look_up) for name in ("search", "faq", "reviews", "track", "hours")]
    await serve(sim, shop, buy, *others)


@dataclass
class Line:
    sku: str
    count: Annotated[int, Interval(ge=1, le=5)]


@bug
async def half_a_basket_stays_reserved(sim, fixed):
    shop, sold = Shop(sim.io), Counter()

    @tool
    async def check_out(lines: list[Line]) -> None:
        taken = Counter()
        try:
            for line in lines:
                await shop.io()
                if shop.stock.get(line.sku, 0) < line.count:
                    raise ToolFailure("Sold out.")
                shop.stock[line.sku] -= line.count
                taken[line.sku] += line.count
        except caught(fixed, BaseException, bug=(ToolFailure, trio.Cancelled)):
            for sku, count in taken.items():
                shop.stock[sku] += count
            raise
        sold.update(taken)

    await serve(sim, shop, check_out)
    assert sum(shop.stock.values()) + sold.total() == 4


@bug
async def a_coupon_that_only_the_prompt_names_is_used_twice(sim, fixed):
    shop, uses = Shop(sim.io), []

    @tool
    async def redeem(code: str) -> None:
        if code.lower()[::-1] != "52gnirps" or uses:
            raise ToolFailure("That code is not valid.")
        await shop.io()
        if not (fixed and uses):
            uses.append(1)

    await serve(sim, shop, redeem, prompt="Please use my coupon SPRING25 on this order.")
    assert len(uses) <= 1


@bug
async def a_room_that_only_a_failure_names_is_booked_twice(sim, fixed):
    shop, bookings = Shop(sim.io), []

    @tool
    async def book(room: str, hour: Annotated[int, Interval(ge=0, le=23)]) -> None:
        if room not in ("fjord", "tundra"):
            raise ToolFailure("Unknown room. Choose one of: fjord, tundra")
        if (room, hour) not in bookings:
            await shop.io()
            if not (fixed and (room, hour) in bookings):
                bookings.append((room, hour))

    await serve(sim, shop, book)
    assert len(bookings) == len({*bookings})


@bug
async def a_timeout_from_middleware_is_retried_after_the_effect(sim, fixed):
    shop, parcels = Shop(sim.io), []

    @tool(idempotent=True)
    async def send(ctx: ToolContext, to: str) -> None:
        if not (fixed and ctx.idempotency_key in parcels):
            parcels.append(ctx.idempotency_key)
        with suppress(ConnectionError):
            await shop.io()

    await serve(sim, shop, Toolkit.make(send).wrap(timeout(7200)).wrap(retry()))
    assert len(parcels) == len({*parcels})


@bug
async def an_entry_expires_between_the_check_and_the_read(sim, fixed):
    shop, cached, errors = Shop(sim.io), {}, []

    async def sweep():
        while True:
            await trio.sleep(30)
            for item in [item for item, at in cached.items() if trio.current_time() > at + 300]:
                del cached[item]

    @tool
    async def price(item: str) -> None:
        if item not in cached:
            await shop.io()
            cached[item] = trio.current_time()
            return
        await shop.io()
        if not fixed and item not in cached:
            errors.append(KeyError(item))

    sim.nursery.start_soon(sweep)
    await serve(sim, shop, price)
    assert not errors


@bug
async def a_background_writer_drops_a_job_when_its_write_fails(sim, fixed):
    shop, accepted, written = Shop(sim.io), [], []
    send, receive = trio.open_memory_channel(2)

    async def writer():
        async for job in receive:
            while job not in written:
                with suppress(ConnectionError):
                    await shop.io()
                    written.append(job)
                if not fixed:
                    break

    @tool
    async def enqueue(ctx: ToolContext, note: str) -> None:
        await send.send(ctx.call.id)
        accepted.append(ctx.call.id)

    async with trio.open_nursery() as nursery, send:
        nursery.start_soon(writer)
        await serve(sim, shop, enqueue)
    assert {*accepted} <= {*written}


@bug
async def two_refreshes_revoke_each_others_token(sim, fixed):
    shop, lock = Shop(sim.io), lock_if(fixed)
    held, server = {"token": 0, "until": 900.0}, {"token": 0}

    @tool
    async def fetch(path: str) -> None:
        async with lock:
            if trio.current_time() > held["until"]:
                token = server["token"] = server["token"] + 1
                with trio.CancelScope(shield=True):
                    await shop.io(fails=False)
                held.update(token=token, until=trio.current_time() + 900)

    await serve(sim, shop, fetch)
    assert held["token"] == server["token"]


@bug
async def the_last_two_doctors_both_go_off_call(sim, fixed):
    shop, lock = Shop(sim.io), lock_if(fixed)
    rota = [{"name": name, "on_call": name != "Okafor"} for name in ("Haas", "Okafor", "Varga")]
    sim.always(lambda: any(doctor["on_call"] for doctor in rota))

    @tool
    async def set_on_call(doctor: str, on_call: bool) -> None:
        (entry,) = [one for one in rota if one["name"] == doctor]
        async with lock:
            if not on_call and sum(one["on_call"] for one in rota) < 2:
                raise ToolFailure("Someone must stay.")
            await shop.io()
            entry["on_call"] = on_call

    await serve(sim, shop, set_on_call)


@bug
async def a_comment_is_added_to_a_ticket_as_it_is_deleted(sim, fixed):
    shop, tickets, comments, ids = Shop(sim.io), set(), [], itertools.count(7301)

    @tool
    async def create(title: str) -> dict[str, int]:
        await shop.io()
        tickets.add(id := next(ids))
        return {"id": id, "priority": 3}

    @tool
    async def comment(ticket: int, text: str) -> None:
        if ticket not in tickets:
            raise ToolFailure("There is no such ticket.")
        await shop.io()
        if not fixed or ticket in tickets:
            comments.append(ticket)

    @tool
    async def delete(ticket: int) -> None:
        await shop.io()
        tickets.remove(ticket)
        comments[:] = [one for one in comments if one != ticket]

    await serve(sim, shop, create, comment, delete)
    assert {*comments} <= tickets


@bug
async def a_pool_of_three_is_drained_by_calls_that_each_need_two(sim, fixed):
    shop, pool, gate = Shop(sim.io), trio.Semaphore(3), lock_if(fixed)

    @tool
    async def copy(table: str) -> None:
        async with gate, pool:
            await shop.io()
            async with pool:
                await shop.io()

    await serve(sim, shop, copy)


@bug
async def a_poller_spins_on_a_flag_that_a_failure_left_set(sim, fixed):
    shop, busy = Shop(sim.io), []

    @tool
    async def reindex() -> None:
        while busy:  # noqa: ASYNC110
            await trio.sleep(0.5)
        busy.append(True)
        try:
            await shop.io()
        except caught(fixed, BaseException, bug=trio.Cancelled):
            busy.clear()
            raise
        busy.clear()

    await serve(sim, shop, reindex)


@bug
async def an_undo_fails_as_well(sim, fixed):
    """It takes two failures in one call."""
    shop, trip = Shop(sim.io), Counter()

    @tool
    async def book_trip(city: str) -> None:
        await shop.io()
        trip["flights"] += 1
        with trio.CancelScope(shield=True):
            try:
                await shop.io()
                trip["hotels"] += 1
            except ConnectionError:
                try:
                    await shop.io()
                    trip["flights"] -= 1
                except ConnectionError:
                    trip["to undo"] += fixed

    await serve(sim, shop, book_trip)
    assert trip["flights"] == trip["hotels"] + trip["to undo"]


def search(name, *, fixed, **options):
    """The failure, or None."""
    try:
        simulate(functools.partial(BUGS[name], fixed=fixed), **options)
    except ScenarioFailed as failure:
        return failure
    return None


def main(names):
    print("| Bug | Found, of 10 seeds | Examples: median | Most | CPU seconds, with shrinking |")
    print("| --- | --- | --- | --- | --- |")
    for name in names:
        began = time.process_time()
        found = [f.examples for seed in range(10) if (f := search(name, fixed=False, seed=seed))]
        seconds, counts = (time.process_time() - began) / 10, found or [0]
        row = name.replace("_", " "), len(found), statistics.median_low(counts), max(counts)
        print("| {} | {} | {} | {} |".format(*row), f"{seconds:.2f} |", flush=True)
    alarms, rates = [], []
    for name in names:
        began = time.process_time()
        if search(name, fixed=True, seed=0):
            alarms.append(name)
        else:
            rates.append(round(500 / (time.process_time() - began)))
    print(f"\nAlarms among the fixed twins, in 500 examples each: {alarms}")
    print(f"Examples a CPU second: {min(rates)} to {max(rates)}, median {statistics.median(rates)}")


if __name__ == "__main__":
    main(sys.argv[1:] or [*BUGS])
