"""What is likely to be sent again is marked for caching, unless the caller says otherwise."""

import json

import pytest

from tests.providers.billing import CachingClaude
from tests.providers.judges import anthropic as anthropic_judge
from tests.support import anthropic
from tests.support.bedrock import frame, header
from tests.support.servers import MemoryServer
from tests.support.turns import turn_of
from uaifx import (
    CacheHint,
    Client,
    ForceTool,
    Request,
    ToolDescriptor,
    Toolkit,
    agent,
    assistant,
    model,
    tool,
    tool_call,
    tool_result,
    user,
)

CLAUDE = "anthropic:claude-sonnet-4-5"
MARKS = {
    CLAUDE: "cache_control",
    "bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0": "cachePoint",
    "openrouter:anthropic/claude-sonnet-4.5": "cache_control",
}
OPENAI = ["openai:gpt-5", "openai-chat:gpt-5"]
READ, CALL = ToolDescriptor("read"), tool_call("a", "read")
LOOP = [user("Hi"), assistant(CALL), tool_result(CALL, "Text.")]
RULES = "Follow the rules. " * 400


def sent(name, client=None, **options):
    return (client or Client()).prepare(Request(model(name), **options)).target


def marks(name, **options):
    return json.dumps(sent(name, **options)).count(f'"{MARKS[name]}"')


@tool
async def look_up(page: int) -> str:
    """Read a page."""
    return f"Page {page}. " + "Some words. " * 30


async def run_on(server, system=RULES, prompt="Read the book.", **client_options):
    transport = MemoryServer(server)
    request = transport.request(CLAUDE, api_key="key", system=system, prompt=prompt)
    async with Client(transport=transport, **client_options) as client:
        return await agent(request, Toolkit.make(look_up), max_steps=60).drain().run(client.env)


def reading(turns, calls):
    def answer(body):
        if (turn := len(body["messages"]) // 2) == turns - 1:
            return [anthropic.text(0, "Done.")], "end_turn"
        pages = [turn * calls + n for n in range(calls)]
        return [
            anthropic.call(n, f"c{page}", "look_up", f'{{"page":{page}}}') + anthropic.stop(n)
            for n, page in enumerate(pages)
        ], "tool_use"

    return answer


@pytest.mark.parametrize("calls", [3, 12], ids=["within the look-back", "past the look-back"])
async def test_fifty_turns_cost_a_fifth_at_most(calls, record_property):
    server = CachingClaude(reading(50, calls))
    state = await run_on(server)

    record_property("share", server.billed / server.list_price)
    assert state.outcome == "finished"
    assert server.billed <= server.list_price / 5
    assert state.usage.input_tokens == server.list_price
    assert state.usage.cache_read_tokens == server.read
    assert state.usage.cache_write_tokens == server.written


async def test_it_can_be_turned_off():
    server = CachingClaude(reading(3, 1))
    await run_on(server, without_patches=["prompt.auto-cache"])
    assert server.billed == server.list_price == server.uncached

    off = Client(without_patches=["prompt.auto-cache"])
    for name in [*MARKS, *OPENAI]:
        assert "cache" not in json.dumps(sent(name, off, messages=LOOP, tools=[READ]))


async def test_agents_share_their_system_prompt():
    server = CachingClaude(reading(1, 0))
    await run_on(server, prompt="One.")
    await run_on(server, prompt="Another.")
    assert server.read > len(RULES) // 4


@pytest.mark.parametrize("name", [*MARKS, *OPENAI])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tools": [READ], "tool_choice": "none"},
        {"tools": [READ], "tool_choice": ForceTool("read")},
    ],
)
def test_a_one_off_question_is_not_marked(name, options):
    assert "cache" not in json.dumps(sent(name, system=RULES, prompt="Hi", **options))


