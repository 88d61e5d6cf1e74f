import logging

import pytest

from tests.tools.builtin.support import Probe, call, within
from tests.tools.support import results_of
from uaifx import ToolCall, ToolFailure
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
