"""The transports, on real loopback sockets.

A connection is kept only if its body ends within 50 ms of the last event, so tests of reuse stop
the clock.
"""

import gc
import itertools
import ssl
from contextlib import asynccontextmanager, suppress

import httpx
import pytest
import trio
import trio.testing
import trustme

from tests.support.chat import delta, says
from tests.support.servers import DROP, HANG, Response, refusal, socket_server
from tests.support.turns import read_turn
from uaifx import Client, IncompleteError, Request, Timeouts, model

HI = says("Hi")
UNFINISHED = [delta(content="a") * 3, HANG]


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def tls(authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1", "model.test").configure_cert(context)
    return context


@pytest.fixture
def trusted(authority, monkeypatch):
    with authority.cert_pem.tempfile() as path:
        monkeypatch.setenv("SSL_CERT_FILE", path)
        yield


@pytest.fixture(params=["default", "httpx"])
def client(request, trusted):
    return Client(
        transport=httpx.AsyncHTTPTransport() if request.param == "httpx" else None, retry=None
    )


@pytest.fixture(autouse=True)
def no_garbage(caplog):
    """A stranded socket or async generator warns when it is collected."""
    gc.freeze()  # keeps the collection below quick
    yield
    gc.collect()
    gc.unfreeze()
    assert not caplog.get_records("call")


class Loopback(trio.abc.HostnameResolver):
    """Gives every name this machine's address."""

    delay = 0

    async def getaddrinfo(self, host, port, *args):
        await trio.sleep(self.delay)
        return await trio.socket.getaddrinfo("127.0.0.1", port, *args)

    async def getnameinfo(self, sockaddr, flags):
        raise NotImplementedError


@pytest.fixture
async def names(monkeypatch):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    trio.socket.set_custom_hostname_resolver(resolver := Loopback())
    return resolver


@asynccontextmanager
async def raw_server(handle, tls=None):
    """Gives the URL of a server that runs `handle(stream)` for each connection."""

    async def serve(tcp):
        with suppress(trio.BrokenResourceError):
            await handle(trio.SSLStream(tcp, tls, server_side=True) if tls else tcp)

    async with trio.open_nursery() as nursery:
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        await nursery.start(trio.serve_listeners, serve, listeners)
        yield f"{'https' if tls else 'http'}://127.0.0.1:{listeners[0].socket.getsockname()[1]}"
        nursery.cancel_scope.cancel()


def to(url, prompt="Hi"):
    return Request(model("vllm:m", base_url=url), prompt=prompt)


def by_name(server, name="model.test"):
    return to(server.url.replace("127.0.0.1", name))


async def until(condition):
    with trio.fail_after(10):
        while not condition():
            await trio.testing.wait_all_tasks_blocked(0.001)


@pytest.mark.parametrize("size", [1, 2**20])
@pytest.mark.parametrize("secure", [False, True])
async def test_one_connection_serves_many_turns(client, tls, secure, size, mock_clock):
    async with socket_server(HI, refusal(400, b"No"), HI, tls=tls if secure else None) as server:
        async with client:
            request = server.request(prompt="x" * size)
            errors = [(await read_turn(client, request))[1] for _ in range(3)]
        assert [error and error.message for error in errors] == [None, "No", None]
        assert server.connections == 1
        mock_clock.rate = 1
        await until(lambda: server.open == 0)


async def test_more_than_a_hundred_turns_at_once():
    async def hold(everyone):
        async with client.stream(server.request()) as events:
            await anext(events)
            if len(server.received) == 120:
                everyone.set()
            await everyone.wait()

    async with socket_server(UNFINISHED) as server, Client() as client:
        everyone = trio.Event()
        with trio.fail_after(10):
            async with trio.open_nursery() as nursery:
                for _ in range(120):
                    nursery.start_soon(hold, everyone)
    assert server.connections == 120


@pytest.mark.parametrize("size", [1, 2**20])
async def test_a_reused_connection_that_the_server_closes_is_replaced(size, mock_clock):
    async with socket_server(HI, [DROP], HI) as server, Client(retry=None) as client:
        for _ in range(2):
            assert (await client.generate(server.request(prompt="x" * size))).text == "Hi"
        assert (server.connections, len(server.received)) == (2, 3)


async def test_a_connection_that_was_closed_while_idle_is_not_used(mock_clock):
    body, served = b"".join(HI), []

    async def answer_once(stream):
        await stream.receive_some()
        await stream.send_all(
            b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)
        )
        await trio.testing.wait_all_tasks_blocked()
        await stream.send_all(b"HTTP/1.1 408 Timeout\r\ncontent-length: 0\r\n\r\n")
        served.append(stream)

    async with raw_server(answer_once) as url, Client(retry=None) as client:
        await client.generate(to(url))
        mock_clock.rate = 1
        await until(lambda: served)
        assert (await client.generate(to(url))).text == "Hi"


