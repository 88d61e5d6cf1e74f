"""Judges Chat Completions requests by the `openai` package's types, and by their order."""

import copy
import json

from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

from tests.providers.judges import schemas
from tests.providers.judges._shared import NAME, strictly

_HOSTED = ("browser_search", "code_interpreter", "openrouter:web_search")
_check_types = strictly(CompletionCreateParamsStreaming)


def judge(target, url):
    assert url.partition("?")[0].endswith("/chat/completions")
    is_openai = url.startswith("https://api.openai.com/") or ".azure.com/" in url
    _check_types(target if is_openai else _without_extensions(copy.deepcopy(target), url))
    assert "tools" in target or not target.keys() & {"tool_choice", "parallel_tool_calls"}
    assert target["messages"], "no messages"
    for function in (tool["function"] for tool in target.get("tools", ()) if "function" in tool):
        schemas.openai_tool(function)
        if "claude" in target["model"]:
            schemas.claude_tool(function["parameters"])
        if target["model"].endswith(".gguf"):
            schemas.llama_cpp_tool(function["parameters"])
        if "kimi" in target["model"]:
            schemas.moonshot_tool(function["parameters"])
        if is_openai and target["model"].startswith(("gpt-5.6", "gpt-6")):
            assert target.get("reasoning_effort") == "none", "function tools with reasoning_effort"

    waiting, used = [], set()
    for message in target["messages"]:
        if message["role"] == "tool":
            assert message["tool_call_id"] in waiting, "a result without a call"
            waiting.remove(message["tool_call_id"])
            continue
        assert not waiting, "a call without a result"
        assert message.get("content") or message.get("tool_calls"), "an empty message"
        for call in message.get("tool_calls", ()):
            assert 0 < len(call["id"]) <= 40, "an id of illegal length"
            assert call["id"] not in used, "a repeated id"
            assert NAME.fullmatch(call["function"]["name"]), "an illegal name"
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
            used.add(call["id"])
            waiting.append(call["id"])
    assert not waiting, "a call without a result"


def _without_extensions(target, url):
    """Takes out the fields that we knowingly send to other servers than OpenAI's."""
    is_openrouter = url.startswith("https://openrouter.ai/")
    if is_openrouter or url.startswith("https://api.together.ai/"):
        target.pop("reasoning", None)
    if is_openrouter:
        assert json.dumps(target).count('"cache_control": {') <= 4, "too many breakpoints"
    if url.startswith("https://api.groq.com/"):
        assert target.pop("reasoning_format", "parsed") in ("hidden", "raw", "parsed")
        if "qwen3-32b" in target["model"]:
            assert target.pop("reasoning_effort", "none") in ("none", "default")
    if url.startswith("https://api.deepseek.com/"):
        target.pop("thinking", None)
    if "tools" in target:
        target["tools"] = [tool for tool in target["tools"] if tool["type"] not in _HOSTED]
    for message in target["messages"]:
        if message["role"] == "assistant":
            message.pop("reasoning", None)
            message.pop("reasoning_content", None)
            message.pop("reasoning_details", None)
        for call in message.get("tool_calls", ()):
            call.pop("extra_content", None)
        if is_openrouter and isinstance(message.get("content"), list):
            for part in message["content"]:
                part.pop("cache_control", None)
    return target
