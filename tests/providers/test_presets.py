"""Where each preset sends its key, and how its server departs from OpenAI's."""

import pytest

from tests.providers.judges.openai_chat import judge
from tests.providers.responses_events import answer
from tests.support.chat import says
from tests.support.servers import MemoryServer
from uaifx import (
    CacheHint,
    Client,
    Document,
    ForceTool,
    Image,
    InvalidRequestError,
    OutputSchema,
    Request,
    ToolDescriptor,
    UnsupportedError,
    model,
    user,
)

READ = ToolDescriptor("read")
PDF = Document(b"pdf", "application/pdf")
URLS = {
    "azure": ("https://r.openai.azure.com/openai/v1/responses", "AZURE_OPENAI"),
    "azure-chat": ("https://r.openai.azure.com/openai/v1/chat/completions", "AZURE_OPENAI"),
    "deepseek": ("https://api.deepseek.com/v1/chat/completions", "DEEPSEEK"),
    "groq": ("https://api.groq.com/openai/v1/chat/completions", "GROQ"),
    "ollama": ("http://localhost:11434/v1/chat/completions", "OLLAMA"),
    "openai": ("https://api.openai.com/v1/responses", "OPENAI"),
    "openrouter": ("https://openrouter.ai/api/v1/chat/completions", "OPENROUTER"),
    "together": ("https://api.together.ai/v1/chat/completions", "TOGETHER"),
    "vllm": ("http://localhost:8000/v1/chat/completions", "VLLM"),
    "xai": ("https://api.x.ai/v1/chat/completions", "XAI"),
    "xai-responses": ("https://api.x.ai/v1/responses", "XAI"),
}


def target(name, prompt="Hi", **options):
    prepared = Client().prepare(Request(model(name), prompt=prompt, **options))
    judge(prepared.target, prepared.url)
    return prepared.target


def hosted(provider, *names):
    return [ToolDescriptor(name, provider=provider) for name in names]


@pytest.mark.parametrize("provider", URLS)
async def test_url_and_key(provider, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://r.openai.azure.com")
    for _, prefix in URLS.values():
        monkeypatch.setenv(f"{prefix}_API_KEY", f"key-of-{prefix}")
    url, prefix = URLS[provider]
    server = MemoryServer(answer() if url.endswith("responses") else says("Hi"))
    async with Client(transport=server) as client:
        await client.generate(Request(model(f"{provider}:m"), prompt="Hi"))
    [received] = server.received
    assert (received.url, received.headers["authorization"]) == (url, f"Bearer key-of-{prefix}")


async def test_a_compatible_responses_server_does_not_get_openais_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key-of-openai")
    server = MemoryServer(answer())
    async with Client(transport=server) as client:
        await client.generate(server.request("responses-compatible:m"))
    assert "authorization" not in server.received[0].headers


@pytest.mark.parametrize("host", ["https://r.openai.azure.com", "https://openai", "https://gw/eu"])
@pytest.mark.parametrize(
    "rest", ["/\r\n", "/openai", "/openai/v1/", "/openai/deployments/d/responses?api-version=1"]
)
def test_azure_endpoints_as_people_copy_them(host, rest, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", host + rest)
    assert model("azure:d").base_url == f"{host}/openai/v1"


def test_azure_without_an_endpoint(monkeypatch):
    monkeypatch.delenv("AZURE_OPENAI_ENDPOINT", raising=False)
    with pytest.raises(InvalidRequestError, match="AZURE_OPENAI_ENDPOINT"):
        model("azure:d")


def test_reasoning_in_each_servers_words():
    assert target("openrouter:m", reasoning="low")["reasoning"] == {"effort": "low"}
    assert target("deepseek:m", reasoning="none")["thinking"] == {"type": "disabled"}
    assert target("groq:m", reasoning="low")["reasoning_effort"] == "low"


def test_openrouter_gets_at_most_four_cache_hints():
    parts = [part for word in "abcd" for part in (word, CacheHint())]
    sent = target("openrouter:m", user(*parts), system=["Rules.", CacheHint("1h")])
    rules, asked = (message["content"] for message in sent["messages"])
    marked = {"type": "text", "text": "Rules.", "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    assert rules == [marked]
    assert [block.get("cache_control") for block in asked] == [None, *[{"type": "ephemeral"}] * 3]


def test_recent_gpt_models_get_breakpoints():
    [message] = target("openai-chat:gpt-5.6", user("a", CacheHint(), "b"))["messages"]
    assert ["prompt_cache_breakpoint" in block for block in message["content"]] == [True, False]


def test_openrouter_fetches_a_pdf():
    [message] = target("openrouter:m", user(Document(url="https://a.test/a")))["messages"]
    assert message["content"][0]["file"]["file_data"] == "https://a.test/a"


def test_provider_tools_by_their_neutral_names():
    groq = target("groq:m", tools=hosted("groq", "web_search", "code_execution"))
    routed = target("openrouter:m", tools=hosted("openrouter", "web_search"))
    assert groq["tools"] == [{"type": "browser_search"}, {"type": "code_interpreter"}]
    assert routed["tools"] == [{"type": "openrouter:web_search"}]


def test_deepseek_does_not_think_when_a_call_is_forced():
    assert "thinking" not in target("deepseek:m", tools=[READ])
    forced = target("deepseek:m", tools=[READ], tool_choice="required")
    assert forced["thinking"] == {"type": "disabled"}


def test_ollama_is_not_shown_tools_that_it_may_not_call():
    assert "tools" not in target("ollama:m", tools=[READ], tool_choice="none")


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("xai:m", {"tools": hosted("xai", "web_search")}, "xai-responses"),
        ("groq:m", {"tools": hosted("groq", "s"), "tool_choice": ForceTool("s")}, "by name"),
        ("groq:m", {"prompt": user(PDF)}, "no PDF"),
        ("groq:m", {"reasoning": 99}, "budget"),
        ("ollama:m", {"tools": [READ], "tool_choice": "required"}, "forced"),
        ("deepseek:m", {"tools": [READ], "tool_choice": "required", "reasoning": "low"}, "both"),
        ("deepseek:m", {"output_schema": OutputSchema("o", {"type": "object"})}, "schema"),
        ("openai-chat:m", {"prompt": user(Image(b"x", "image/tiff"))}, "image/tiff"),
    ],
)
def test_refused_before_sending(name, options, words):
    with pytest.raises(UnsupportedError, match=words):
        target(name, **options)


CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ({"role": "assistant", "content": "a", "reasoning_content": ""}, "Extra inputs"),
        ({"role": "user", "content": [{"type": "text", "text": "a", "x": 1}]}, "Extra inputs"),
        ({"role": "user", "content": ""}, "empty"),
        ({"role": "assistant", "tool_calls": [CALL]}, "without a result"),
        ({"role": "tool", "tool_call_id": "a", "content": ""}, "without a call"),
    ],
)
def test_the_judge_refuses(message, words):
    request = {"model": "m", "stream": True, "messages": [message]}
    with pytest.raises((AssertionError, ValueError), match=words):
        judge(request, "https://api.openai.com/v1/chat/completions")