async def test_idle_connections_expire(mock_clock):
    async with socket_server(HI) as server, Client() as client:
        for idle, connections in [(0, 1), (29, 1), (29, 1), (31, 2)]:
            mock_clock.jump(idle)
            await client.generate(server.request())
            assert server.connections == connections
        mock_clock.rate = 1
        await until(lambda: server.open == 1)


@pytest.mark.parametrize(
    ("reply", "kind"), [([DROP], "connection"), ([*HI[:-1], DROP], "incomplete")]
)
async def test_a_dropped_connection(client, reply, kind):
    async with socket_server(reply) as server, client:
        assert (await read_turn(client, server.request()))[1].kind == kind


async def test_a_closed_port(client):
    with trio.socket.socket() as reserved:
        await reserved.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{reserved.getsockname()[1]}"
        async with client:
            _, error = await read_turn(client, to(f"http://{place}"))
    assert error.kind == "connection"
    assert f"Could not connect to {place}" in error.message


async def test_a_server_that_does_not_speak_http(client):
    async def greet(stream):
        await stream.receive_some()
        await stream.send_all(b"220 mail ready\r\n\r\n")

    async with raw_server(greet) as url, client:
        assert (await read_turn(client, to(url)))[1].kind == "connection"


async def test_connect_timeout(client, names, autojump_clock):
    names.delay = HANG
    async with socket_server(HI) as server, client:
        _, error = await read_turn(client, by_name(server))
    assert (error.kind, trio.current_time()) == ("timeout", 10)


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_server_that_accepts_and_says_nothing(scheme, trusted, mock_clock):
    async def let_time_pass(stream):
        await stream.receive_some()
        mock_clock.jump(4 if scheme == "https" else 8)
        await trio.sleep_forever()

    client = Client(retry=None, timeouts=Timeouts(connect=3, stall=7))
    async with raw_server(let_time_pass) as url, client:
        _, error = await read_turn(client, to(url.replace("http", scheme)))
    assert error.kind == "timeout"
    assert error.message.endswith("3 s." if scheme == "https" else "7 s.")


async def test_a_certificate_for_another_name_is_a_lasting_failure(client, tls, names):
    async with socket_server(HI, tls=tls) as server, client:
        _, error = await read_turn(client, by_name(server, "other.test"))
    assert (error.kind, error.retryable, server.received) == ("connection", False, [])
    assert "certificate" in error.message


