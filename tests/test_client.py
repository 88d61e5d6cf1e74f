"""`model()`, keys, and the life of a `Client`."""

import logging
import traceback

import attrs
import httpx
import pytest
import trio

from tests.support.chat import event, says
from tests.support.servers import MemoryServer, refusal, socket_server
from tests.support.turns import read_turn
from uaifx import (
    Adapter,
    Auth,
    AuthenticationError,
    Client,
    Endpoint,
    InvalidRequestError,
    Request,
    UnsupportedError,
    model,
    to_json,
)
from uaifx.providers import PROVIDERS
from uaifx.providers.openai_chat import CompatibleChat

KEY = "sk-secret/0123456789"


async def headers_sent(name, **options):
    server = MemoryServer(refusal(400, b""))
    async with Client(transport=server) as client:
        await read_turn(client, server.request(name, **options))
    return server.received[0].headers


def test_model():
    made = model(" ollama: llama3:8b\n")
    assert (made.provider, made.protocol, made.id) == ("ollama", "openai-compatible", "llama3:8b")
    assert made.base_url == "http://localhost:11434/v1"


@pytest.mark.parametrize("name", ["gpt-5", "nobody:m", "groq", "groq: ", ""])
def test_an_unknown_provider(name):
    with pytest.raises(UnsupportedError, match=r"provider:id.*groq"):
        model(name)


@pytest.mark.parametrize(
    "url",
    [
        None,
        "localhost:8000",
        "ftp://host",
        "http://",
        "http://host:port",
        "http://host:99999",
        "http://[::1",
        "http://a..b",
        "http://a b",
        "http://host/\r\nx: y",
        "http://host/#v1",
        f"http://me:{KEY}@host",
        "http://me:hunter2@host",
    ],
)
def test_a_bad_base_url(url):
    with pytest.raises(InvalidRequestError, match="base URL") as raised:
        model("openai-compatible:m", base_url=url)
    assert KEY not in str(raised.value)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("base", "url"),
    [
        (" http://[::1]:80/v1/\n", "http://[::1]:80/v1/chat/completions"),
        ("https://a.test?api-version=1", "https://a.test/chat/completions?api-version=1"),
    ],
)
def test_a_base_url_as_people_write_it(base, url):
    assert Client().prepare(Request(model("vllm:m", base_url=base), prompt="Hi")).url == url


async def test_a_missing_key_is_named_and_nothing_is_sent():
    server = MemoryServer(says("Hi"))
    async with Client(transport=server) as client:
        with pytest.raises(AuthenticationError, match="set GROQ_API_KEY or pass api_key="):
            await client.generate(server.request("groq:m"))
    assert server.received == []


async def test_where_the_key_comes_from(monkeypatch):
    async def sent(**options):
        return (await headers_sent("groq:m", **options))["authorization"]

    monkeypatch.setenv("GROQ_API_KEY", "\ufeffstored\r\n")
    assert await sent() == "Bearer stored"
    assert await sent(api_key="given") == "Bearer given"
    assert await sent(headers={"Authorization": "Basic mine"}) == "Basic mine"


@pytest.mark.parametrize("name", ["openai-compatible:m", "ollama:m", "vllm:m", "groq:m"])
async def test_a_server_gets_no_other_providers_key(name, monkeypatch):
    for provider in [*PROVIDERS, "openai"]:
        monkeypatch.setenv(f"{provider.upper().replace('-', '_')}_API_KEY", f"{provider}:m")
    assert (await headers_sent(name))["authorization"] == f"Bearer {name}"
    if name != "groq:m":
        monkeypatch.delenv(model(name, base_url=MemoryServer.url).key_variables[0])
        assert "authorization" not in await headers_sent(name)


@pytest.mark.parametrize(
    "options",
    [
        {"api_key": f"{KEY}\r\nx-evil: 1"},
        {"api_key": f"“{KEY}”"},
        {"headers": {f"Authorization: Bearer {KEY}": ""}},
        {"headers": {"x-key": f"{KEY}\n"}},
        {"headers": {"x-key": 7}},
        {"headers": {"Transfer-Encoding": "chunked"}},
    ],
)
async def test_an_odd_key_or_header_is_refused_without_being_shown(options):
    async with socket_server(says("Hi")) as server, Client() as client:
        _, error = await read_turn(client, server.request(**options))
    assert (error.kind, server.connections) == ("invalid_request", 0)
    assert "header" in error.message
    assert KEY.lower() not in "".join(traceback.format_exception(error))


