"""Which addresses go through the proxy. Nothing is connected to."""

import os

import pytest

from uaifx.wire._transport._proxy import proxy_for

PROXY = "http://proxy.test:3128"


@pytest.fixture(autouse=True)
def behind_a_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ALL_PROXY", PROXY)


@pytest.mark.parametrize(
    "host",
    [
        "127.0.0.1",
        "127.8.9.1",
        "[::1]",
        "[::ffff:127.0.0.1]",
        "0.0.0.0",
        "LocalHost.",
        "a.localhost",
    ],
)
def test_this_machine_is_reached_directly(host):
    assert proxy_for(f"http://{host}:8000/v1") is None


@pytest.mark.parametrize(
    ("setting", "direct", "proxied"),
    [
        ("10.0.0.0/8", "http://10.1.2.3", "http://11.1.2.3"),
        ("10.1.2.3/16", "http://10.1.9.9", "http://10.1.2.3.a.test"),
        ("10.1.2.3", "http://10.1.2.3:81", "http://110.1.2.3"),
        ("2.3,10.1.2.4:81", "http://10.1.2.4:81", "http://10.1.2.3"),
        ("fd00::/8", "http://[fd12::1]", "http://[fe12::1]"),
        ("fd00::1", "http://[fd00:0::1]:81", "http://[fd00::2]"),
        ("[fd00::1]:81", "http://[fd00::1]:81", "http://[fd00::1]:82"),
        ("a.test", "http://x.a.test", "http://xa.test"),
        (".A.test.", "http://a.TEST.", "http://a.test.b.test"),
        ("*.a.test", "http://x.a.test", "http://notlocalhost"),
        ("b.test a.test:443", "https://a.test", "http://a.test"),
        ("https://a.test", "https://a.test", "http://a.test"),
        ("all://*a.test", "http://a.test", "http://b.test"),
        ("bücher.test", "http://bücher.test", "http://b.test"),
        (" , ., 10.0.0.0/99, a.test", "http://a.test", "http://10.0.0.1"),
    ],
)
def test_no_proxy(monkeypatch, setting, direct, proxied):
    monkeypatch.setenv("NO_PROXY", setting)
    assert (proxy_for(direct), proxy_for(proxied)) == (None, PROXY)


def test_a_star_among_other_entries_turns_the_proxy_off(monkeypatch):
    monkeypatch.setenv("no_proxy", "a.test,*")
    assert proxy_for("https://b.test") is None
