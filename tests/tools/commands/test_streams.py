import itertools
import tracemalloc

import pytest
import trio
import trio.testing

from tests.tools.commands.support import ENV, Count, Missing, api_of, copy, kit_of, raising
from uaifx.tools import HandleConsumed
from uaifx.tools.commands import ToolRuntimeError, pipe

BLOCK = b"x" * 100_000


async def flood(io):
    for stream in (io.stderr, io.stdout):  # one after the other, which stalls a reader of only one
        for _ in range(500):
            await stream.send_all(BLOCK)


async def endless(io):
    while True:
        await io.stdout.send_all(BLOCK)


async def test_the_pipe_is_a_trio_stream(autojump_clock):
    async def make():
        return pipe()

    async def clogged():
        writer, reader = pipe()
        await writer.send_all(b"x" * 2**16)
        return writer, reader

    with trio.fail_after(1):
        await trio.testing.check_one_way_stream(make, clogged)


async def test_50_mb_on_both_outputs_takes_little_memory():
    sizes = [0]

    async def sink(chunk):
        sizes[0] += len(chunk)

    api, kit = api_of(flood), kit_of(flood)
    tracemalloc.start()
    try:
        done = await api.run().collect(limit=1000, stderr=sink)
        shown = await kit.call(ENV, "job__run", {})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (done.stdout.size, done.stdout.outcome) == (50_000_000, "cut")
    assert (sizes, done.stderr.outcome) == ([50_000_000], "complete")
    assert "of 50000000 bytes left out" in shown.value["stderr"]
    assert peak < 2**20


async def test_outputs_and_the_result_fare_separately():
    async def full(chunk):
        raise OSError("disk full")

    done = await api_of(copy).run().collect(stdin=BLOCK * 3, stdout=full)
    assert (done.result.size, done.stdout.outcome, done.stderr.outcome) == (
        300_000,
        "failed",
        "complete",
    )

    async def crash(io):
        async with io.stdout:
            await io.stdout.send_all(b"all")
        await io.stderr.send_all(b"part")
        raise KeyError

    done = await api_of(crash).run().collect()
    assert (done.failure.kind, done.stdout.data) == ("execution_error", b"all")
    assert (done.stderr.head, done.stderr.outcome) == (b"part", "failed")
    done = await api_of(raising(Missing("a"), b"said")).run().collect()
    assert (done.failure.error, done.stdout.data) == (Missing("a"), b"said")


async def test_a_reader_that_closes_early_stops_the_command(caplog):
    async with api_of(endless).run().open() as running:
        assert await running.stdout.receive_some(3) == b"xxx"
        await running.stdout.aclose()
        with pytest.raises(ToolRuntimeError, match="other end of its stdout"):
            await running.result()
    writer, reader = pipe()
    await reader.aclose()
    assert (await api_of(endless).run().collect(stdout=writer)).stdout.outcome == "failed"
    assert not caplog.records


async def test_ignored_stdin_is_closed():
    async def ignore(io):
        return 1

    writer, reader = pipe()
    async with api_of(ignore).run().open(stdin=reader) as running:
        with pytest.raises(trio.BrokenResourceError):
            await writer.send_all(BLOCK)
        assert await running.result() == Count(1)


async def test_commands_form_a_pipeline_and_a_stream_moves_once():
    api = api_of(copy)
    async with api.run().open(stdin=BLOCK * 5) as first:
        assert (await api.run().collect(stdin=first.stdout)).stdout.data == BLOCK * 5
        with pytest.raises(HandleConsumed):
            await api.run().result(stdin=first.stdout)
        with pytest.raises(HandleConsumed):
            await first.stdout.receive_some()
    async with api_of(raising(KeyError(), b"part")).run().open() as first:
        with pytest.raises(ToolRuntimeError, match="other end of its stdin"):
            await api.run().result(stdin=first.stdout)


async def test_a_handler_forwards_its_streams():
    async def work(io):
        return (await api_of(copy).run().collect(stdin=io.stdin, stdout=io.stdout)).result.size

    assert (await api_of(work).run().collect(stdin="é")).stdout.text == "é"


async def test_leaving_the_block_cancels_the_command():
    async with api_of(endless).run().open() as running:
        await running.stdout.receive_some()
    done = await running.collect()
    assert (done.failure.kind, done.stdout.outcome) == ("interrupted", "failed")


async def test_cancellation_at_any_step_is_clean(caplog):
    class CancelAt(trio.abc.Instrument):
        def before_task_step(self, task):
            if next(steps) == step:
                scope.cancel()

    for step in itertools.count():  # noqa: B007
        steps, scope, (writer, reader) = itertools.count(), trio.CancelScope(), pipe()
        await writer.send_all(b"abc")
        writer.close()
        trio.lowlevel.add_instrument(instrument := CancelAt())
        with scope:
            done = await api_of(copy).run().collect(stdin=reader)
            assert (done.result, done.stdout.data) == (Count(3), b"abc")
        trio.lowlevel.remove_instrument(instrument)
        with pytest.raises(trio.ClosedResourceError):
            await reader.receive_some()
        if not scope.cancel_called:
            break
    assert step > 10
    assert not caplog.records