def test_a_one_off_question_declines_the_write_that_gpt_would_bill():
    declined = sent("openai:gpt-5.6", system=RULES, prompt="Hi")["prompt_cache_options"]
    assert declined == {"mode": "explicit"}
    assert "prompt_cache_options" not in sent("openai:gpt-5.6", system=RULES, messages=LOOP)
    hinted = sent("openai:gpt-5.6", system=[RULES, CacheHint()], prompt="Hi")
    assert "prompt_cache_options" not in hinted


@pytest.mark.parametrize("name", MARKS)
def test_the_system_prompt_and_the_last_two_requests_are_marked(name):
    assert marks(name, system="Rules.", prompt="Hi", tools=[READ]) == 2
    assert marks(name, system="Rules.", messages=LOOP * 3, tools=[READ]) == 3


def test_without_a_system_prompt_the_tools_are_marked():
    tools = sent(CLAUDE, prompt="Hi", tools=[ToolDescriptor("first"), READ])["tools"]
    assert ["cache_control" in one for one in tools] == [False, True]


@pytest.mark.parametrize("name", MARKS)
def test_hints_in_the_messages_are_the_only_marks(name):
    messages = [user("Hi", CacheHint()), *LOOP[1:]]
    assert marks(name, system="Rules.", messages=messages, tools=[READ]) == 1


@pytest.mark.parametrize(("hints", "added"), [(1, 2), (3, 1), (4, 0)])
def test_hints_in_the_system_prompt_stay_and_the_history_gets_the_spare_marks(hints, added):
    request = Request(model(CLAUDE), system=["Rule.", CacheHint("1h")] * hints, messages=LOOP)
    prepared = Client().prepare(request)
    anthropic_judge.judge(prepared.target, prepared.url)
    assert [one["cache_control"]["ttl"] for one in prepared.target["system"]] == ["1h"] * hints
    assert json.dumps(prepared.target["messages"]).count("cache_control") == added


def test_native_options_win():
    own = {"anthropic": {"cache_control": {"type": "ephemeral"}}}
    assert marks(CLAUDE, messages=LOOP, provider_options=own) == 1
    own = {"openai": {"prompt_cache_key": "mine"}}
    assert sent("openai:gpt-5", messages=LOOP, provider_options=own)["prompt_cache_key"] == "mine"


@pytest.mark.parametrize(
    "name",
    ["anthropic:glm-5", "bedrock:qwen.qwen3-32b-v1:0", "openrouter:qwen/qwen3", "xai-responses:g"],
)
def test_other_models_get_no_marks(name):
    assert "cache" not in json.dumps(sent(name, system="Rules.", messages=LOOP, tools=[READ]))


@pytest.mark.parametrize("name", OPENAI)
def test_a_conversation_keeps_its_key(name):
    first, later, other = (
        sent(name, messages=messages, tools=[READ])["prompt_cache_key"]
        for messages in (LOOP[:1], LOOP, [user("Hello")])
    )
    assert first == later != other


async def test_writes_that_last_an_hour_are_counted_apart():
    usage = {"input_tokens": 1, "cache_creation_input_tokens": 30}
    usage["cache_creation"] = {"ephemeral_1h_input_tokens": 20, "ephemeral_5m_input_tokens": 10}
    start = anthropic.event("message_start", message={"usage": usage})
    direct = await turn_of([start, *anthropic.reply()[1:]], CLAUDE, api_key="key")

    usage = {"inputTokens": 1, "outputTokens": 5, "cacheWriteInputTokens": 30}
    usage["cacheDetails"] = [{"ttl": "1h", "inputTokens": 20}, {"ttl": "5m", "inputTokens": 10}]
    events = {"messageStop": {"stopReason": "end_turn"}, "metadata": {"usage": usage}}
    frames = [frame(header(":event-type", k), json.dumps(v).encode()) for k, v in events.items()]
    hosted = await turn_of(frames, [*MARKS][1], api_key="key")

    for turn in (direct, hosted):
        assert (turn.usage.input_tokens, turn.usage.cache_write_tokens) == (31, 30)
        assert turn.cache_write_1h_tokens == 20
