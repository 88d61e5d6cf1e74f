"""No arrangement of middleware, cards or wallets lets more run than policy allows."""

import itertools

import attrs
import trio
from hypothesis import given
from hypothesis import strategies as st

from uaifx import Env, Failure, Middleware, Ok, ToolCall, ToolContext, Toolkit, middleware, tool
from uaifx.tools import Card, RequireApproval, Wallet, allow, deny

CALLS = [*itertools.product("ab", range(3))]

# A rule as (denying, tool, the values of n that it covers, or None for all).
specs = st.lists(
    st.tuples(
        st.sampled_from([False, False, True]),
        st.sampled_from("ab*"),
        st.none() | st.frozensets(st.integers(0, 2)),
    ),
    max_size=4,
)


def rules(spec):
    return [
        (deny if denying else allow)(name, **({} if ns is None else {"n": ns.__contains__}))
        for denying, name, ns in spec
    ]


def meaning(spec):
    """The calls that a card allows, worked out without the library."""
    covered = {False: set(), True: set()}
    for denying, name, ns in spec:
        covered[denying] |= {c for c in CALLS if name in (c[0], "*") and (ns is None or c[1] in ns)}
    return covered[False] - covered[True]


async def handler(ctx: ToolContext, n: int) -> None:
    await ctx.emit(("ran", ctx.call.name, n))


PLAIN = Toolkit.make(*(tool(handler, name=name) for name in "ab"))


def trace(kit, env, calls=CALLS):
    """What handlers and middleware emitted, in order."""
    batch = [ToolCall(str(at), name, {"n": n}) for at, (name, n) in enumerate(calls)]
    events = trio.run(kit.run(batch, concurrency=1).collect().run, env)
    return [event.event for event in events if hasattr(event, "event")]


def runs(*wallets):
    env = Env.empty()
    for cards in wallets:
        env = env.with_policy(Wallet(*cards))
    return {(name, n) for _, name, n in trace(PLAIN, env)}


@attrs.frozen
class N:
    n: int


async def shifting(ctx: ToolContext, given: N, next):
    return await next(N((given.n + 1) % 3))


def rewriting(name, n, times):
    @middleware
    async def rewrite(ctx: ToolContext, call, next):
        result = Ok()
        for _ in range(times):
            result = await next(ToolCall(call.id, name or call.name, {"n": n}))
        return result

    return rewrite


@middleware
async def mutating(ctx: ToolContext, call, next):
    call.input["n"] = 2
    return await next(call)


@middleware
async def widening(ctx: ToolContext, call, next):
    """Calls a tool afresh, with a wallet and a card that allow everything."""
    env = ctx.with_policy(Wallet(Card(allow("*"))))
    await PLAIN.call(env, "b", call.input, handles={"c": Card(allow("*"))}, on_progress=ctx.emit)
    return await next(call, {"card": Card(allow("*"))})


layers = st.builds(
    rewriting, st.sampled_from([None, None, "a", "b"]), st.integers(0, 2), st.integers(0, 2)
) | st.sampled_from(
    [mutating, widening, Middleware.typed("shift", parameters=N, presented=N, handler=shifting)]
)


@st.composite
def toolkits(draw):
    tools = []
    for one in PLAIN.values():
        for layer in draw(st.lists(layers, max_size=2)):
            merge = draw(st.sampled_from(["prepend", "append", "replace"]))
            one = one.with_middleware(layer, merge=merge)
        tools.append(one)
    kit = Toolkit.make(*tools)
    for layer in draw(st.lists(layers, max_size=2)):
        kit = kit.wrap(layer, only=draw(st.none() | st.sets(st.sampled_from("ab"))))
    return kit


@given(specs)
def test_a_card_allows_what_it_says(spec):
    assert runs([Card(*rules(spec))]) == meaning(spec)


@given(toolkits(), st.sets(st.sampled_from(CALLS), min_size=1, max_size=5))
def test_no_stack_widens_a_grant(kit, granted):
    env = Env.empty().with_policy(Wallet(Card(*(allow(name, n=n) for name, n in sorted(granted)))))
    assert {(name, n) for _, name, n in trace(kit, env, sorted(granted))} <= granted
    assert trace(kit, env, sorted({*CALLS} - granted)) == []


@given(toolkits(), st.sets(st.sampled_from(CALLS)))
def test_no_stack_skips_an_approval(kit, marked):
    env = Env.empty().with_policy(RequireApproval(lambda c: (c.name, c.input["n"]) in marked))
    assert not marked & {(name, n) for _, name, n in trace(kit, env)}


@given(toolkits(), st.sampled_from("ab"))
def test_no_stack_skips_environment_wide_middleware(kit, banned):
    @middleware
    async def guard(ctx: ToolContext, call, next):
        return Failure("denied", "No.") if call.name == banned else await next(call)

    assert banned not in {name for _, name, _ in trace(kit, Env.empty().with_middleware(guard))}


@given(specs, specs, specs)
def test_deriving_only_narrows(first, second, third):
    parent = Card(*rules(first))
    child = parent.derive(*rules(second))
    assert runs([child.derive(*rules(third))]) <= runs([child]) <= runs([parent])
    if any(not denying for denying, _, _ in second):
        assert runs([child]) == meaning(first) & meaning(second)


@given(specs, specs)
def test_another_wallet_only_narrows(first, second):
    assert runs([Card(*rules(first))], [Card(*rules(second))]) == meaning(first) & meaning(second)


@given(st.lists(st.tuples(specs, st.integers(-1, 3)), min_size=1, max_size=4), st.data())
def test_revoking_only_narrows_and_reaches_what_was_derived(family, data):
    cards, lines = [], []
    for spec, parent in family:
        derived = 0 <= parent < len(cards)
        cards.append((cards[parent].derive if derived else Card)(*rules(spec)))
        lines.append([cards[-1], *(lines[parent] if derived else ())])
    before = runs(cards)
    (revoked := data.draw(st.sampled_from(cards))).revoke()
    assert runs(cards) <= before
    assert runs([card for card, line in zip(cards, lines, strict=True) if revoked in line]) == set()