@pytest.mark.parametrize("place", ["argument", "environment", "header", "query"])
@pytest.mark.parametrize(
    "reply",
    [
        refusal(401, {"error": {"message": f"Incorrect key {KEY}."}}, x_request_id=KEY),
        refusal(502, f"{'x' * 990}{KEY}".encode()),
        refusal(200, f"<p>{KEY}</p>".encode()),
        [event({"error": {"message": KEY}})],
        [f"data: {KEY}\n\n".encode()],
        [*says()[:-1], event({"usage": {"prompt_tokens": KEY}})],
    ],
)
async def test_the_key_shows_nowhere(place, reply, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    if place == "environment":
        monkeypatch.setenv("VLLM_API_KEY", KEY)
    server = MemoryServer(reply)
    url = f"{server.url}?v=1" + (f"&key={KEY}" if place == "query" else "")
    request = Request(
        model("vllm:m", base_url=url, api_key=KEY if place == "argument" else None),
        prompt="Hi",
        headers={"X-Api-Key": KEY} if place == "header" else {},
    )
    async with Client(transport=server, retry=None) as client:
        _, error = await read_turn(client, request)
    prepared = client.prepare(request.evolve(prompt=f"My key is {KEY}"))
    shown = [request, to_json(request), client, error, vars(error), caplog.text, prepared]
    shown += [prepared.url, prepared.headers, prepared.redacted_target]
    assert KEY in str(server.received)
    assert KEY[:9] not in repr(shown) + "".join(traceback.format_exception(error))
    assert to_json(request)["model"]["base_url"].endswith("?v=1")


async def test_a_short_stand_in_key_does_not_garble_messages():
    server = MemoryServer(refusal(400, b"max exceeded"))
    async with Client(transport=server) as client:
        assert (await read_turn(client, server.request(api_key="x")))[1].message == "max exceeded"


async def test_an_outside_adapter():
    acme = Adapter.from_protocol(
        "acme",
        protocol=CompatibleChat(),
        endpoint=Endpoint(MemoryServer.url, lambda r: f"/{r.model.id}", headers={"X-Api": "2"}),
        auth=Auth.header("X-Acme-Key", "ACME_API_KEY"),
    )
    server, request = MemoryServer(says("Hi")), Request(acme.model("m", api_key=KEY), prompt="Hi")
    with pytest.raises(UnsupportedError, match="adapters="):
        Client().prepare(request)
    async with Client(adapters=[acme], transport=server) as client:
        assert (await client.generate(request)).text == "Hi"
    url, headers, *_ = attrs.astuple(server.received[0])
    assert (url, headers["x-api"], headers["x-acme-key"]) == (f"{server.url}/m", "2", KEY)


async def test_a_transport_that_never_waits_can_still_be_cancelled():
    body = b"".join(says(*"x" * 1000))
    transport = httpx.MockTransport(lambda _: httpx.Response(200, content=body))
    seen = 0
    async with Client(transport=transport) as client:
        with trio.CancelScope() as scope:
            async with client.stream(MemoryServer().request()) as events:
                async for _ in events:
                    seen += 1
                    scope.cancel()
    assert scope.cancelled_caught
    assert seen <= 64


async def test_clients_and_streams_work_only_inside_their_blocks():
    server = MemoryServer(says("a", "b"))
    client, request = Client(transport=server), server.request()
    with pytest.raises(RuntimeError, match="Open the client"):
        client.stream(request)
    async with client:
        with pytest.raises(RuntimeError, match="async with"):
            await anext(client.stream(request))
        async with client.stream(request) as events:
            await anext(events)
        with pytest.raises(trio.ClosedResourceError):
            await anext(events)
    assert (len(server.received), server.open) == (1, 0)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: Client(retry=3), "Schedule"),
        (lambda: Client(timeouts=30), "Timeouts"),
        (lambda: model("groq:m", api_key=KEY.encode()), "cannot be a bytes"),
    ],
)
def test_a_setting_of_the_wrong_type(mistake, words):
    with pytest.raises(TypeError, match=words):
        mistake()
