import gzip
import json
import subprocess
import sys
import zlib
from pathlib import Path

import attrs
import httpx
import pytest
import trio

from tests.support.chat import calls, delta, says
from tests.support.runs import run_agent
from tests.support.servers import DROP, HANG, MemoryServer, Response, refusal, socket_server
from tests.support.turns import pieces, read_turn
from tests.testing.recorded_requests import MODELS, request_to
from uaifx import (
    Auth,
    Client,
    InvalidRequestError,
    Request,
    StorageError,
    TextDelta,
    Toolkit,
    model,
    tool,
)
from uaifx.providers import built_in_adapter
from uaifx.testing import Recorder, RecordingMismatch

KEY = "sk-live/0123456789abcdef"
FIXTURE = Path(__file__).parent / "fixtures" / "recording-v1.json"


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.delenv("RECORD", raising=False)
    return tmp_path / "new" / "traffic.json"


def ask(prompt="Hi", api_key=None, base_url=MemoryServer.url, **options):
    return Request(model("groq:m", base_url=base_url, api_key=api_key), prompt=prompt, **options)


async def record(path, reply, request=None, **options):
    recorder = Recorder(path, transport=MemoryServer(reply), record=True, **options)
    async with Client(transport=recorder, retry=None) as client:
        return await read_turn(client, request or ask(api_key=KEY))


async def replay(path, request=None):
    async with Client(transport=Recorder(path, record=False), retry=None) as client:
        return await read_turn(client, request or ask())


async def test_it_records_real_sockets_and_replays_with_no_key_or_server(path, monkeypatch):
    monkeypatch.setenv("RECORD", "true")
    async with (
        socket_server(says("Hé", "\u2028llo")) as server,
        Client(transport=Recorder(path)) as client,
    ):
        live = await read_turn(client, ask(api_key=KEY, base_url=server.url))
    monkeypatch.delenv("RECORD")
    unused = MemoryServer()
    async with Client(transport=Recorder(path, transport=unused)) as client:
        assert await read_turn(client, ask()) == live
    assert (live[0][-1].turn.text, unused.received) == ("Hé\u2028llo", [])


async def test_a_reply_streams_while_it_is_recorded_and_leaving_it_replays(path, autojump_clock):
    server = MemoryServer([delta(content="a"), HANG])
    for recording in (True, False):
        seen = []
        with trio.move_on_after(5):
            recorder = Recorder(path, transport=server, record=recording)
            async with Client(transport=recorder) as c, c.stream(ask(api_key=KEY)) as events:
                async for event in events:
                    seen.append(event)
        assert (seen, server.open) == ([TextDelta("a")], 0)
    with pytest.raises(RecordingMismatch, match="reads on"):
        await replay(path)


def unreachable(_):
    raise httpx.ConnectError("refused")


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        ([delta(content="a"), delta("stop"), DROP], "incomplete"),
        ([delta(content="a"), delta(content="é")[:-37]], "incomplete"),
        (refusal(429, {"error": "Slow."}, retry_after="7", x_request_id="r1"), "rate_limit"),
        (unreachable, "connection"),
    ],
)
async def test_a_failure_replays_as_itself(path, reply, kind):
    outcomes = [await record(path, reply), await replay(path)]
    live, again = [(events, e.kind, e.retry_after, e.request_id) for events, e in outcomes]
    assert live == again
    assert again[1] == kind


@pytest.mark.parametrize(
    "reply",
    [
        pieces(b"".join(says(f"It is {KEY}.")), 5),
        says("It is ", *pieces(KEY, 3), "."),
        calls(("1", "f", {"echo": KEY})),
        Response(
            [json.dumps({"error": KEY}).replace("/", r"\/").encode()], 401, {"x-request-id": KEY}
        ),
        Response([gzip.compress(b"".join(says(KEY)))], 200, {"content-encoding": "gzip"}),
        Response(says("session-cookie"), 200, {"set-cookie": "id=session-cookie; HttpOnly"}),
    ],
    ids=["split reads", "split events", "arguments", "escaped", "compressed", "cookie"],
)
async def test_no_secret_is_kept(path, reply, monkeypatch):
    monkeypatch.setenv("OTHER_API_KEY", "another-providers-key")

    def request(key, query):
        options = {"groq": {"mcp": {"authorization_token": "in-the-body"}}}
        prompt = f"Keys: {key}, another-providers-key, pin"
        return ask(prompt, key, MemoryServer.url + query, provider_options=options)

    _, live_error = await record(path, reply, request(KEY, "?key=in-the-url"), secrets=["pin"])
    monkeypatch.delenv("OTHER_API_KEY")
    events, error = await replay(path, request(None, ""))
    assert type(error) is type(live_error)
    kept = f"{path.read_text()} {events} {error}"
    for secret in ("0123456789", "in-the-", "another-prov", "session-cookie", ", pin"):
        assert secret not in kept


