from contextlib import suppress

import pytest
import trio

from tests.effect.support import cancel_at_each_step, freed_without_gc, resource
from uaifx import Context, Env, MissingRequirement, Schedule, effect, gather, race

ENV = Env.empty()


@effect
async def after(ctx: Context, seconds, outcome, log=None):
    if log is not None:
        await ctx.enter(resource(log, outcome))
    await trio.sleep(seconds)
    if isinstance(outcome, type):
        raise outcome
    return outcome


async def test_timeout(autojump_clock):
    assert await after(1, "a").timeout(2).run(ENV) == "a"
    with pytest.raises(trio.TooSlowError):
        await after(3, "a").timeout(2).run(ENV)
    assert trio.current_time() == 3


async def test_retry_waits_and_gives_each_attempt_its_own_scope(autojump_clock):
    log = []

    @effect
    async def flaky(ctx: Context):
        await ctx.enter(resource(log, trio.current_time()))
        raise KeyError(len(log))

    with pytest.raises(KeyError, match="5"):
        await flaky().retry(Schedule.exponential(1).take(2)).run(ENV)
    assert log[::2] == ["+0.0", "+1.0", "+3.0"]


async def test_retry_leaves_other_errors_and_cancellation_alone(autojump_clock):
    with pytest.raises(KeyError):
        await after(1, KeyError).retry(Schedule.fixed(0), on=OSError).run(ENV)
    with trio.move_on_after(5) as scope:
        await after(1, KeyError).retry(Schedule.fixed(0)).run(ENV)
    assert scope.cancelled_caught


def test_schedules():
    assert list(Schedule.exponential(10).take(4)) == [10, 20, 30, 30]
    assert list(Schedule.exponential(1).take(5000))[-1] == 30
    jittered = set(Schedule.fixed(2).jittered().take(50))
    assert len(jittered) > 1
    assert 1 <= min(jittered) <= max(jittered) <= 2
    with pytest.raises(ValueError, match="first"):
        Schedule.fixed(float("nan"))


async def test_race_gives_the_first_success_after_the_losers_are_gone(autojump_clock):
    log = []
    assert await race(after(1, KeyError), after(2, "a"), after(9, "b", log)).run(ENV) == "a"
    assert (trio.current_time(), log) == (2, ["+b", "-b ScopeCancelled"])


async def test_race_without_a_winner(autojump_clock):
    with pytest.RaisesGroup(KeyError, OSError):
        await race(after(1, KeyError), after(2, OSError)).run(ENV)
    with pytest.raises(KeyError):
        await race(after(1, KeyError)).run(ENV)
    with pytest.raises(ValueError, match="at least one"):
        race()


@pytest.mark.parametrize(("limit", "seconds"), [(None, 3), (2, 3), (1, 6)])
async def test_gather_keeps_the_order(limit, seconds, autojump_clock):
    work = gather(after(3, "a"), after(1, "b"), after(2, "c"), limit=limit)
    assert await work.run(ENV) == ("a", "b", "c")
    assert trio.current_time() == seconds
    assert await gather(limit=limit).run(ENV) == ()


async def test_a_failure_in_gather_cancels_the_rest(autojump_clock):
    log = []
    with pytest.raises(KeyError):
        await gather(after(1, KeyError), after(9, "a", log), after(0, "b", log), limit=2).run(ENV)
    assert log == ["+a", "-a ScopeCancelled"]


@pytest.mark.parametrize("combine", [race, gather])
async def test_all_requirements_are_checked_first(combine, autojump_clock):
    @effect
    async def needy(ctx: Context[int]): ...

    log = []
    with pytest.raises(MissingRequirement, match="needy"):
        await combine(after(0, "a", log), needy()).run(ENV)
    assert log == []


@pytest.mark.parametrize(("combine", "expected"), [(race, "a"), (gather, ("a", "b"))])
async def test_cancellation_never_gives_a_partial_result(combine, expected, autojump_clock):
    async def attempt(scope):
        log = []
        with scope:
            assert await combine(after(1, "a", log), after(2, "b", log)).run(ENV) == expected
        assert sum(1 if line[0] == "+" else -1 for line in log) == 0

    await cancel_at_each_step(attempt)


@pytest.mark.parametrize("combine", [race, gather])
@pytest.mark.parametrize("other", ["a", KeyError])
async def test_no_cycle_keeps_the_locals_of_a_failure(combine, other, autojump_clock):
    @effect
    async def failing(ctx: Context):
        raise KeyError(make())

    with freed_without_gc() as make, suppress(KeyError, ExceptionGroup):
        await combine(failing(), after(1, other)).run(ENV)
