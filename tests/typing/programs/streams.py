"""Streams keep their needs and state through every operator."""

from typing import Never, TypeGuard, assert_type

from typing_extensions import TypeIs

from uaifx import Context, Emit, Env, Stream, merge, stream


class Db: ...


class Cache: ...


class Tally: ...


@stream
async def rows(ctx: Context[Db], emit: Emit[int], limit: int) -> None:
    await emit(limit)
    # rejected: argument int
    await emit("one")


def is_int(event: object) -> TypeGuard[int]:
    return isinstance(event, int)


def is_text(event: object) -> TypeIs[str]:
    return isinstance(event, str)


async def note(event: object) -> None: ...


def sizes(source: Stream[str, Cache, Tally]) -> Stream[int, Cache, Tally]:
    return source.map(len)


async def operators(words: Stream[str, Cache, Tally], env: Env[Cache]) -> None:
    assert_type(rows(3), Stream[int, Db, None])
    chained = words.filter(lambda word: word.isupper()).tap(note).tap(print).pipe(sizes).map(hex)
    assert_type(chained, Stream[str, Cache, Tally])
    async with chained.open(env) as events:
        async for event in events:
            assert_type(event, str)
    assert_type(events.state, Tally)
    assert_type(await chained.collect().run(env), list[str])
    assert_type(await chained.drain().run(env), Tally)
    # rejected: argument Cache
    await chained.drain().run(Env.empty())
    # rejected: argument Cache
    chained.open(Env.empty())
    # rejected: attribute __aiter__
    chained.__aiter__()


def merging(words: Stream[str, Cache, Tally], free: Stream[bytes, Never], env: Env[Cache]) -> None:
    both = merge(words, rows(3))
    assert_type(both, Stream[str | int, Cache | Db, tuple[Tally, None]])
    assert_type(both.filter(is_int), Stream[int, Cache | Db, tuple[Tally, None]])
    assert_type(both.filter(is_text), Stream[str, Cache | Db, tuple[Tally, None]])
    assert_type(merge(*[rows(n) for n in range(9)]), Stream[int, Db, tuple[None, ...]])
    merge(words, free).open(env)
    # rejected: argument Db
    merge(words, free, rows(3)).open(env)