@pytest.mark.parametrize("password", ["typed-password", "typed-in as a few words", "password"])
async def test_no_secret_of_a_tool_is_kept(path, password):
    """Arguments and results travel as JSON inside a JSON string."""
    given = 'given"quoted\nsecond-line'

    @tool
    async def log_in(password: str, note: str) -> dict:
        return {"access_token": "issued-token", "app": {"clientSecret": "camel-case"}, "n": note}

    call = ("1", "log_in", {"password": password, "note": given})
    for recording in (True, False):
        server = MemoryServer(calls(call), says("In."))
        recorder = Recorder(path, transport=server, record=recording, secrets=[given] * recording)
        async with Client(transport=recorder) as client:
            state, _ = await run_agent(client, Toolkit.make(log_in), request=ask(api_key=KEY))
        assert state.text == "In."
    for secret in ("typed-", "issued-", "camel-", "quoted", "second-line"):
        assert secret not in path.read_text()


@pytest.mark.parametrize(
    "form",
    [
        "postgres://app:{}@db/shop",
        "redis://:{}@cache:6379",
        "amqp://app:a@{}@broker",
        "Server=db;Password={};User=app",
        '{{"user": "app", "password": "{}"}}',
        "{{'api_key': '{}'}}",
        "host=db password='{}' user=app",
        "GITHUB_TOKEN={}\nHOME=/",
        "https://files.example/a.pdf?sv=1&sig={}",
        "curl -H 'Authorization: Bearer {}'",
        "-----BEGIN PRIVATE KEY-----\nMIIE\n{}\n-----END PRIVATE KEY-----",
    ],
)
@pytest.mark.parametrize("password", ["Zq", "Zq9LongerThanEight"])
async def test_no_credential_inside_a_text_is_kept(path, form, password):
    text = form.format(password)

    @tool
    async def settings() -> dict[str, str]:
        return {"value": text}

    echo = [text[at : at + 4] for at in range(0, len(text), 4)]
    server = MemoryServer(calls(("c", "settings", "{}")), says(*echo))
    for recording in (True, False):
        async with Client(transport=Recorder(path, transport=server, record=recording)) as client:
            state, _ = await run_agent(client, Toolkit.make(settings), request=ask(api_key=KEY))
        assert state.outcome == "finished"
    assert password not in path.read_text()
    assert password[0] not in state.text
    assert state.text[:4] == text[:4]


async def test_a_key_in_a_header_of_any_name_is_known(path):
    adapter = attrs.evolve(built_in_adapter("openai-compatible"), auth=Auth.header("x-who"))
    recorder = Recorder(path, transport=MemoryServer(says(KEY)), record=True)
    async with Client(transport=recorder, adapters=[adapter]) as client:
        assert (await client.generate(ask(api_key=KEY))).text == KEY
    assert (await replay(path))[0][-1].turn.text == "*" * len(KEY)


async def test_a_stand_in_key_does_not_eat_the_answer(path):
    live = await record(path, says("a test"), ask("test", api_key="test"))
    assert await replay(path, ask("test")) == live


def aws_frame(payload):
    lengths = (16 + len(payload)).to_bytes(4) + bytes(4)
    frame = lengths + zlib.crc32(lengths).to_bytes(4) + payload
    return frame + zlib.crc32(frame).to_bytes(4)


async def test_binary_bodies_keep_their_checksums(path):
    def frames(key):
        return aws_frame(bytes(range(256))) + aws_frame(b"bad " + key)

    transport = httpx.MockTransport(lambda _: httpx.Response(200, content=frames(KEY.encode())))
    for recording, key in [(True, KEY.encode()), (False, b"*" * len(KEY))]:
        recorder = Recorder(path, transport=transport, record=recording)
        async with httpx.AsyncClient(transport=recorder, headers={"api-key": KEY}) as http:
            got = await http.post(MemoryServer.url, files={"audio": b"\xff\x00"})
        assert got.content == frames(key)


