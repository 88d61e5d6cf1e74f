import json
import logging
import re
import traceback
from urllib.parse import quote_plus

import attrs
import pytest
import trio

from tests.tools.builtin.support import Probe, call
from tests.tools.support import ENV, result_of
from uaifx import (
    Document,
    Failure,
    Image,
    Ok,
    Secret,
    ToolContext,
    ToolFailure,
    Toolkit,
    middleware,
    tool,
)
from uaifx.tools.builtin import RedactedError, log_calls, redact, retry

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


def printed(error):
    return "".join([repr(error), *traceback.format_exception(error)])


def raising(secret):
    chained, noted = RuntimeError("no"), RuntimeError("no")
    chained.__cause__ = OSError(secret)
    noted.add_note(secret)
    group = ExceptionGroup("no", [ValueError(secret), OSError()])
    in_repr = UnicodeDecodeError("ascii", secret.encode(), 0, 1, "no")
    return [ValueError(f"401 for {secret}"), KeyError(secret), chained, noted, group, in_repr]


@pytest.mark.parametrize("secret", [KEY, "BEGIN\n0123456789\nEND", "é'\"0123456789"])
@pytest.mark.parametrize("everywhere", [True, False])
async def test_exceptions_are_redacted_in_the_log_and_on_the_result(secret, everywhere, caplog):
    for error in raising(secret):
        kit, layer = Probe(error).kit, redact(secret)
        env = ENV.with_middleware(layer) if everywhere else ENV
        kept = (await call(kit if everywhere else kit.wrap(layer), env=env)).exception
        assert isinstance(kept, RedactedError)
        assert str(kept).startswith(type(error).__name__)
        assert "0123456789" not in printed(kept) + caplog.text
    assert "ValueError: 401 for <redacted>" in caplog.text
    assert "raise outcome" in caplog.text


async def test_an_exception_stays_itself_without_a_secret_and_for_the_layers_inside(autojump_clock):
    clean = OSError("down")
    assert (await redacted(clean)).exception is clean
    again = retry(when=lambda failure: isinstance(failure.exception, OSError))
    assert (await result_of(Probe(OSError(KEY)).tool, again, redact(KEY))).value == 2


async def test_a_secret_that_a_message_cuts_short(caplog):
    long = KEY * 9
    result = await result_of(Probe(long, output=int).tool, redact(long))
    assert 'got "<redacted>..."' in caplog.text
    assert KEY not in caplog.text + printed(result.exception)


async def test_the_log_is_redacted_wherever_a_call_fails(caplog, autojump_clock):
    caplog.set_level(logging.INFO, "uaifx.tools.calls")

    def leak(*_):
        raise ValueError("sk-live-0123456789")  # a traceback quotes this line

    @middleware
    async def broken(ctx: ToolContext, call, next):
        leak()

    @tool
    async def delegate(ctx: ToolContext):
        await call(Probe(OSError(KEY)).kit, env=ctx)

    @tool
    async def untidy():
        try:
            await trio.sleep_forever()
        except* trio.Cancelled as cancelled:
            raise BaseExceptionGroup("both", [cancelled, ValueError(KEY)]) from None

    layer = redact(KEY)
    assert KEY not in printed((await result_of(Probe().tool, layer, broken)).exception)
    assert KEY not in printed((await result_of(Probe(needs_approval=leak).tool, layer)).exception)
    await result_of(delegate, layer)
    with trio.move_on_after(1):
        await result_of(untidy, layer)
    logged = log_calls(arguments=True, results=True)
    await result_of(Probe(ToolFailure(KEY)).tool, logged, layer, a=KEY)
    assert ["<redacted>" in caplog.handler.format(r) for r in caplog.records] == [True] * 5
    assert KEY not in caplog.text


async def test_an_exception_inside_progress():
    @tool
    async def relay(ctx: ToolContext):
        await ctx.emit(Failure("execution_error", "no", exception=OSError(KEY)))

    async def check(event):
        seen.append(str(event.exception))

    seen = []
    await Toolkit.make(relay).wrap(redact(KEY)).call(ENV, "relay", {}, on_progress=check)
    assert seen == ["OSError: <redacted>"]