async def test_only_trusted_authorities_count(tls, authority):
    authority.configure_trust(context := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    async with socket_server(HI, tls=tls) as server:
        async with Client() as client:
            assert "certificate" in (await read_turn(client, server.request()))[1].message
        async with Client(ssl_context=context) as client:
            assert (await client.generate(server.request())).text == "Hi"


async def test_a_missing_certificate_file(tls, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    async with socket_server(HI, tls=tls) as server, Client() as client:
        assert "SSL_CERT_FILE" in (await read_turn(client, server.request()))[1].message


async def test_a_url_beyond_ascii(client, names):
    async with socket_server(HI) as server, client:
        await client.generate(to(server.url.replace("127.0.0.1", "bücher") + "/é x/?v=1"))
    assert server.received[0].url == "/v1/%C3%A9%20x/chat/completions?v=1"
    assert server.received[0].headers["host"].startswith("xn--bcher-kva:")


async def test_proxy_settings(names, monkeypatch):
    async with socket_server(says("direct")) as server, socket_server(says("proxied")) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("NO_PROXY", ".inside.test")
        async with Client() as client:
            hosts = ["model.test", "a.inside.test", "127.0.0.1"]
            texts = [(await client.generate(by_name(server, host))).text for host in hosts]
        assert texts == ["proxied", "direct", "direct"]
        assert proxy.received[0].url.startswith("http://model.test:")
        await until(lambda: proxy.open == 0)


@asynccontextmanager
async def tunnel_to(server, tls, monkeypatch, *, secure=False):
    """Puts a proxy in the environment, and gives the requests that it gets."""

    async def tunnel(stream):
        heads.append(await stream.receive_some())
        await stream.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
        await server.serve(trio.SSLStream(stream, tls, server_side=True, https_compatible=True))

    heads = []
    async with raw_server(tunnel, tls if secure else None) as url:
        monkeypatch.setenv("HTTPS_PROXY", url.replace("//", "//me:p%40ss@"))
        yield heads


@pytest.mark.parametrize("secure", [False, True])
async def test_tls_through_a_proxy(names, tls, trusted, monkeypatch, secure, mock_clock):
    async with (
        socket_server(HI, tls=tls) as server,
        tunnel_to(server, tls, monkeypatch, secure=secure) as heads,
        Client(retry=None) as client,
    ):
        for _ in range(2):
            assert (await client.generate(by_name(server))).text == "Hi"
    [head] = heads
    assert head.startswith(b"CONNECT model.test:")
    assert b"proxy-authorization: Basic bWU6cEBzcw==" in head
    assert "proxy-authorization" not in server.received[0].headers


async def test_a_proxy_that_refuses(names, tls, trusted, monkeypatch):
    async def refuse(stream):
        await stream.receive_some()
        await stream.send_all(b"HTTP/1.1 407 Log in\r\ncontent-length: 0\r\n\r\n")

    async with socket_server(HI, tls=tls) as server, raw_server(refuse) as url, Client() as client:
        monkeypatch.setenv("HTTPS_PROXY", url.removeprefix("http://"))
        _, error = await read_turn(client, by_name(server))
    assert (error.kind, error.status, error.retryable) == ("connection", 407, False)
    assert "proxy" in error.message


@pytest.mark.parametrize(
    "url",
    ["ftp://me:hunter2@127.0.0.1", "http://me:hunter2/@127.0.0.1", "socks4://me:hunter2@127.0.0.1"],
)
async def test_a_bad_proxy_setting(names, trusted, monkeypatch, url):
    monkeypatch.setenv("ALL_PROXY", url)
    async with socket_server(HI) as server, Client() as client:
        _, error = await read_turn(client, by_name(server))
    assert "proxy" in error.message
    assert "hunter2" not in error.message


@pytest.mark.parametrize("hangs_up", [False, True])
@pytest.mark.parametrize("secure", [False, True])
async def test_a_refusal_before_the_body_is_read(tls, trusted, secure, hangs_up):
    async def refuse(stream):
        await stream.receive_some()
        await stream.send_all(b"HTTP/1.1 413 Too Large\r\ncontent-length: 3\r\n\r\nBig")
        await trio.sleep(0 if hangs_up else HANG)

    client = Client(retry=None, timeouts=Timeouts(stall=10))
    async with raw_server(refuse, tls if secure else None) as url, client:
        _, error = await read_turn(client, to(url, "x" * 2**24))
    assert (error.kind, error.message) == ("context_length", "Big")


async def test_a_body_that_lingers_after_the_last_event(client):
    async with socket_server([*HI, HANG]) as server, client:
        with trio.fail_after(10):
            assert (await client.generate(server.request())).text == "Hi"
        await until(lambda: server.open == 0)


async def test_a_slow_reader_slows_the_server(client):
    endless = Response(itertools.repeat(delta(content="x" * 60_000)))
    async with socket_server(endless) as server, client, client.stream(server.request()) as events:
        await anext(events)
        await trio.testing.wait_all_tasks_blocked(0.02)
        assert server.bytes_sent < 32 * 2**20


@pytest.mark.parametrize("how", ["break", "raise", "cancel"])
async def test_leaving_early_closes_the_connection(client, how):
    async with socket_server(UNFINISHED, HI) as server, client:
        with trio.CancelScope() as scope, suppress(ZeroDivisionError):
            async with client.stream(server.request()) as events:
                async for _ in events:
                    if how == "break":
                        break
                    if how == "raise":
                        raise ZeroDivisionError
                    scope.cancel()
        await until(lambda: server.open == 0)
        assert (await client.generate(server.request())).text == "Hi"


class CancelAtStep(trio.abc.Instrument):
    def __init__(self, scope, steps):
        self.scope, self.steps, self.task = scope, steps, trio.lowlevel.current_task()

    def before_task_step(self, task):
        while task is not self.task and task.parent_nursery:
            task = task.parent_nursery.parent_task
        self.steps -= task is self.task
        if self.steps < 0:
            self.scope.cancel()


@pytest.mark.parametrize(
    ("route", "secure", "size"),
    [
        ("direct", False, 1),
        ("direct", True, 2**17),
        ("proxy", True, 1),
        ("httpx", True, 1),
    ],
)
async def test_cancelling_at_any_checkpoint_leaves_no_socket(
    names, authority, tls, monkeypatch, route, secure, size
):
    def new_client():
        if route == "httpx":
            return Client(transport=httpx.AsyncHTTPTransport(verify=context), retry=None)
        return Client(ssl_context=context, retry=None)

    authority.configure_trust(context := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    async with (
        socket_server(HI, tls=tls if secure else None) as server,
        tunnel_to(server, tls, monkeypatch),
    ):
        request = by_name(server) if route == "proxy" else server.request(prompt="x" * size)
        for steps in itertools.count():
            async with new_client() as client:
                with trio.CancelScope() as scope:
                    trio.lowlevel.add_instrument(instrument := CancelAtStep(scope, steps))
                    await client.generate(request)
                trio.lowlevel.remove_instrument(instrument)
                assert (await client.generate(request)).text == "Hi"
            await until(lambda: server.open == 0)
            if not scope.cancelled_caught:
                break
    assert steps > 3


BODY = b"".join(HI)
CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
SIZED = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(BODY), BODY)


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.0 200 OK\r\n\r\n" + BODY.removesuffix(HI[-1]),
        b"HTTP/1.1 200\nserver: small\n\n" + BODY,
        b"HTTP/1.1 103 Early Hints\r\ncontent-encoding: br\r\n\r\n" + SIZED,
        CHUNKED + b"%x;note=1\r\n%s\r\n0\r\nx-trailer: 1\r\n\r\n" % (len(BODY), BODY),
        CHUNKED + b"%x \r\n%s\r\n0\r\n\r\n" % (len(BODY), BODY),
        SIZED + b"HTTP/1.1 500 Extra\r\ncontent-length: 2\r\n\r\nno",
    ],
    ids=["ended by closing", "bare line feeds", "interim", "trailer", "padded", "one too many"],
)
@pytest.mark.parametrize(("secure", "piece"), [(False, 10_000), (True, 7)])
async def test_the_ways_to_write_a_response(tls, trusted, reply, secure, piece):
    async def answer(stream):
        await stream.receive_some()
        for at in range(0, len(reply), piece):
            await stream.send_all(reply[at : at + piece])
        await stream.aclose()

    async with raw_server(answer, tls if secure else None) as url, Client(retry=None) as client:
        assert (await client.generate(to(url))).text == "Hi"


