"""What a turn costs. The expected list prices are the vendors' published ones."""

import attrs
import pytest

from tests.agents.bank import asking, delegating
from tests.support.runs import run_agent
from uaifx import Request, Toolkit, Turn, Usage, agent, assistant, model
from uaifx.llm import HostedToolCall, Price, from_json, to_json
from uaifx.observe import TokenTotals, token_totals
from uaifx.testing import ScriptedModel

CLAUDE = "anthropic:claude-sonnet-4-5"
CACHED = Usage(100_000, 1000, 60_000, 30_000)
CACHED_COST = (10_000 * 3 + 60_000 * 0.3 + 20_000 * 3.75 + 10_000 * 6 + 1000 * 15) / 1e6


def cost(name, usage, *parts, price=None):
    return Turn(
        assistant(*parts), usage=usage, model=name, price=price, cache_write_1h_tokens=10_000
    ).cost


@pytest.mark.parametrize(
    ("name", "usage", "dollars"),
    [
        (CLAUDE, CACHED, CACHED_COST),
        (CLAUDE, Usage(300_000, 0), 1.8),  # a long prompt costs twice as much
        ("openai-chat:gpt-5", Usage(10**6, 10**5, 800_000), 0.25 + 0.1 + 1),
        ("bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0", Usage(10**5, 0), 0.33),
        ("openrouter:qwen/qwen3-coder:free", Usage(5, 5), 0),
    ],
)
def test_list_prices(name, usage, dollars):
    pytest.importorskip("genai_prices")
    assert cost(name, usage) == pytest.approx(dollars)


def test_a_hosted_search_has_its_fee():
    pytest.importorskip("genai_prices")
    assert cost(CLAUDE, Usage(1000, 0), HostedToolCall("s", "web_search")) == pytest.approx(0.013)


@pytest.mark.parametrize(
    ("name", "usage"),
    [
        ("anthropic:no-such-model", Usage(5, 5)),
        ("gemini:gemma-3", Usage(5, 5)),  # listed, with no price
        ("openai-compatible:gpt-5", Usage(5, 5)),
        (None, Usage(5, 5)),
        (CLAUDE, Usage()),
        (CLAUDE, Usage(0, 0)),
    ],
)
def test_an_unknown_cost_is_not_zero(name, usage):
    assert cost(name, usage) is None


def test_your_own_price_wins_and_is_saved():
    price = Price(input=3, output=15, cache_read=0.3, cache_write=3.75, cache_write_1h=6)
    assert model("openai:gpt-5", price=price).price == price
    turn = Turn(
        assistant(), usage=CACHED, model="openai:gpt-5", price=price, cache_write_1h_tokens=10_000
    )
    assert from_json(to_json(turn), Turn).cost == pytest.approx(CACHED_COST)
    assert cost(CLAUDE, CACHED, price=Price(input=1, output=0)) == pytest.approx(0.1)
    assert cost(CLAUDE, Usage(10, -5, 99, 99), price=Price(input=1e6, output=1e6)) == 10


@pytest.mark.parametrize("rate", [-1, float("nan"), float("inf")])
def test_a_price_is_a_number_from_zero_up(rate):
    with pytest.raises(ValueError, match="dollars for a million"):
        Price(input=1, output=rate)


async def test_a_runs_cost_includes_its_sub_agents_and_is_unknown_if_theirs_is():
    priced = attrs.evolve(ScriptedModel.model, price=Price(input=1e6, output=2e6))
    helped = Turn(assistant("Helped."), usage=Usage(10, 0), model="own:m", price=priced.price)
    request, kit = Request(priced, prompt="Go."), Toolkit.make(delegating("helper"))

    scripted = ScriptedModel(asking("helper"), helped, "Done.")
    async with agent(request, kit).pipe(token_totals).open(scripted.env) as run:
        totals = [(e.cost, e.total_cost) async for e in run if isinstance(e, TokenTotals)]
    assert (run.state.cost, totals) == (16, [(3, 3), (3, 16)])

    state, _ = await run_agent(
        ScriptedModel(asking("helper"), "Helped.", "Done."), kit, request=request
    )
    assert (state.turn.cost, state.cost) == (3, None)
