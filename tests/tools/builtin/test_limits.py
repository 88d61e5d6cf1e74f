import gc
import weakref

import attrs
import pytest
import trio
import trio.testing

from tests.tools.builtin.support import Probe, call, together, within
from tests.tools.support import ENV, calls, outcomes, results_of
from uaifx import (
    MissingRequirement,
    Request,
    ToolCall,
    ToolContext,
    Toolkit,
    middleware,
    service,
    tool,
)
from uaifx.agents import agent_tool
from uaifx.testing import ScriptedModel
from uaifx.tools.builtin import concurrency_limit, rate_limit

LIMITS = pytest.mark.parametrize(
    "limit",
    [concurrency_limit, lambda calls, **options: rate_limit(calls, per=10, **options)],
    ids=["concurrency", "rate"],
)


@LIMITS
async def test_shared_by_runs_and_environments(limit, autojump_clock):
    probe, layer = Probe(seconds=10), limit(2)
    await together(
        results_of(probe.kit.wrap(layer), calls("probe", "probe", "probe")),
        *(call(probe.kit, env=ENV.with_middleware(layer)) for _ in range(2)),
    )
    assert probe.starts == [0, 0, 10, 10, 20]


@LIMITS
@pytest.mark.parametrize(("per_tool", "starts"), [(False, [0, 20, 10]), (True, [0, 10, 0])])
async def test_per_tool(limit, per_tool, starts, autojump_clock):
    one, two = Probe(seconds=10), Probe(name="two", seconds=10)
    kit = Toolkit.compose(one.kit, two.kit).wrap(limit(1, per_tool=per_tool))
    await together(call(kit), call(kit, "two"), call(kit))
    assert one.starts + two.starts == starts


@LIMITS
async def test_by_a_key_that_needs_a_service(limit, autojump_clock):
    def user(ctx: ToolContext[str], call):
        return service(ctx, str)

    probe = Probe(seconds=10)
    kit = probe.kit.wrap(limit(1, key=user))
    await together(*(call(kit, env=ENV.bind(str).to(name)) for name in "aab"))
    assert probe.starts == [0, 0, 10]
    with pytest.raises(MissingRequirement, match="_limit"):
        await call(kit)


@LIMITS
async def test_a_cancelled_waiter_uses_nothing(limit, autojump_clock):
    probe = Probe(seconds=10)
    kit = probe.kit.wrap(limit(1))
    first, gone, *rest = await together(call(kit), within(5, call(kit)), call(kit), call(kit))
    assert (gone, outcomes([first, *rest]), probe.starts) == (None, [1, 2, 3], [0, 10, 20])


@LIMITS
async def test_old_keys_are_forgotten(limit, autojump_clock):
    class Key:
        pass

    keys = weakref.WeakSet()

    def fresh(ctx, call):
        keys.add(key := Key())
        return key

    kit = Probe(seconds=5).kit.wrap(limit(1, key=fresh))
    for _ in range(50):
        await call(kit)
    gc.collect()
    assert len(keys) <= 4


@LIMITS
def test_reused_by_a_second_trio_run(limit):
    probe = Probe(seconds=1)
    kit = probe.kit.wrap(limit(1))
    for _ in range(2):
        trio.run(call, kit, clock=trio.testing.MockClock(autojump_threshold=0))
    assert probe.starts == [0, 0]


async def test_the_window_slides_and_survives_other_keys(autojump_clock):
    probe = Probe()
    kit = probe.kit.wrap(rate_limit(2, per=10, key=lambda ctx, call: call.input.get("a")))
    await call(kit)
    await trio.sleep(9)
    for key in [None, *range(8), None, None]:
        await call(kit, a=key)
    assert probe.starts == [0, *[9] * 9, 10, 19]


async def test_a_cancelled_or_failed_holder_frees_its_slot(autojump_clock):
    probe = Probe("lost", OSError(), seconds=10)
    kit = probe.kit.wrap(concurrency_limit(1))
    await together(within(3, call(kit)), call(kit), call(kit))
    assert probe.starts == [0, 3, 13]


async def test_a_sub_agent_does_not_wait_for_its_own_slot(autojump_clock):
    probe = Probe(seconds=10)
    model = ScriptedModel(calls("probe", "probe"), "done")
    helper = agent_tool("helper", Request(model.model), probe.kit, description="Helps.")
    env = model.env.with_middleware(concurrency_limit(1))
    result = await within(99, call(Toolkit.make(helper), "helper", env, prompt="Go."))
    assert (result.value, probe.starts) == ("done", [0, 10])


async def test_stacked_limits_do_not_deadlock_on_nesting(autojump_clock):
    probe = Probe(seconds=1)

    @tool
    async def outer(ctx: ToolContext):
        await trio.sleep(1)
        return await call(probe.kit, env=ctx)

    env = ENV.with_middleware(concurrency_limit(1, per_tool=True))
    env = env.with_middleware(concurrency_limit(1))
    both = together(call(Toolkit.make(outer), "outer", env), call(probe.kit, env=env))
    assert outcomes(await within(99, both)) == [1, 2]


@pytest.mark.parametrize(("per_depth", "peak"), [(True, 2), (False, 1)])
async def test_one_limit_for_all_depths(per_depth, peak, autojump_clock):
    probe = Probe(seconds=1)
    kit = probe.kit.wrap(concurrency_limit(1, per_depth=per_depth))

    @tool
    async def outer(ctx: ToolContext):
        return await call(kit, env=ctx)

    await together(call(Toolkit.make(outer), "outer"), call(kit))
    assert probe.peak == peak


async def test_a_call_that_passes_twice_takes_one_slot(autojump_clock):
    @middleware
    async def alias(ctx: ToolContext, call: ToolCall, next):
        return await next(attrs.evolve(call, name="probe"))

    probe, layer = Probe(seconds=1), concurrency_limit(1)
    kit = Toolkit.compose(probe.kit, Probe(name="old").kit.wrap(alias)).wrap(layer)
    env = ENV.with_middleware(layer)
    await within(99, together(call(kit, "old", env), call(kit, env=env)))
    assert probe.starts == [0, 1]
