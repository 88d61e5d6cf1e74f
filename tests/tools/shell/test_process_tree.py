"""Every process of a script shares a lock, which is free once the last of them is gone."""

import fcntl
import os
import subprocess
import sys

import pytest
import trio

from tests.tools.shell.support import call, env_of
from uaifx.tools.shell import Shell, TimedOut, bash

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="setsid is followed on Linux only")

STUBBORN = """
exec 9>lock; flock 9; trap '' TERM HUP INT
sleep 60 &
(set -m; sleep 60 &)
(setsid bash -c 'setsid sleep 60 & touch up; sleep 60' &)
until [ -e up ]; do sleep 0.01; done
echo started
"""


def all_gone(folder, wait=False):
    with (folder / "lock").open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return False
    return True


async def test_a_normal_exit_ends_the_tree_and_nothing_else(shell, folder):
    bystander = await trio.lowlevel.open_process(["sleep", "60"])
    try:
        done = await call(shell, STUBBORN, timeout=30).collect()
        assert (done.result.exit_code, done.stdout.data) == (0, b"started\n")
        assert all_gone(folder)
        assert bystander.poll() is None
    finally:
        bystander.kill()
        await bystander.wait()


async def test_cancellation_ends_the_tree(shell, folder):
    with trio.CancelScope() as scope:
        async with call(shell, STUBBORN + "sleep 60").open() as running:
            await running.stdout.receive_some()
            assert not all_gone(folder)
            scope.cancel()
    assert all_gone(folder)


async def test_the_default_timeout_ends_the_tree_and_keeps_the_output(shell, folder, mock_clock):
    async with call(shell, STUBBORN + "printf more; sleep 60").open() as running:
        assert await running.stdout.receive_some(8) == b"started\n"
        await running.stdout.receive_some(1)
        mock_clock.jump(120)
        done = await running.collect()
    assert (done.failure.error.seconds, type(done.failure.error)) == (120, TimedOut)
    assert (done.stdout.head, done.stdout.outcome) == (b"ore", "failed")
    assert all_gone(folder)


async def test_a_model_reads_both_ends_of_the_output_before_a_timeout(folder, mock_clock):
    async def expire():
        await trio.to_thread.run_sync((folder / "done").read_bytes, abandon_on_cancel=True)
        mock_clock.jump(5)

    os.mkfifo(folder / "done")
    input = {"script": "seq 100000; : >done; sleep 60", "timeout": 5}
    async with trio.open_nursery() as nursery:
        nursery.start_soon(expire)
        failure = await bash.call(env_of(Shell.host(folder)), "bash__run", input)
        nursery.cancel_scope.cancel()  # a script that failed early never opens the FIFO
    assert failure.reason.startswith('TimedOut: {"seconds":5.0}\nstdout:\n1\n2\n')
    assert failure.reason.endswith("100000\n\n[... incomplete: killed after 5 s]")


async def test_cancellation_while_starting_leaves_no_descriptor(shell):
    before = {*os.listdir("/proc/self/fd")}
    for seconds in (0, 0.001, 0.003, 0.01, 0.03):
        with trio.move_on_after(seconds) as scope:
            await call(shell, "sleep 60")
        assert scope.cancelled_caught
    assert {*os.listdir("/proc/self/fd")} <= before


def test_the_tree_dies_with_the_parent(shell, folder):
    program = f"""
import os, trio
from uaifx.tools.commands import pipe
from uaifx.tools.shell import Shell
async def main():
    (out, reader), (err, _) = pipe(), pipe()
    async with trio.open_nursery() as nursery:
        nursery.start_soon({shell!r}.run, {STUBBORN + "sleep 600"!r}, out, err)
        await reader.receive_some()
        os._exit(7)
trio.run(main)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 7

    async def wait():
        with trio.fail_after(30):
            return await trio.to_thread.run_sync(all_gone, folder, True, abandon_on_cancel=True)

    assert trio.run(wait)
