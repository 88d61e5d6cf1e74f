import json

import pytest

from docs.recipes.acme_provider import ACME
from tests.support.runs import results
from tests.support.servers import refusal, socket_server
from tests.support.turns import pieces, read_turn
from uaifx import (
    Client,
    Image,
    Reasoning,
    Request,
    Schedule,
    Toolkit,
    UnsupportedError,
    Usage,
    agent,
    assistant,
    generate_as,
    model,
    tool,
    tool_call,
    user,
)

END = {"end": "done", "read": 3, "wrote": 2}


def lines(*chunks):
    return pieces("\r\n".join(json.dumps(c, ensure_ascii=False) for c in chunks).encode(), 7)


def ask(server, **options):
    return Request(ACME.model("a1", api_key="acme-key", base_url=server.url), **options)


@tool
async def double(n: int) -> int:
    return 2 * n


async def test_a_tool_loop():
    first = lines({"use": "double", "ref": "r1", "with": {"n": 4}}, END)
    async with (
        socket_server(first, lines({"say": "Åt"}, {"say": "te"}, END)) as server,
        Client(adapters=[ACME]) as client,
        agent(ask(server, prompt="Twice 4?"), Toolkit.make(double)).open(client.env) as run,
    ):
        async for _ in run:
            pass
    assert (run.state.text, run.state.usage) == ("Åtte", Usage(6, 4))
    assert results(run.state.history) == {"r1": 8}
    last = server.received[-1]
    assert (last.url, last.headers["x-acme-key"]) == ("/v1/a1/talk", "acme-key")
    assert last.body["log"][-1] == {"from": "tool", "ref": "r1", "gave": 8}


async def test_retries_and_structured_output_come_with_it():
    busy = refusal(503, {"error": "Later."}, retry_after="0")
    answer = lines({"use": "answer", "ref": "r", "with": {"value": [2, 3]}}, END)
    async with (
        socket_server(busy, answer) as server,
        Client(adapters=[ACME], retry=Schedule.fixed(0).take(1)) as client,
    ):
        assert await generate_as(ask(server, prompt="Primes?"), list[int]).run(client.env) == [2, 3]
    assert server.received[-1].body["use"] == ["answer"]


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (lines({"say": "Half"}), "incomplete"),
        (lines({"error": {"code": "rate_limit", "message": "Slow down, acme-key"}}), "rate_limit"),
    ],
)
async def test_failures(reply, kind):
    async with socket_server(reply) as server, Client(adapters=[ACME], retry=None) as client:
        _, error = await read_turn(client, ask(server, prompt="Hi"))
    assert error.kind == kind
    assert "acme-key" not in str(error)


def test_another_providers_history_is_repaired_and_what_acme_lacks_is_refused():
    thought = Reasoning("Hm.", origin=model("groq:m").origin())
    history = [user("Hi"), assistant(thought, tool_call("c", "double"))]
    client, request = Client(adapters=[ACME]), Request(ACME.model("a1"), messages=history)
    prepared = client.prepare(request.evolve(temperature=2))
    assert [entry["from"] for entry in prepared.target["log"]] == ["user", "assistant", "tool"]
    assert prepared.target["heat"] == 1
    with pytest.raises(UnsupportedError, match="images"):
        client.prepare(request.evolve(prompt=user(Image(b"x", "image/png"))))
