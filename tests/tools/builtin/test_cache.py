import contextvars

import pytest
import trio

from tests.support.runs import ask
from tests.tools.builtin.support import Probe, together, within
from tests.tools.support import outcomes
from uaifx import (
    Document,
    Env,
    Failure,
    Ok,
    ToolContext,
    Toolkit,
    agent,
    middleware,
    service,
    tool,
    tool_call,
)
from uaifx.testing import ScriptedModel
from uaifx.tools import Card, RunScope, Wallet, allow
from uaifx.tools.builtin import cache, concurrency_limit, timeout

ENV = Env.empty().with_policy(RunScope())  # its calls count as one run


async def call(kit, name="probe", env=ENV, **input):
    return await kit.call(env, name, input)


def everyone(ctx, call):
    return None


async def values(kit, *arguments):
    return outcomes([await call(kit, a=one) for one in arguments])


async def test_kept_for_the_ttl_from_when_it_finished(autojump_clock):
    kit = Probe(seconds=5).kit.wrap(timeout(9)).wrap(cache(10))
    seen = []
    for moment in (0, 14.9, 15):
        await trio.sleep_until(moment)
        seen += await values(kit, "x")
    assert seen == [1, 1, 2]


async def test_arguments_are_canonical(autojump_clock):
    kit = Probe().kit.wrap(cache(10))
    same = {"x": 1, "y": [{"p": 1, "q": 2}]}, {"y": [{"q": 2, "p": 1}], "x": 1}
    assert await values(kit, *same, 1, True, "1", 1.0) == [1, 1, 2, 3, 4, 5]


async def test_the_key_has_the_tool_and_its_final_name(autojump_clock):
    env, one = ENV.with_middleware(cache(10)), Probe("one")
    assert (await call(one.kit, env=env)).value == "one"
    assert (await call(Probe("namesake").kit, env=env)).value == "namesake"
    assert (await call(one.kit.namespace("n"), "n__probe", env)).value == 2
    assert (await call(one.kit.namespace("n"), "n__probe", env)).value == 2


async def test_failures_side_effects_and_handles_are_not_cached(autojump_clock):
    assert await values(Probe(OSError()).kit.wrap(cache(9)), 0, 0, 0) == ["execution_error", 2, 2]
    writes = Probe(idempotent=False).kit
    assert await values(writes.wrap(cache(9)), 0, 0) == [1, 2]
    assert await values(writes.wrap(cache(9, idempotent_only=False)), 0, 0) == [3, 3]
    kit = Probe().kit.wrap(cache(9, scope=everyone))
    results = [await kit.call(ENV, "probe", {}, handles=h) for h in ({}, {"c": Card()}, {})]
    assert outcomes(results) == [1, 2, 1]


async def test_least_recently_used_goes_first(autojump_clock):
    kit = Probe().kit.wrap(cache(10, max_entries=2))
    assert await values(kit, *"abacab") == [1, 2, 1, 3, 1, 4]


async def test_bounded_in_bytes(autojump_clock):
    file = Document(b"x" * 60, "text/plain")
    probe = Probe("x" * 60, "x" * 200, "x" * 200, Ok("file", attachments=[file]))
    kit = probe.kit.wrap(cache(10, max_bytes=100))
    await values(kit, "small", "huge", "huge", "small", "file")
    assert len(probe.starts) == 4
    assert (await call(kit, a="file")).attachments == (file,)
    assert await values(kit, "small") == [5]


async def test_callers_cannot_change_what_is_kept(autojump_clock):
    @middleware
    async def scribble(ctx: ToolContext, call, next):
        result = await next(call)
        result.value["seen"].append("x")
        return result

    kit = Probe({"seen": []}, seconds=1).kit.wrap(cache(10)).wrap(scribble)
    results = [*await together(call(kit), call(kit), call(kit)), await call(kit)]
    assert outcomes(results) == [{"seen": ["x"]}] * 4


@pytest.mark.parametrize("outcome", ["too large to keep", OSError()])
async def test_identical_calls_run_once(outcome, autojump_clock):
    probe = Probe(outcome, seconds=5)
    kit = probe.kit.wrap(cache(10, max_bytes=4))
    results = await together(*(call(kit) for _ in range(4)))
    assert (probe.starts, len(set(outcomes(results)))) == ([0], 1)
    assert len({result.call_id for result in results}) == 4


async def test_a_follower_takes_over_from_a_cancelled_leader(autojump_clock):
    probe = Probe(seconds=5)
    kit = probe.kit.wrap(cache(10))
    jobs = within(2, call(kit)), within(1, call(kit)), call(kit), call(kit)
    leader, follower, *rest = await together(*jobs)
    assert (leader, follower, outcomes(rest), probe.starts) == (None, None, [2, 2], [0, 2])


