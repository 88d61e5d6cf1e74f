"""OAuth, against a small authorization server that guards the official MCP server."""

import json
import logging
import stat
from contextlib import asynccontextmanager
from urllib.parse import parse_qsl, urlencode

import attrs
import pytest

pytest.importorskip("mcp")

import httpx2

from tests.integrations.mcp.servers.official import make_server
from tests.integrations.mcp.support import call, hosted, scripted
from uaifx.integrations.mcp import HttpServer, McpError, OAuth, login, logout, open_server


@attrs.define
class Guard:
    """Each login gives the access token of the next person."""

    app: object = attrs.Factory(lambda: make_server().streamable_http_app())
    issued: int = 0
    valid: set = attrs.Factory(set)
    seen: list = attrs.Factory(list)
    grants: list = attrs.Factory(list)
    metadata: dict = attrs.Factory(dict)
    needs_scope: bool = False
    echoes: bool = False
    says_no: bool = False

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers = {key.decode(): value.decode() for key, value in scope["headers"]}
        token = headers.get("authorization", "").removeprefix("Bearer ")
        if (
            scope["path"] == "/mcp"
            and token in self.valid
            and not (self.needs_scope or self.echoes)
        ):
            self.seen.append(token)
            return await self.app(scope, receive, send)
        form = dict(parse_qsl((scope["query_string"] or (await receive())["body"]).decode()))
        status, body, more = self.answer(f"http://{headers['host']}", scope["path"], form, token)
        more = [
            (b"content-type", b"application/json"),
            *((k.encode(), v.encode()) for k, v in more),
        ]
        await send({"type": "http.response.start", "status": status, "headers": more})
        return await send({"type": "http.response.body", "body": json.dumps(body).encode()})

    def answer(self, root, path, form, token):
        match path:
            case "/.well-known/oauth-protected-resource/mcp":
                return 200, {"resource": f"{root}/mcp", "authorization_servers": [root]}, ()
            case "/.well-known/oauth-authorization-server":
                names = ("authorization", "token", "registration")
                found = {f"{name}_endpoint": f"{root}/{name}" for name in names}
                found |= {"issuer": root, "code_challenge_methods_supported": ["S256"]}
                return 200, found | self.metadata, ()
            case "/registration":
                return 201, {"client_id": "registered"}, ()
            case "/authorization":
                said = {"error": "access_denied"} if self.says_no else {"code": "code"}
                back = f"{form['redirect_uri']}?{urlencode({'state': form['state'], **said})}"
                return 302, {}, [("location", back)]
            case "/token":
                self.issued += 1
                self.grants.append((form["grant_type"], form["client_id"]))
                self.valid.add(token := f"private-access-{self.issued}")
                return 200, {"access_token": token, "refresh_token": "private-refresh"}, ()
        if self.echoes:
            return 500, {"jsonrpc": "2.0", "error": {"code": 1, "message": f"bad {token}"}}, ()
        if self.needs_scope:
            return 403, {}, [("www-authenticate", 'Bearer error="insufficient_scope", scope="pay"')]
        return 401, {}, [("www-authenticate", "Bearer")]


async def browse(url):
    async with httpx2.AsyncClient(follow_redirects=True, trust_env=False) as browser:
        await browser.get(url)


@pytest.fixture(autouse=True)
def tokens(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return tmp_path / "uaifx/mcp"


@asynccontextmanager
async def guarded(**settings):
    async with hosted(guard := Guard(**settings)) as url:
        yield guard, HttpServer(url)


async def refusal_of(server):
    with pytest.raises(McpError) as raised:
        async with open_server(server):
            pass
    return str(raised.value)


async def test_a_login_is_kept_privately_and_refreshed(tokens, caplog):
    caplog.set_level(logging.DEBUG)
    async with guarded() as (guard, server):
        assert "Log in with `uaifx login`" in await refusal_of(server)
        assert not tokens.exists()
        await login(server, open_url=browse)
        modes = [stat.S_IMODE(path.stat().st_mode) for path in (tokens, *tokens.iterdir())]
        assert modes == [0o700, 0o600]
        async with open_server(server) as toolkit:
            guard.valid.clear()
            assert (await call(toolkit, "count", to=1)).value == {"result": "counted"}
            assert [grant for grant, _ in guard.grants] == ["authorization_code", "refresh_token"]
            guard.echoes = True
            assert "bad <redacted>" in (await call(toolkit, "count", to=1)).reason
            guard.echoes = False
            await logout(server)
            assert "needs a login. The call was not sent" in (await call(toolkit, "refuse")).reason
            await login(server, open_url=browse)
            assert "not today" in (await call(toolkit, "refuse")).reason
    assert "private-" not in caplog.text


async def test_each_user_has_their_own_tokens():
    async with guarded() as (guard, server):
        ann, bob = (attrs.evolve(server, oauth=OAuth(user=name)) for name in ("ann", "bob"))
        await login(ann, open_url=browse)
        assert "needs a login" in await refusal_of(bob)
        await login(bob, open_url=browse)
        async with open_server(ann):
            assert set(guard.seen) == {"private-access-1"}


async def test_a_client_id_from_a_hosts_file_needs_no_issuer():
    async with guarded() as (guard, server):
        server = attrs.evolve(server, oauth=OAuth(client_id="mine", open_url=browse))
        async with open_server(server) as toolkit:
            assert "count" in toolkit
    assert guard.grants == [("authorization_code", "mine")]


async def test_missing_scopes_are_named():
    async with guarded() as (guard, server):
        await login(server, open_url=browse)
        async with open_server(server) as toolkit:
            guard.needs_scope = True
            failure = await call(toolkit, "refuse")
    assert "needs more scopes: pay. The call was not sent" in failure.reason


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"says_no": True}, "access_denied"),
        ({"metadata": {"registration_endpoint": None}}, "does not let clients register"),
        ({"metadata": {"issuer": "a", "token_endpoint": "http://127.0.0.1:1"}}, "different issuer"),
    ],
)
async def test_a_login_that_fails(settings, message):
    async with guarded(**settings) as (guard, server):
        with pytest.raises(McpError, match=message):
            await login(server, open_url=browse)
    assert not guard.issued


async def test_a_program_has_no_login():
    with pytest.raises(McpError, match="has no login"):
        await login(scripted())
