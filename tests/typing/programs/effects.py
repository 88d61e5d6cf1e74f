"""Environments, effects and their combinators."""

from typing import Never, Protocol, assert_type

from uaifx import Context, Effect, Env, Schedule, effect, gather, race, service


class Db: ...


class Cache: ...


class Mail: ...


class Clock(Protocol):
    def now(self) -> float: ...


class Stopped:
    def now(self) -> float:
        return 0


@effect
async def count(ctx: Context[Db], table: str) -> int:
    assert_type(service(ctx, Db), Db)
    # rejected: lookup Cache
    service(ctx, Cache)
    return len(table)


@effect
async def greet(ctx: Context[Cache | Clock]) -> str:
    assert_type(service(ctx, Cache), Cache)
    assert_type(service(ctx, Clock).now(), float)
    # rejected: argument Db
    await count("users").run(ctx)
    await count("users").run(ctx.bind(Db).to(Db()))
    return ""


@effect
async def send(ctx: Context[Mail]) -> bytes:
    return b""


@effect
async def plain(ctx: Context) -> None:
    # rejected: lookup Db
    service(ctx, Db)


def binding() -> None:
    assert_type(Env.empty().bind(Db).to(Db()).bind(Clock).to(Stopped()), Env[Db | Clock])
    # rejected: argument Cache
    Env.empty().bind(Db).to(Cache())
    # rejected: argument Clock
    Env.empty().bind(Clock).to(Db())
    # rejected: assignment Cache
    claimed: Env[Db | Cache] = Env.empty().bind(Db).to(Db())
    print(claimed)


async def running(db: Env[Db], most: Env[Db | Cache | Clock]) -> None:
    assert_type(plain(), Effect[None, Never])
    await plain().run(Env.empty())
    assert_type(await count("users").run(most), int)
    assert_type(count("users").timeout(1).retry(Schedule.fixed(1)), Effect[int, Db])
    # rejected: argument Db
    await count("users").run(Env.empty())
    # rejected: argument Clock
    await greet().run(db.bind(Cache).to(Cache()))
    # rejected: argument str
    count(4)


async def combining(db: Env[Db], most: Env[Db | Cache | Clock]) -> None:
    assert_type(await race(count(""), greet()).run(most), int | str)
    assert_type(await gather(count(""), greet(), limit=1).run(most), tuple[int, str])
    assert_type(await gather(count(""), plain()).run(db), tuple[int, None])
    assert_type(await gather(*[count(name) for name in "abc"]).run(db), tuple[int, ...])
    assert_type(await race(*[count(name) for name in "abc"]).run(db), int)
    everything = most.bind(Mail).to(Mail())
    four = await gather(count(""), greet(), send(), plain()).run(everything)
    assert_type(four, tuple[int | str | bytes | None, ...])
    first = await race(count(""), greet(), send(), plain()).run(everything)
    assert_type(first, int | str | bytes | None)
    # rejected: argument Mail
    await gather(count(""), greet(), send(), plain()).run(most)
    # rejected: argument Cache
    await race(count(""), greet()).run(db)
    # rejected: argument Mail
    await gather(count(""), greet(), send()).run(most)
