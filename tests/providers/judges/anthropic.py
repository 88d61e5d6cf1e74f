"""Holds a request to the `anthropic` package's types, and to the API's rules of order."""

import functools
import re

from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming as BetaParams
from anthropic.types.message_create_params import MessageCreateParamsStreaming as Params

from tests.providers.judges import schemas
from tests.providers.judges._shared import strictly

_check_types = strictly(Params)
_check_beta_types = functools.cache(lambda: strictly(BetaParams))
_THINKING = ("thinking", "redacted_thinking")


def judge(target, url, beta=False):
    assert url.endswith("/v1/messages")
    # The package describes only the latest models, which take no sampling settings.
    typed = {key: value for key, value in target.items() if key not in ("temperature", "top_p")}
    is_beta = beta or "mcp_servers" in target or "block_binding" in target.get("thinking", {})
    (_check_beta_types() if is_beta else _check_types)(typed)

    messages = target["messages"]
    assert [m["role"] for m in messages] == [
        ("user", "assistant")[i % 2] for i in range(len(messages))
    ]
    assert messages
    _check_calls(messages)
    _check_hosted_calls(messages)
    _check_thinking(target)
    tools = [tool for tool in target.get("tools", ()) if "input_schema" in tool]
    for tool in tools:
        schemas.claude_tool(tool["input_schema"])
    output = target.get("output_config", {}).get("format", {}).get("schema")
    schemas.claude_strict([tool["input_schema"] for tool in tools if tool.get("strict")], output)
    blocks = [*target.get("system", ()), *(block for m in messages for block in m["content"])]
    marked = [block for block in [*target.get("tools", ()), *blocks] if "cache_control" in block]
    ttls = [block["cache_control"].get("ttl", "5m") for block in marked]
    assert len(ttls) <= 4
    assert ttls == sorted(ttls), "1h must come before 5m"
    for block in blocks:
        inner = block.get("content") if block["type"] == "tool_result" else None
        for one in inner if isinstance(inner, list) else [block]:
            assert one["type"] != "text" or one["text"].strip()


def _check_calls(messages):
    asked, used = [], set()
    for message in messages:
        content = message["content"]
        assert content
        results = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
        assert results == asked == [block.get("tool_use_id") for block in content[: len(asked)]]
        kinds = [block["type"] for block in content]
        asked = [block["id"] for block in content if block["type"] == "tool_use"]
        for id in asked:
            assert re.fullmatch(r"[A-Za-z0-9_-]+", id)
            assert id not in used
            used.add(id)
        if asked:
            assert kinds[-1] == "tool_use"
            among_calls = set(kinds[kinds.index("tool_use") :])
            # A turn with thinking between its calls is refused in any order but its own.
            assert among_calls == {"tool_use"} or among_calls & {*_THINKING}
        assert kinds[-1] not in _THINKING
    assert not asked


def _check_hosted_calls(messages):
    last_turn = messages[1::2][-1:]
    only_results = all(block["type"] == "tool_result" for block in messages[-1]["content"])
    goes_on = messages[-1]["role"] == "assistant" or only_results
    waiting = {}
    for message in messages[1::2]:
        for block in message["content"]:
            if block["type"].endswith("_tool_use"):
                waiting[block["id"]] = message
            elif "tool_use_id" in block:
                assert waiting.pop(block["tool_use_id"], None)
    assert all(goes_on and message is last_turn[0] for message in waiting.values())


def _check_thinking(target):
    if target.get("thinking", {}).get("type") != "enabled":
        return
    assert 1024 <= target["thinking"]["budget_tokens"] < target["max_tokens"]
    assert target.get("tool_choice", {}).get("type") not in ("any", "tool")
    start = None
    for message in target["messages"]:
        if message["role"] == "assistant":
            start = start or message
        elif message["content"][0]["type"] != "tool_result":
            start = None
    assert start is None or start["content"][0]["type"] in _THINKING
