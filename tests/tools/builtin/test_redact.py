import json
import re
from urllib.parse import quote_plus

import attrs
import pytest

from tests.tools.builtin.support import Probe, call
from tests.tools.support import ENV
from uaifx import Document, Image, Ok, Secret, ToolContext, ToolFailure, Toolkit, tool
from uaifx.tools.builtin import redact

KEY = "sk-live-0123456789"


async def redacted(outcome, *secrets):
    layer = redact(*(secrets or [Secret(KEY)]), replacement="#")
    return await call(Probe(outcome).kit, env=ENV.with_middleware(layer))


@pytest.mark.parametrize(
    ("value", "secrets", "expected"),
    [
        ({"a": [{KEY: f"x{KEY}y"}, None, True, 1.5]}, [], {"a": [{"#": "x#y"}, None, True, 1.5]}),
        ("a.c abc", ["a.c"], "# abc"),
        ("token ghp_ab1 and ghp_Z", [re.compile(r"ghp_\w+")], "token # and #"),
        ("abcdef abc", ["abc", "abcd", "cdef"], "# #"),
        ("bab", [re.compile("a*")], "b#b"),
        ([4711, 147110, 12], ["4711"], ["#", "1#0", 12]),
        (f"Bearer {KEY}.", [f"{KEY}\r\n"], "Bearer #."),
        ({"k1": 1, "k2": 2, "#": 3}, ["k1", "k2"], {"# (2)": 1, "# (3)": 2, "#": 3}),
    ],
)
async def test_values(value, secrets, expected):
    assert (await redacted(value, *secrets)).value == expected


async def test_as_json_and_urls_spell_it():
    secret = 'pä"ss/w rd'
    value = [json.dumps([secret]), json.dumps([secret], ensure_ascii=False), quote_plus(secret)]
    assert (await redacted(value, secret)).value == ['["#"]', '["#"]', "#"]


async def test_failure_reasons():
    assert (await redacted(ToolFailure(f"401 for {KEY}"))).reason == "401 for #"


async def test_a_reason_that_is_cut_inside_a_secret():
    assert (await redacted(ToolFailure("x" * 7985 + KEY))).reason == "x" * 7985 + "..."


async def test_attachments():
    key, png = KEY.encode(), b"\x89PNG" + KEY.encode()
    files = [
        Document(b"caf\xe9 " + key, "text/plain", name=f"{KEY}.txt"),
        Document(b'["%s"]' % key, "application/json"),
        Image(url=f"https://example.com/a.png?key={KEY}"),
        Image(png, "image/png"),
    ]
    assert (await redacted(Ok(None, attachments=files))).attachments == (
        Document(b"caf\xe9 #", "text/plain", name="#.txt"),
        Document(b'["#"]', "application/json"),
        Image(url="https://example.com/a.png?key=#"),
        Image(png, "image/png"),
    )


@pytest.mark.parametrize("secrets", [[], [""], [Secret(" ")], [None], [[KEY]], [re.compile(b"x")]])
def test_nothing_to_hide_is_a_mistake(secrets):
    with pytest.raises((TypeError, ValueError), match="redact") as caught:
        redact(*secrets)
    assert KEY not in str(caught.value)


def test_the_middleware_does_not_show_its_secrets():
    assert KEY not in repr(redact(KEY))


@attrs.frozen
class Step:
    _notes: tuple


async def test_progress_is_redacted_without_changing_what_the_tool_holds():
    step = Step(({"sk-1234": ["key sk-1234"]}, 7))

    @tool
    async def chatty(ctx: ToolContext) -> None:
        await ctx.emit("using sk-1234")
        await ctx.emit(step)

    seen = []

    async def note(event):
        seen.append(event)

    await Toolkit.make(chatty).wrap(redact("sk-1234")).call(ENV, "chatty", {}, on_progress=note)
    assert seen == ["using <redacted>", Step(({"<redacted>": ["key <redacted>"]}, 7))]
    assert step == Step(({"sk-1234": ["key sk-1234"]}, 7))