async def test_concurrent_agents_replay_in_any_order(path):
    @tool
    async def double(n: int) -> int:
        return 2 * n

    def reply(body):
        last = body["messages"][-1]
        if last["role"] == "tool":
            return says(last["content"])
        return calls((f"call{len(server.received)}", "double", {"n": int(last["content"])}))

    async def one(n):
        state, _ = await run_agent(client, Toolkit.make(double), request=ask(str(n), KEY))
        answers.append((n, int(state.text)))

    server, numbers = MemoryServer(reply), [1, 1, 1, 2, 3, 4, 5]
    for recording in (True, False):
        answers, recorder = [], Recorder(path, transport=server, record=recording)
        async with Client(transport=recorder) as client, trio.open_nursery() as nursery:
            for n in numbers if recording else reversed(numbers):
                nursery.start_soon(one, n)
        assert sorted(answers) == [(n, 2 * n) for n in numbers]
    assert len(server.received) == 14


async def test_a_mismatch_says_what_differs(path):
    with pytest.raises(RecordingMismatch, match=r"no recording.*RECORD=true"):
        Recorder(path)
    await record(path, says("ok"), ask("word " * 100 + "Oslo", KEY))
    with pytest.raises(RecordingMismatch, match="RECORD=true") as raised:
        await replay(path, ask("word " * 100 + f"Rome {KEY}", KEY, temperature=1))
    _, content, temperature, _ = str(raised.value).splitlines()
    assert content.startswith("  request.json.messages[0].content: recorded ...")
    assert 'Oslo", now ...' in content
    assert content.endswith('Rome <redacted>"')
    assert temperature == "  request.json.temperature: recorded nothing, now 1"
    async with Client(transport=Recorder(path)) as client:
        await client.generate(ask("word " * 100 + "Oslo"))
        with pytest.raises(RecordingMismatch, match="more often"):
            await client.generate(ask("word " * 100 + "Oslo"))


async def test_recording_without_a_key_keeps_the_old_file(path):
    await record(path, says("ok"))
    before = path.read_bytes()
    assert (await record(path, says("no"), ask()))[1].kind == "authentication"
    assert path.read_bytes() == before


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
async def test_version_1_opens(tmp_path, start, newline):
    (path := tmp_path / "r.json").write_bytes(
        start + newline.join(FIXTURE.read_bytes().splitlines())
    )
    async with httpx.AsyncClient(transport=Recorder(path, record=False)) as http:
        text = await http.post("https://api.example/talk", json={"say": "Hi"})
        binary = await http.get("https://api.example/sound?voice=a")
        with pytest.raises(httpx.ReadError):
            await http.post("https://api.example/talk", json={"say": "Hi"})
    assert (text.text, binary.content) == ("data: Hé\n\ndata: llo\n\n", b"\xff\x00")


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"version": 1', '"version": 3', "Upgrade"),
        ('"status": 200', '"status": "ok"', r"\[0\].response.status"),
        ("/wA=", "?", r"\[1\].response.body"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, old, new, complaint):
    (path := tmp_path / "r.json").write_text(FIXTURE.read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(StorageError, match=rf"r\.json.*{complaint}"):
        Recorder(path, record=False)


@pytest.mark.parametrize("name", MODELS)
async def test_version_1_replays_though_requests_are_now_marked_for_caching(name):
    path = FIXTURE.with_name("recording-v1-tools.json")
    async with Client(transport=Recorder(path, record=False)) as client:
        with pytest.raises(RecordingMismatch):
            await client.generate(request_to(name, "What day is it?"))
        with pytest.raises(InvalidRequestError, match="Recorded"):
            await client.generate(request_to(name))


async def test_version_2_opens_and_minds_every_field():
    path = FIXTURE.with_name("recording-v2.json")
    with pytest.raises(RecordingMismatch, match="reasoning_effort"):
        await replay(path, ask(reasoning="low"))
    assert (await replay(path))[0][-1].turn.text == "Hello"


def test_importing_the_package_stays_cheap():
    check = "import sys, uaifx.testing; assert not {'httpx', 'hypothesis'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
