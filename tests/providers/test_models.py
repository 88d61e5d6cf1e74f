"""Where `model()` points, and what it knows of a model."""

import pytest

from tests.support import anthropic
from tests.support.servers import MemoryServer
from uaifx import (
    Capabilities,
    Client,
    Image,
    InvalidRequestError,
    Limits,
    Request,
    UnsupportedError,
    model,
    user,
)

GATEWAY = "https://gateway.test"


def url_of(name, **options):
    return Client().prepare(Request(model(name, **options), prompt="Hi")).url


@pytest.mark.parametrize(
    ("name", "variable", "value", "url"),
    [
        ("openai", "OPENAI_BASE_URL", f" {GATEWAY}/v1/\n", f"{GATEWAY}/v1/responses"),
        ("openai", "OPENAI_API_BASE", f"{GATEWAY}/v1", f"{GATEWAY}/v1/responses"),
        ("openai", "OPENAI_BASE_URL", "", "https://api.openai.com/v1/responses"),
        ("openai-chat", "OPENAI_BASE_URL", f"{GATEWAY}/x", f"{GATEWAY}/x/chat/completions"),
        ("xai-responses", "OPENAI_BASE_URL", GATEWAY, "https://api.x.ai/v1/responses"),
        ("anthropic", "ANTHROPIC_BASE_URL", f"{GATEWAY}/x", f"{GATEWAY}/x/v1/messages"),
        ("anthropic", "ANTHROPIC_BASE_URL", f"{GATEWAY}/v1", f"{GATEWAY}/v1/messages"),
        ("gemini", "GOOGLE_GEMINI_BASE_URL", f"{GATEWAY}/", f"{GATEWAY}/v1beta/models/m:"),
        ("gemini", "GOOGLE_GEMINI_BASE_URL", f"{GATEWAY}/v1beta", f"{GATEWAY}/v1beta/models/m:"),
        ("groq", "GROQ_BASE_URL", GATEWAY, f"{GATEWAY}/openai/v1/chat/"),
        ("groq", "GROQ_BASE_URL", f"{GATEWAY}/openai/v1", f"{GATEWAY}/openai/v1/chat/"),
        ("together", "TOGETHER_BASE_URL", f"{GATEWAY}/v1", f"{GATEWAY}/v1/chat/"),
        ("openrouter", "OPENROUTER_BASE_URL", f"{GATEWAY}/v1", f"{GATEWAY}/v1/chat/"),
        ("ollama", "OLLAMA_HOST", "gpu.test", "http://gpu.test:11434/v1/chat/"),
        ("ollama", "OLLAMA_HOST", "0.0.0.0", "http://localhost:11434/v1/chat/"),
        ("ollama", "OLLAMA_HOST", ":8080", "http://localhost:8080/v1/chat/"),
        ("ollama", "OLLAMA_HOST", "[::1]", "http://[::1]:11434/v1/chat/"),
        ("ollama", "OLLAMA_HOST", f"{GATEWAY}/x/", f"{GATEWAY}/x/v1/chat/"),
    ],
)
def test_the_variable_of_the_vendors_sdk_is_honoured(monkeypatch, name, variable, value, url):
    monkeypatch.setenv(variable, value)
    assert url_of(f"{name}:m").startswith(url)
    assert url_of(f"{name}:m", base_url="http://own.test").startswith("http://own.test/")


def test_a_variable_that_holds_no_url_does_not_fall_back_to_the_vendor(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "gateway.test")
    with pytest.raises(InvalidRequestError, match="OPENAI_BASE_URL"):
        model("openai:m")


@pytest.mark.parametrize(
    ("key", "sent"), [("", {"authorization": "Bearer token"}), ("key", {"x-api-key": "key"})]
)
async def test_anthropics_token_is_a_bearer_token(monkeypatch, key, sent):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "token")
    monkeypatch.setenv("ANTHROPIC_API_KEY", key)
    server = MemoryServer(anthropic.reply())
    async with Client(transport=server) as client:
        await client.generate(server.request("anthropic:m"))
    headers = server.received[0].headers
    assert {name: headers[name] for name in headers.keys() & {"authorization", "x-api-key"}} == sent


@pytest.mark.parametrize(
    ("name", "window", "longest"),
    [
        ("anthropic:claude-sonnet-4-5-20250929", 200_000, 64_000),
        ("bedrock:us.anthropic.claude-opus-4-7", 1_000_000, 128_000),
        ("openrouter:anthropic/claude-haiku-4.5", 200_000, 64_000),
        ("openai:gpt-4o-2024-08-06", 128_000, 16_384),
        ("openai-chat:gpt-4o-2024-05-13", 128_000, 4096),
        ("gemini:gemini-2.5-flash", 1_048_576, 65_536),
        ("bedrock:us.amazon.nova-micro-v1:0", 128_000, 10_000),
        ("xai:grok-4.5", 500_000, None),
    ],
)
def test_known_limits(name, window, longest):
    assert model(name).limits == Limits(context_tokens=window, max_output_tokens=longest)


@pytest.mark.parametrize(
    "name",
    [
        *("anthropic:claude-opus-9", "anthropic:claude", "openai:gpt-4o-audio-preview"),
        *("azure:gpt-4o", "vllm:gpt-4o", "mistral:mistral-large-latest", "gemini:gemini-9-pro"),
    ],
)
def test_unknown_stays_unknown(name):
    unknown = model(name, base_url=GATEWAY)
    assert (unknown.limits, unknown.capabilities) == (Limits(), Capabilities())


@pytest.mark.parametrize(
    ("provider", "listed_as"),
    [
        *((name, name) for name in ("anthropic", "openai", "mistral", "groq", "deepseek")),
        *(("gemini", "google"), ("xai", "x-ai"), ("bedrock", "aws")),
    ],
)
def test_windows_agree_with_the_price_list(provider, listed_as):
    [listed] = [p for p in pytest.importorskip("genai_prices.data").providers if p.id == listed_as]
    pairs = {
        one.id: (ours, one.context_window)
        for one in listed.models
        if one.context_window
        and (ours := model(f"{provider}:{one.id}", base_url=GATEWAY).limits.context_tokens)
    }
    assert pairs
    # The list rounds 1,048,576 to a million for some.
    assert {id: pair for id, pair in pairs.items() if not 0.95 < pair[0] / pair[1] < 1.05} == {}


def test_the_longest_answer_is_never_sent_and_the_callers_limits_win():
    assert (
        "max_output_tokens" not in Client().prepare(Request(model("openai:o3"), prompt="Hi")).target
    )
    limits = model("openai:o3", limits=Limits(output_tokens=9, context_tokens=99)).limits
    assert limits == Limits(output_tokens=9, context_tokens=99, max_output_tokens=100_000)


def test_what_a_model_lacks_is_refused_unless_the_caller_knows_better():
    picture = user(Image(b"png", "image/png"))
    with pytest.raises(UnsupportedError, match="images"):
        Client().prepare(Request(model("openai:o3-mini"), prompt=picture))
    able = model("openai:o3-mini", capabilities=Capabilities())
    assert "input_image" in str(Client().prepare(Request(able, prompt=picture)).target)
