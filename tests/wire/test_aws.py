"""Bearer keys, SigV4 and the credential chain. Only variables and temporary files are in reach."""

import datetime
import json
import logging
import sys
import threading

import httpx
import pytest
import trio
import trio.testing

from tests.support.bedrock import delta, isolate_aws, reply
from tests.support.servers import MemoryServer, refusal, socket_server
from uaifx import AuthenticationError, Client, Request, model

botocore_session = pytest.importorskip("botocore.session")

NAME = "bedrock:us.amazon.nova-micro-v1:0"
ARN = "arn:aws:bedrock:eu-west-3:123456789012:inference-profile/eu.amazon.nova-pro-v1:0"
HELLO = reply(delta(0, text="Hi"))
SECRET, TOKEN = "secret/0123456789", "session-token-0123456789"


@pytest.fixture(autouse=True)
def _aws(monkeypatch, tmp_path):
    isolate_aws(monkeypatch, tmp_path)


@pytest.fixture
def keys(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKID")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("AWS_SESSION_TOKEN", TOKEN)


@pytest.fixture
def lookups(monkeypatch):
    """The threads in which botocore was asked. It answers while `may_answer` is set."""

    class Lookups(list):
        may_answer = threading.Event()

    def get_session():
        made.append(threading.current_thread())
        assert made.may_answer.wait(30)
        return original()

    made, original = Lookups(), botocore_session.get_session
    made.may_answer.set()
    monkeypatch.setattr(botocore_session, "get_session", get_session)
    yield made
    made.may_answer.set()


async def authorization(**options):
    server = MemoryServer(HELLO)
    async with Client(transport=server, retry=None) as client:
        await client.generate(server.request(NAME, **options))
    return server.received[0].headers["authorization"]


def signed_by_botocore(url, headers, body, region):
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    names = ["content-type", "host", "x-amz-date", "x-amz-security-token"]
    request = AWSRequest("POST", url, {name: headers[name] for name in names}, body)
    request.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(Credentials("AKID", SECRET), "bedrock", region)
    text = signer.string_to_sign(request, signer.canonical_request(request))
    scope = f"AKID/{headers['x-amz-date'][:8]}/{region}/bedrock/aws4_request"
    return (
        f"AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders={';'.join(names)}, "
        f"Signature={signer.signature(text, request)}"
    )


async def test_what_arrives_on_a_socket_has_the_right_signature(keys):
    async with socket_server(HELLO) as server, Client() as client:
        await client.generate(server.request(f"bedrock:{ARN}"))
    got = server.received[0]
    assert got.url == f"/v1/model/{ARN.replace(':', '%3A').replace('/', '%2F')}/converse-stream"
    body = json.dumps(got.body, separators=(",", ":")).encode()
    expected = signed_by_botocore(f"http://127.0.0.1{got.url}", got.headers, body, "eu-west-3")
    assert got.headers["authorization"] == expected
    assert got.headers["x-amz-security-token"] == TOKEN


async def test_the_host_names_the_region_to_sign_for(keys):
    def answer(request):
        url, headers = str(request.url), request.headers
        assert headers["authorization"] == signed_by_botocore(
            url, headers, request.content, "us-west-2"
        )
        return httpx.Response(200, content=b"".join(HELLO))

    to = model(NAME, base_url="https://vpce-1.bedrock-runtime.us-west-2.vpce.amazonaws.com")
    async with Client(transport=httpx.MockTransport(answer)) as client:
        assert (await client.generate(Request(to, prompt="Hi"))).text == "Hi"


async def test_a_bearer_key_comes_first_and_needs_no_botocore(keys, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.auth", None)
    with pytest.raises(AuthenticationError, match=r"uaifx\[bedrock\]"):
        await authorization()
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "stored\n")
    assert await authorization() == "Bearer stored"
    assert await authorization(api_key="given") == "Bearer given"


async def test_no_token_or_signature_is_shown(keys, caplog):
    def echo(_body):
        headers = server.received[0].headers
        signature = headers["authorization"].rpartition("=")[2]
        return refusal(403, {"message": f"{signature} for {headers['x-amz-security-token']}"})

    caplog.set_level(logging.DEBUG)
    server = MemoryServer(echo)
    async with Client(transport=server) as client:
        with pytest.raises(AuthenticationError) as caught:
            await client.generate(server.request(NAME))
    assert caught.value.message == "<redacted> for <redacted>"
    for secret in (SECRET, TOKEN, server.received[0].headers["authorization"][-64:]):
        assert secret not in caplog.text


async def test_a_rotated_file_is_read_again(tmp_path, mock_clock):
    def store(key):
        (tmp_path / "credentials").write_text(
            f"[default]\naws_access_key_id={key}\naws_secret_access_key=s"
        )

    with pytest.raises(AuthenticationError, match="no AWS credentials"):
        await authorization()
    store("OLD")
    assert "Credential=OLD/" in await authorization()
    store("NEW")
    assert "Credential=OLD/" in await authorization()
    mock_clock.jump(301)
    assert "Credential=NEW/" in await authorization()


def use_program(folder, source):
    (folder / "keys.py").write_text(source)
    (folder / "config").write_text(
        f"[default]\ncredential_process={sys.executable} -S {folder}/keys.py"
    )


async def test_credentials_about_to_expire_are_renewed(tmp_path):
    def issue(key, seconds):
        expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds)
        issued = {
            "Version": 1,
            "AccessKeyId": key,
            "SecretAccessKey": "s",
            "Expiration": str(expiry),
        }
        use_program(tmp_path, f"print({json.dumps(issued)!r})")

    issue("OLD", 29)
    assert "Credential=OLD/" in await authorization()
    issue("NEW", 3600)
    assert "Credential=NEW/" in await authorization()


async def test_what_a_failing_program_printed_is_not_shown(tmp_path):
    use_program(tmp_path, f"raise SystemExit({TOKEN!r})")
    with pytest.raises(AuthenticationError, match="custom-process") as caught:
        await authorization()
    assert TOKEN not in str(caught.value)
    assert caught.value.__context__ is None


@pytest.mark.parametrize("has_keys", [True, False])
async def test_many_tasks_share_one_lookup(has_keys, request, lookups):
    async def ask():
        try:
            outcomes.append("Credential=AKID/" in await authorization())
        except AuthenticationError:
            outcomes.append(False)

    if has_keys:
        request.getfixturevalue("keys")
    outcomes = []
    lookups.may_answer.clear()
    async with trio.open_nursery() as nursery:
        for _ in range(200):
            nursery.start_soon(ask)
        await trio.testing.wait_all_tasks_blocked()
        lookups.may_answer.set()
    assert outcomes == [has_keys] * 200
    assert len(lookups) == 1
    assert lookups[0] is not threading.current_thread()


async def test_cancelled_tasks_neither_wait_for_the_lookup_nor_repeat_it(keys, lookups):
    lookups.may_answer.clear()
    for _ in range(5):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(authorization)
            await trio.testing.wait_all_tasks_blocked()
            nursery.cancel_scope.cancel()
    lookups.may_answer.set()
    assert "Credential=AKID/" in await authorization()
    assert len(lookups) == 1
