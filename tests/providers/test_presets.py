"""Where each preset sends its key, and how its server departs from OpenAI's."""

import pytest

from tests.providers.judges.openai_chat import judge
from tests.providers.responses_events import answer
from tests.support.chat import calls, delta, says
from tests.support.servers import MemoryServer
from tests.support.turns import turn_of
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
    assistant,
    model,
    system,
    tool_call,
    tool_result,
    user,
)

READ = ToolDescriptor("read")
PDF = Document(b"pdf", "application/pdf")
OUTPUT = OutputSchema("o", {"type": "object"})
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


@pytest.mark.parametrize(
    ("provider", "asked", "sent"),
    [
        ("deepseek", "minimal", "low"),
        ("deepseek", "max", "max"),
        ("groq", "minimal", "low"),
        ("groq", "max", "high"),
        ("together", "xhigh", "high"),
        ("ollama", "xhigh", "high"),
        ("xai", "minimal", "low"),
        ("xai", "max", "xhigh"),
        ("openai-chat", "minimal", "minimal"),
    ],
)
def test_an_effort_that_a_server_lacks_becomes_its_nearest(provider, asked, sent):
    assert target(f"{provider}:m", reasoning=asked)["reasoning_effort"] == sent


def test_together_turns_reasoning_off_with_a_switch():
    sent = target("together:m", reasoning="none")
    assert (sent["reasoning"], sent.get("reasoning_effort")) == ({"enabled": False}, None)


@pytest.mark.parametrize("provider", ["groq", "ollama", "together", "vllm"])
async def test_the_reasoning_behind_a_call_goes_back_to_its_model(provider):
    reply = [delta(reasoning="Hm."), *calls(("a", "read", {}))]
    turn = await turn_of(reply, f"{provider}:m", api_key="k")
    history = [user("Hi"), turn.message, tool_result(turn.tool_calls[0], "ok")]
    assert target(f"{provider}:m", None, messages=history)["messages"][1]["reasoning"] == "Hm."
    assert "reasoning" not in target(f"{provider}:other", None, messages=history)["messages"][1]


def test_deepseek_gets_reasoning_content_with_every_answer():
    call = tool_call("a", "read", {})
    history = [user("Hi"), assistant("Wait."), assistant(call), tool_result(call, "ok")]
    sent = target("deepseek:m", None, messages=history, tools=[READ])["messages"]
    assert [message.get("reasoning_content") for message in sent] == [None, "", "", None]


@pytest.mark.parametrize(
    ("name", "roles"),
    [
        ("vllm:any", "system user user"),
        ("together:Qwen/Qwen3.6-27B", "system user user"),
        ("openrouter:mistralai/devstral-small", "system user user"),
        ("openrouter:openai/gpt-5", "system system user system"),
    ],
)
def test_a_strict_chat_template_gets_one_system_message(name, roles):
    history = [system("B"), user("Hi"), system("C")]
    sent = target(name, None, system="A", messages=history)["messages"]
    assert [message["role"] for message in sent] == roles.split()
    assert "\n\n".join(message["content"] for message in sent) == "A\n\nB\n\nHi\n\nC"


def test_a_strict_chat_template_behind_responses():
    served = model("responses-compatible:qwen3.6", base_url="http://localhost:8000/v1")
    request = Request(served, system="A", messages=[system("B"), user("Hi"), system("C")])
    sent = Client().prepare(request).target
    assert sent["instructions"] == "A\n\nB"
    assert [item["role"] for item in sent["input"]] == ["user", "user"]


def test_mistrals_models_are_not_asked_to_go_on_from_their_own_turn():
    sent = target("vllm:Ministral-3-8B", None, messages=[user("Hi"), assistant("Hello")])
    assert sent["messages"][-1]["role"] == "user"


def test_ollama_takes_an_image_as_a_data_url():
    url = "data:image/png;base64,eA=="
    [message] = target("ollama:m", user(Image(url=url)))["messages"]
    assert message["content"] == [{"type": "image_url", "image_url": {"url": url}}]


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
        ("deepseek:m", {"output_schema": OUTPUT}, "schema"),
        ("groq:m", {"output_schema": OUTPUT}, "schema"),
        ("ollama:gpt-oss:120b-cloud", {"output_schema": OUTPUT}, "schema"),
        ("ollama:m", {"prompt": user(Image(url="https://a.test/a.png"))}, "bytes"),
        ("azure-chat:m", {"prompt": user(PDF)}, "no PDF"),
        ("azure-chat:m", {"prompt": user(Image(b"x", "image/tiff"))}, "image/tiff"),
        ("xai:grok-4.3", {"stop": "END"}, "stop sequences"),
        ("openai-chat:m", {"prompt": user(Image(b"x", "image/tiff"))}, "image/tiff"),
    ],
)
def test_refused_before_sending(name, options, words, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://r.openai.azure.com")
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
