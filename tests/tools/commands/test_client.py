import attrs
import pytest
import trio
import trio.testing

from tests.tools.commands.support import (
    ENV,
    JOB,
    Busy,
    Count,
    Job,
    Locked,
    Missing,
    api_of,
    copy,
    raising,
)
from uaifx import Failure, Ok, ToolContext, middleware
from uaifx.tools import Card, HandleConsumed, Wallet, allow
from uaifx.tools.commands import Stdio, ToolRuntimeError, client


async def failure_of(call, **options):
    with pytest.raises(ToolRuntimeError) as caught:
        await call.result(**options)
    return caught.value


def rewording(change):
    @middleware
    async def reword(ctx: ToolContext, call, next):
        return change(await next(call))

    return reword


@middleware
async def again(ctx: ToolContext, call, next):
    result = await next(call)
    return result if isinstance(result, Ok) else await next(call)


@pytest.mark.parametrize("error", [Missing("a\nb"), Locked("a"), Busy("later")], ids=repr)
@pytest.mark.parametrize(
    "change",
    [
        lambda result: Failure(result.kind, result.reason),
        lambda result: attrs.evolve(result, reason="Gave up."),
    ],
)
async def test_a_declared_error_survives_middleware(error, change):
    failure = await failure_of(api_of(raising(error), rewording(change)).run())
    assert (failure.kind, repr(failure.error)) == ("execution_error", repr(error))


async def test_a_declared_error_can_be_redacted_long_or_in_a_group():
    redact = rewording(lambda r: attrs.evolve(r, reason=r.reason.replace("hunter2", "***")))
    assert (await failure_of(api_of(raising(Missing("hunter2")), redact).run())).error.path == "***"
    long = Missing("x" * 20_000)
    assert (await failure_of(api_of(raising(ExceptionGroup("", [long]))).run())).error == long


async def test_other_failures_have_a_kind_and_no_error():
    crash = await failure_of(api_of(raising(KeyError("private"))).run())
    assert (crash.kind, crash.error, type(crash.__cause__)) == ("execution_error", None, KeyError)
    assert "private" not in str(crash)
    assert (await failure_of(api_of(copy).run(3))).kind == "input_validation_error"
    forged = api_of(copy, rewording(lambda _: Ok("cached")))
    assert (await failure_of(forged.run())).kind == "output_validation_error"


async def test_calls_pass_the_environments_policy():
    seen = []
    env = ENV.with_middleware(rewording(lambda result: seen.append(result.value) or result))
    api = api_of(copy, env=env.with_policy(Wallet(Card(allow("job__*", path="a")))))
    assert await api.run() == Count(0)
    assert (await failure_of(api.run("b"))).kind == "denied"
    assert seen == [{"result": {"size": 0}}]


async def test_cards_bind_the_handler_and_are_affine():
    @Job.run.handler
    async def outer(ctx: ToolContext, io: Stdio, path: str = "a") -> Count:
        await ctx.emit(path)
        return await api_of(copy, env=ctx).run(path)

    async def hear(event):
        heard.append(event)

    heard, card = [], Card(allow("job__run", path="a"))
    api = client(JOB, JOB.implement(outer).namespace("x")).using(ENV)
    assert await api.run("a").result(cards=[card.derive()], on_progress=hear) == Count(0)
    assert heard == ["a"]
    assert (await failure_of(api.run("b"), cards=[card])).__cause__.kind == "denied"
    with pytest.raises(HandleConsumed):
        await api.run("a").result(cards=[card])


async def test_a_retry_is_fine_until_a_stream_is_consumed():
    def flaky(first):
        attempts = []

        async def work(io):
            attempts.append(None)
            if len(attempts) == 1:
                async with io.stdout:
                    await io.stdout.send_all(first)
                    raise Busy
            await io.stdout.send_all(b"second")

        return api_of(work, again).run()

    assert (await flaky(b"").collect()).stdout.data == b"second"
    written = await flaky(b"first").collect()
    assert (written.stdout.head, written.stdout.outcome) == (b"first", "failed")
    for refused in (written, await flaky(b"").collect(stdin=b"once")):
        assert isinstance(refused.failure.__cause__, HandleConsumed)


async def test_of_two_attempts_at_once_only_one_may_write():
    @middleware
    async def hedge(ctx: ToolContext, call, next):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(next, call)
            return await next(call)

    async def work(io):
        await trio.testing.wait_all_tasks_blocked()
        await io.stdout.send_all(b"once")

    assert (await api_of(work, hedge).run().collect()).stdout.head == b"once"


async def test_middleware_wraps_streams():
    @middleware
    async def shout(ctx: ToolContext, call, next):
        stdin = ctx.handles["stdin"].map(lambda chunk: chunk.replace(b"-", b""))
        stdout = ctx.handles["stdout"].map(bytes.upper)
        return await next(call, {**ctx.handles, "stdin": stdin, "stdout": stdout})

    async def work(io):
        size = await copy(io)
        io.stdout.abort("jammed")
        return size

    done = await api_of(work, shout).run().collect(stdin=b"-" * 70_000 + b"a-b")
    assert (done.result, done.stdout.text) == (Count(2), "AB\n[... incomplete: jammed]")


async def test_middleware_may_answer_with_text():
    canned = rewording(lambda _: Ok({"result": {"size": 1}, "stdout": "kept"}))
    assert (await api_of(copy, canned).run().collect()).stdout.data == b"kept"
