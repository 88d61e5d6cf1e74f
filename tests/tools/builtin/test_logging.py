import logging

import pytest

from tests.tools.builtin.support import Probe, call, within
from tests.tools.support import ENV, calls, results_of
from uaifx import ToolCall, ToolFailure
from uaifx.tools import Answer, Card, Wallet, allow
from uaifx.tools._policy._suspension import questions_in
from uaifx.tools.builtin import log_calls


@pytest.fixture(autouse=True)
def listening(caplog):
    caplog.set_level(logging.INFO, "uaifx.tools.calls")


async def test_by_default_no_content_is_logged(caplog, autojump_clock):
    kit = Probe("private", ToolFailure("private"), seconds=1.5).kit.namespace("n").wrap(log_calls())
    for _ in range(2):
        await results_of(kit, [ToolCall("c1", "n__probe", {"a": "private"})])
    assert caplog.messages == [
        'tool=n__probe id="c1" outcome=ok duration=1.500s',
        'tool=n__probe id="c1" outcome=execution_error duration=1.500s',
    ]
    first = caplog.records[0]
    assert (first.tool, first.outcome, first.duration) == ("n__probe", "ok", 1.5)


async def test_content_when_asked(caplog, autojump_clock):
    kit = Probe([1], ToolFailure("why")).kit
    await call(kit.wrap(log_calls(arguments=True, results=True)), a="x")
    await call(kit.wrap(log_calls(results=True)), a="x")
    assert caplog.messages[0].endswith('s arguments={"a":"x"} result=[1]')
    assert caplog.messages[1].endswith('0s result="why"')


@pytest.mark.parametrize("times", [1, 5000])
async def test_text_cannot_forge_a_line(caplog, times, autojump_clock):
    text = '" %s\r\nERROR forged\x1b[2J\x7f\x85\u2028\u202e' * times
    kit = Probe(ToolFailure(text)).kit.wrap(log_calls(arguments=True, results=True))
    await results_of(kit, [ToolCall(text, "probe", {"a": text})])
    (line,) = caplog.messages
    assert line.isascii()
    assert line.isprintable()
    assert len(line) < 9000


async def test_a_cancelled_call_is_logged(caplog, autojump_clock):
    layer = log_calls(logging.getLogger("mine"), level=logging.WARNING)
    assert await within(2, call(Probe(seconds=9).kit.wrap(layer))) is None
    (record,) = caplog.records
    assert (record.name, record.outcome, record.duration) == ("mine", "interrupted", 2)


@pytest.mark.parametrize("everywhere", [True, False])
async def test_a_call_that_reaches_no_middleware_is_logged_once(everywhere, caplog):
    probe, layer = Probe(needs_approval=True), log_calls(arguments=True)
    kit, env = (
        (probe.kit, ENV.with_middleware(layer)) if everywhere else (probe.kit.wrap(layer), ENV)
    )
    await call(kit, env=env.with_policy(Wallet(Card(allow("other")))), a=1)
    assert caplog.messages[0].endswith(' outcome=denied duration=0.000s arguments={"a":1}')
    await call(kit, env=env)  # with nobody to ask
    await call(kit, env=env, unknown=1)
    for approved in (False, True):
        earlier = await kit.run(calls("probe")).drain().run(env)
        answers = [Answer(question.id, approved=approved) for question in questions_in(earlier)]
        await kit.run(calls("probe"), earlier=earlier, answers=answers).drain().run(env)
    assert [record.outcome for record in caplog.records] == [
        *("denied", "denied", "input_validation_error"),
        *("pending", "denied", "pending", "ok"),
    ]


async def test_an_unknown_name_is_logged_as_text(caplog):
    await call(Probe().kit, "x outcome=ok\n", ENV.with_middleware(log_calls()))
    (record,) = caplog.records
    assert (record.tool, record.outcome) == ('"x outcome=ok\\n"', "unknown_tool")
    assert record.getMessage().startswith(f"tool={record.tool} id=")
