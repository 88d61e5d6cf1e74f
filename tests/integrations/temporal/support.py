"""A real Temporal server, and ways to look into it. UAIFX_TEMPORAL names the `temporal` program."""

import asyncio
import contextlib
import os
import re
import socket
import subprocess
import time
from contextlib import asynccontextmanager, contextmanager

import pytest
import trio

from uaifx import Request
from uaifx.integrations.temporal import connect, durable
from uaifx.testing import ScriptedModel

REQUEST = Request(ScriptedModel.model)
PATIENCE = 280  # seconds, just short of the limit that ends the whole test run


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def dev_server(folder, *settings):
    """Gives its address."""
    if not (program := os.environ.get("UAIFX_TEMPORAL")):
        pytest.fail("Set UAIFX_TEMPORAL to the path of the `temporal` program.")
    log, env = folder / "temporal.log", {"HOME": str(folder)}
    for _ in range(3):  # another program may take one of its ports first
        port, deadline = free_port(), time.monotonic() + 60
        command = [program, *f"server start-dev --headless --ip 127.0.0.1 --port {port}".split()]
        command += [f"--dynamic-config-value={setting}" for setting in settings]
        with (
            log.open("wb") as output,
            subprocess.Popen(command, stdout=output, stderr=output, env=env) as server,
        ):
            try:
                while server.poll() is None and time.monotonic() < deadline:
                    if re.search(rf"Server: +\S+:{port}\b", log.read_text()):
                        yield f"127.0.0.1:{port}"
                        return
                    time.sleep(0.1)
            finally:
                server.kill()
    pytest.fail(f"Temporal did not start:\n{log.read_text()}")


@asynccontextmanager
async def connected(address, **options):
    """A connection with a task queue of its own, and a limit on how long a test may hang."""
    options.setdefault("task_queue", os.urandom(4).hex())
    with trio.fail_after(PATIENCE):
        async with connect(address, **options) as temporal:
            yield temporal


@asynccontextmanager
async def serving(address, env, *toolkit, request=REQUEST, **options):
    """A connection that also serves one agent, which is named `a`."""
    async with (
        connected(address) as temporal,
        temporal.serve(durable("a", request, *toolkit, **options), env),
    ):
        yield temporal


async def events_of(run, **options):
    async with run.follow(**options) as events:
        return [event async for event in events]


async def first(kind, run):
    async with run.follow() as events:
        async for event in events:
            if isinstance(event, kind):
                return event
    raise AssertionError(f"The run had no {kind.__name__}.")


async def until(condition):
    while not condition():  # noqa: ASYNC110  # it is about files and other processes
        await trio.sleep(0.05)


async def with_sdk(address, work):
    """Await `work(client)` with the SDK's own client."""
    from temporalio.client import Client

    async def main():
        async with asyncio.timeout(PATIENCE):  # Trio cannot cancel this thread
            return await work(await Client.connect(address))

    return await trio.to_thread.run_sync(asyncio.run, main())


async def workflow_closed(address, run):
    """A run's result is known before the workflows of its earlier segments have closed."""
    from temporalio.client import WorkflowFailureError

    async def wait(client):
        with contextlib.suppress(WorkflowFailureError):
            await client.get_workflow_handle(run.id).result()

    await with_sdk(address, wait)


async def heartbeats(address, run, count):
    """Wait until the server has had `count` more heartbeats from the run's one activity."""

    async def wait(client):
        times = set()
        while len(times) <= count:
            described = await client.get_workflow_handle(run.id).describe()
            (job,) = described.raw_description.pending_activities
            times.add(job.last_heartbeat_time.ToNanoseconds())
            await asyncio.sleep(0.1)

    await with_sdk(address, wait)


async def histories(address, run):
    """The raw history of each segment of a run, after the SDK's replayer has accepted it."""
    from temporalio.worker import Replayer

    from uaifx.integrations.temporal._workflow import WORKFLOWS

    async def fetch(client):
        found, ids = [], [run.id]
        while ids:
            found.append(await client.get_workflow_handle(ids.pop()).fetch_history())
            await Replayer(workflows=WORKFLOWS).replay_workflow(found[-1])
            for event in found[-1].events:
                child = event.child_workflow_execution_started_event_attributes.workflow_execution
                ids += [child.workflow_id] if child.workflow_id else []
        return found

    return await with_sdk(address, fetch)


def raw(found):
    return b"".join(event.SerializeToString() for one in found for event in one.events)