@pytest.mark.parametrize(
    ("start", "endless", "kind"),
    [
        (b"HTTP/1.1 200 OK\r\n", b"a: b\r\n", "connection"),
        (b"", b"HTTP/1.1 100 Continue\r\n\r\n", "connection"),
        (CHUNKED + b"1;", b"a", "incomplete"),
        (CHUNKED + b"0\r\nx-trailer: ", b"a", "incomplete"),
        (CHUNKED, b"no chunk", "incomplete"),
    ],
)
async def test_a_response_that_never_gets_to_its_body(start, endless, kind):
    async def answer(stream):
        await stream.receive_some()
        await stream.send_all(start)
        while True:
            await stream.send_all(endless * 1000)

    async with raw_server(answer) as url, Client(retry=None) as client:
        assert (await read_turn(client, to(url)))[1].kind == kind


async def test_a_tls_record_that_was_tampered_with(tls, trusted):
    async def answer(stream):
        await stream.receive_some()
        await stream.send_all(b"HTTP/1.1 200 OK\r\n\r\n" + b"".join(HI[:-1]))
        await seen.wait()
        await stream.transport_stream.send_all(b"\x17\x03\x03\x00\x20" + b"x" * 32)
        await trio.sleep_forever()

    seen = trio.Event()
    async with (
        raw_server(answer, tls) as url,
        Client(retry=None) as client,
        client.stream(to(url)) as events,
    ):
        await anext(events)
        seen.set()
        with pytest.raises(IncompleteError):
            await anext(events)


async def test_an_idle_connection_is_closed_without_another_request(mock_clock):
    async with socket_server(HI) as server, Client() as client:
        await client.generate(server.request())
        mock_clock.jump(30)
        mock_clock.rate = 1
        await until(lambda: server.open == 0)


async def test_a_closed_client_leaves_no_task(mock_clock):
    def system_tasks():
        return len(trio.lowlevel.current_root_task().child_nurseries[0].child_tasks)

    before = system_tasks()
    async with socket_server(HI) as server, Client() as client:
        await client.generate(server.request())
    assert system_tasks() == before
