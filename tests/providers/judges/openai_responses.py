"""Judges Responses requests by the `openai` package's types, and by their order."""

import itertools
import json

from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from tests.providers.judges import schemas
from tests.providers.judges._shared import NAME, strictly

_check_types = strictly(ResponseCreateParamsStreaming)


def judge(target, url):
    assert url.partition("?")[0].endswith("/responses")
    _check_types(target)
    assert "tools" in target or not target.keys() & {"tool_choice", "parallel_tool_calls"}
    for tool in target.get("tools", ()):
        if tool["type"] == "function":
            schemas.openai_tool(tool)
    items = target["input"]
    assert items, "no input"
    ids = [item["id"] for item in items if "id" in item]
    assert len(set(ids)) == len(ids), "a repeated item id"

    waiting, used = [], set()
    for before, item in itertools.pairwise([{}, *items, {"role": "user", "content": "The end."}]):
        kind = item.get("type", "message")
        from_model = item.get("role", "assistant") == "assistant" and kind != "function_call_output"
        assert from_model or before.get("type") != "reasoning", "reasoning without its next item"
        if "deepseek" in target["model"] and waiting:
            assert kind.startswith("function_call"), "No tool output found for tool call"
        if kind == "message":
            assert item["content"], "an empty message"
            assert from_model or not waiting, "a call without a result"
            assert "id" not in item, "the id of a message that is not stored"
        elif kind == "reasoning":
            assert item.get("encrypted_content") or item.get("content"), "reasoning by id alone"
        elif kind == "function_call":
            assert "id" not in item, "an item id, which ties a call to stored reasoning"
            assert 0 < len(item["call_id"]) <= 64, "an id of illegal length"
            assert item["call_id"] not in used, "a repeated id"
            assert NAME.fullmatch(item["name"]), "an illegal name"
            assert isinstance(json.loads(item["arguments"]), dict)
            used.add(item["call_id"])
            waiting.append(item["call_id"])
        elif kind == "function_call_output":
            assert item["call_id"] in waiting, "a result without a call"
            waiting.remove(item["call_id"])