@pytest.mark.parametrize("kind", ["pending", "denied"])
async def test_a_follower_does_not_inherit_a_refusal(kind, autojump_clock):
    kit = Probe(Failure(kind, "no"), seconds=1).kit.wrap(cache(10))
    leader, follower = await together(call(kit), call(kit))
    assert (type(leader), follower.value) == (Failure, 2)


@tool(idempotent=True)
async def whoami(ctx: ToolContext[str]) -> str:
    return service(ctx, str)


async def test_without_a_scope_results_stay_within_their_run(autojump_clock):
    user = contextvars.ContextVar("user")

    @tool(idempotent=True)
    async def mine() -> str:
        return user.get()

    @tool
    async def for_both(ctx: ToolContext) -> list[str]:
        return await as_each_user(ctx)

    async def as_each_user(env):
        results = []
        for name in ("ann", "bob"):
            user.set(name)
            results.append(await call(kit, "mine", env))
        return outcomes(results)

    kit = Toolkit.make(mine, for_both).wrap(cache(300))
    assert await as_each_user(Env.empty()) == ["ann", "bob"]
    assert (await call(kit, "for_both")).value == ["ann", "bob"]


async def test_the_turns_of_an_agent_are_one_run(autojump_clock):
    model = ScriptedModel(
        lambda asked: tool_call("1", "probe") if len(asked.messages) < 5 else "Ok."
    )
    run = agent(ask(), Probe().kit.wrap(cache(300))).drain()
    states = [await run.run(model.env) for _ in range(2)]
    assert [outcomes(s.history[at].parts[0] for at in (2, 4)) for s in states] == [[1, 1], [2, 2]]


async def test_within_a_run_a_tool_with_services_is_cached_too(autojump_clock):
    kit = Toolkit.make(whoami).wrap(cache(10))
    results = [await call(kit, "whoami", ENV.bind(str).to(user)) for user in ("ann", "later")]
    assert outcomes(results) == ["ann", "ann"]


async def test_wallets_are_never_mixed_and_revoking_holds(autojump_clock):
    kit, card, spare = Probe().kit.wrap(cache(10)), Card(allow("*")), Card(allow("*"))
    ann, bob = ENV.with_policy(Wallet(card, spare)), ENV.with_policy(Wallet(Card(allow("*"))))
    assert outcomes([await call(kit, env=env) for env in (ann, bob, ENV, ann)]) == [1, 2, 3, 1]
    spare.revoke()
    assert (await call(kit, env=ann)).value == 4
    card.revoke()
    assert (await call(kit, env=ann)).kind == "denied"


async def test_a_scope_says_who_shares(autojump_clock):
    def initial(ctx: ToolContext[str], call):
        return service(ctx, str)[0]

    kit = Toolkit.make(whoami).wrap(cache(10, scope=initial))
    results = [
        await call(kit, "whoami", Env.empty().bind(str).to(user)) for user in ("ann", "al", "bob")
    ]
    assert outcomes(results) == ["ann", "ann", "bob"]
    barred = ENV.bind(str).to("ann").with_policy(Wallet())
    assert (await call(kit, "whoami", barred)).kind == "denied"


@pytest.mark.parametrize("name", ["probe", "outer"])
async def test_a_scope_on_the_environment_sees_the_user_who_was_bound_last(name, autojump_clock):
    def by_user(ctx: ToolContext[str], call):
        return service(ctx, str)

    @tool
    async def outer(ctx: ToolContext):
        return await call(kit, env=ctx)

    kit = Toolkit.compose(Probe().kit, Toolkit.make(outer))
    base = Env.empty().bind(str).to("nobody").with_middleware(cache(10, scope=by_user))
    results = [await call(kit, name, base.bind(str).to(user)) for user in ("ann", "bob", "ann")]
    assert outcomes(results) == [1, 2, 1]


async def test_a_hit_never_skips_middleware_that_its_result_did_not_pass(autojump_clock):
    @middleware
    async def closed(ctx: ToolContext, call, next):
        return Failure("denied", "Closed.")

    kit, env = Probe().kit, ENV.with_middleware(cache(10, scope=everyone))
    results = [await call(kit, env=one) for one in (env, env.with_middleware(closed), env)]
    assert outcomes(results) == [1, "denied", 1]


async def test_installed_twice(autojump_clock):
    layer = cache(10)
    assert await within(99, values(Probe().kit.wrap(layer).wrap(layer), 0, 0)) == [1, 1]


async def test_a_nested_call_does_not_follow_one_that_waits_for_its_caller(autojump_clock):
    probe = Probe()

    @tool
    async def outer(ctx: ToolContext):
        await trio.sleep(1)
        return await call(probe.kit, env=ctx)

    env = ENV.with_middleware(cache(10, scope=everyone)).with_middleware(concurrency_limit(1))
    both = together(call(Toolkit.make(outer), "outer", env), call(probe.kit, env=env))
    assert outcomes(await within(99, both)) == [1, 2]
