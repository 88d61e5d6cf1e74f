import re

import pytest
import trio

from tests.tools.builtin.printing import printer, started, writing
from tests.tools.builtin.support import call
from uaifx import Schedule
from uaifx.tools.builtin import redact, retry

KEY = "sk-lïve-0123456789"
HIDE = redact(KEY, replacement="#")


async def test_a_secret_split_anywhere():
    data = b"\xff a " + KEY.encode() + b" b sk-l\xc3"
    for chunks in [*((data[:at], data[at:]) for at in range(len(data))), map(bytes, zip(data))]:
        collected = await started(writing(*chunks).wrap(HIDE)).collect()
        assert collected.stdout.data == collected.stderr.data == b"\xff a # b sk-l\xc3"


@pytest.mark.parametrize("size", [97, 8192, 10**6])
async def test_patterns_in_a_long_stream(size):
    pattern = re.compile(r"(?s)BEGIN.*?END|(?<=pin )\d+|\Ahead")
    text = "".join(f"head pin {n} BEGIN\n{'x' * (n * 91)}\nEND {n}" for n in range(40))
    chunks = (text[at : at + size].encode() for at in range(0, len(text), size))
    collected = await started(writing(*chunks).wrap(redact(pattern, replacement="#"))).collect()
    assert collected.stdout.text == pattern.sub("#", text)


async def test_only_a_possible_secret_is_held_back(autojump_clock):
    async def script(io):
        await io.stdout.send_all(b"ready sk-")
        await trio.sleep(1)
        await io.stdout.aclose()
        await trio.sleep_forever()

    async with started(printer(script).wrap(HIDE)).open() as running:
        seen = [(chunk, trio.current_time()) async for chunk in running.stdout]
    assert seen == [(b"ready ", 0), (b"sk-", 1)]


async def test_an_aborted_output_stays_failed():
    async def script(io):
        await io.stdout.send_all(b"so far sk-")
        io.stdout.abort(f"lost {KEY}")

    collected = await started(printer(script).wrap(HIDE)).collect()
    assert (collected.stdout.head, str(collected.stdout.error)) == (b"so far ", "lost #")
    assert (collected.failure, collected.stderr.outcome) == (None, "complete")


@pytest.mark.parametrize("retry_outside", [True, False])
async def test_bytes_that_are_held_back_count_as_written(retry_outside, autojump_clock):
    attempts = []

    async def script(io):
        attempts.append(error := OSError())
        if len(attempts) > 1:
            await io.stdout.send_all(b"sk-")
        raise error

    inner, outer = [HIDE, retry(Schedule.fixed(1).take(5))][:: 1 if retry_outside else -1]
    collected = await started(printer(script).wrap(inner).wrap(outer)).collect()
    assert (len(attempts), collected.stdout.head) == (2, b"sk-")
    assert collected.failure.__cause__ is attempts[1]


@pytest.mark.parametrize("padding", [5, 15])
async def test_a_model_sees_no_part_of_a_secret_that_the_cap_cut(padding):
    data = f"{'.' * padding}{KEY}{'.' * 99}{KEY}{'.' * padding}".encode()
    result = await call(writing(data).wrap(HIDE), "printer__run")
    head, _, tail = result.value["stdout"].split("\n")
    assert head == tail == "." * padding
