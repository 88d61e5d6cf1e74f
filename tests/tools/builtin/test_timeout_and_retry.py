import pytest
import trio

from tests.tools.builtin.support import Probe, call, within
from tests.tools.support import ENV
from uaifx import Failure, Schedule, Tool, ToolContext, ToolFailure, Toolkit
from uaifx.tools import Card, Handle, allow
from uaifx.tools.builtin import cache, concurrency_limit, rate_limit, retry, timeout

TWICE = Schedule.exponential(1).take(2)


async def test_timeout_cancels_the_tool(autojump_clock):
    probe = Probe(seconds=10)
    result = await call(probe.kit.wrap(timeout(2)))
    assert (result.kind, trio.current_time(), probe.running) == ("timeout", 2, 0)
    assert "may have taken effect" in result.reason
    assert (await call(probe.kit, env=ENV.with_middleware(timeout(11)))).value == 2


async def test_timeout_does_not_swallow_an_outer_cancellation(autojump_clock):
    assert await within(1, call(Probe(seconds=10).kit.wrap(timeout(2)))) is None


async def test_retry_follows_the_schedule_afresh_for_each_call(autojump_clock):
    probe = Probe(OSError(), OSError(), "first", OSError(), "second")
    env = ENV.with_middleware(retry(TWICE))
    assert [(await call(probe.kit, env=env)).value for _ in "ab"] == ["first", "second"]
    assert probe.starts == [0, 1, 3, 3, 4]


async def test_retry_ends_with_the_last_failure(autojump_clock):
    errors = [OSError(number) for number in range(9)]
    assert (await call(Probe(*errors).kit.wrap(retry()))).exception is errors[3]


async def test_retry_around_a_timeout(autojump_clock):
    probe = Probe(seconds=10)
    assert (await call(probe.kit.wrap(timeout(2)).wrap(retry(TWICE)))).kind == "timeout"
    assert probe.starts == [0, 3, 7]


async def test_side_effects_are_retried_only_when_asked(autojump_clock):
    probe = Probe(OSError(), OSError(), idempotent=False)
    assert (await call(probe.kit.wrap(retry(TWICE)))).kind == "execution_error"
    assert (await call(probe.kit.wrap(retry(TWICE, idempotent_only=False)))).value == 3


async def test_a_considered_failure_is_retried_only_when_asked(autojump_clock):
    probe = Probe(ToolFailure("busy"), ToolFailure("busy"))
    assert (await call(probe.kit.wrap(retry(TWICE)))).reason == "busy"
    assert (await call(probe.kit.wrap(retry(TWICE, when=lambda f: f.reason == "busy")))).value == 3


@pytest.mark.parametrize("kind", ["pending", "denied", "input_validation_error", "unknown_tool"])
async def test_never_retried(kind, autojump_clock):
    probe = Probe(Failure(kind, "no"))
    await call(probe.kit.wrap(retry(TWICE, when=lambda _: True)))
    assert probe.starts == [0]


async def test_cancelled_in_a_delay(autojump_clock):
    probe = Probe(OSError())
    assert await within(0.5, call(probe.kit.wrap(retry(TWICE)))) is None
    assert probe.starts == [0]


async def test_a_consumed_handle_ends_the_retries_with_the_real_result(autojump_clock):
    error = OSError()
    probe = Probe(error)
    kit = probe.kit.wrap(retry(TWICE))
    result = await kit.call(ENV, "probe", {}, handles={"card": Card(allow("*"))})
    assert (result.exception, probe.starts, trio.current_time()) == (error, [0], 0)


async def test_retries_go_on_until_the_handle_is_consumed(autojump_clock):
    class Output(Handle):
        def delivered(self):
            return self

    errors = [OSError(1), OSError(2), OSError(3)]
    attempts = iter(errors)

    async def write(ctx: ToolContext):
        error = next(attempts)
        ctx.handles["out"].consumed = error is errors[1]
        raise error

    kit = Toolkit.make(Tool.make("write", write, idempotent=True)).wrap(retry(TWICE))
    assert (await kit.call(ENV, "write", {}, handles={"out": Output()})).exception is errors[1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: timeout(0), "above 0"),
        (lambda: timeout(float("nan")), "above 0"),
        (lambda: retry(3), "Schedule"),
        (lambda: concurrency_limit(0), "from 1 up"),
        (lambda: concurrency_limit(1, key="user"), "function"),
        (lambda: rate_limit(0.5, per=1), "whole number"),
        (lambda: rate_limit(1, per=-1), "above 0"),
        (lambda: cache(1, max_entries=0), "max_entries"),
        (lambda: cache(1, scope=trio.sleep), "plain function"),
    ],
)
def test_bad_settings_are_refused_at_once(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
