"""Layers, alone and combined."""

from typing import Never, Protocol, assert_type

from uaifx import Context, Env, Layer, layer, service


class Config: ...


class Db: ...


class Cache: ...


class Mail(Protocol):
    def send(self) -> None: ...


class Smtp:
    def send(self) -> None: ...


@layer
async def config(ctx: Context, path: str) -> Config:
    return Config()


@layer
async def db(ctx: Context[Config]) -> Db:
    return Db()


@layer
async def outside(ctx: Context[Db]) -> Env[Cache | Mail]:
    return Env.empty().bind(Cache).to(Cache()).bind(Mail).to(Smtp())


@layer
async def audited(ctx: Context[Db | Config]) -> Mail:
    return Smtp()


def combining() -> None:
    assert_type(config("app.toml"), Layer[Config, Never])
    assert_type(outside(), Layer[Cache | Mail, Db])
    assert_type(db().merge(outside()), Layer[Db | Cache | Mail, Config | Db])


async def providing(configured: Env[Config]) -> None:
    async with Env.empty().provide(config("").then(db()).then(outside())) as everything:
        assert_type(service(everything, Db), Db)
        assert_type(service(everything, Config), Config)
        service(everything, Mail).send()
    async with configured.provide(db().then(audited())) as both:
        service(both, Mail).send()
        service(both, Config)
        # rejected: lookup Cache
        service(both, Cache)
    async with configured.provide(db()) as one, one.provide(outside()) as two:
        assert_type(two, Env[Config | Db | Cache | Mail])


def lacking(configured: Env[Config]) -> None:
    # rejected: argument Config
    Env.empty().provide(db())
    # rejected: argument Db
    configured.provide(db().merge(outside()))
    # rejected: argument Config
    Env.empty().provide(db().then(outside()))
    # rejected: argument Db
    config("").then(outside())
