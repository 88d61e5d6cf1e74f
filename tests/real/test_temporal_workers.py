"""`uaifx worker` processes that are stopped and killed, against a real Temporal server."""

import os
import signal
import subprocess
import sys
from collections import Counter, defaultdict

import pytest

from tests.integrations.temporal import shop
from tests.integrations.temporal.support import (
    connected,
    dev_server,
    events_of,
    first,
    histories,
    until,
)
from tests.support.runs import results
from uaifx import ToolOutput, TurnComplete
from uaifx.tools import Question

pytestmark = pytest.mark.real_server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with dev_server(tmp_path_factory.mktemp("temporal")) as address:
        yield address


class Fleet:
    def __init__(self, address, folder):
        self.address, self.folder, self.queue = address, folder, os.urandom(4).hex()
        self.workers = []
        (folder / "effects").touch()

    async def add_worker(self):
        command = [sys.executable, "-m", "uaifx", "worker", f"{shop.__file__}:agents"]
        command += ["--env", f"{shop.__file__}:scripted", "--task-queue", self.queue]
        log = self.folder / f"worker{len(self.workers)}.log"
        env = {**os.environ, "TEMPORAL_ADDRESS": self.address, "TEMPORAL_CONFIG_FILE": os.devnull}
        with log.open("wb") as output:
            worker = subprocess.Popen(command, cwd=self.folder, env=env, stderr=output)  # noqa: ASYNC220
        worker.log = log
        self.workers.append(worker)
        await until(lambda: "Serving shop" in log.read_text() or worker.poll() is not None)
        assert worker.poll() is None, log.read_text()
        return worker

    def connect(self):
        return connected(self.address, task_queue=self.queue)

    def effects(self):
        """The processes in which each effect took place."""
        found = defaultdict(list)
        for line in (self.folder / "effects").read_text().splitlines():
            found[line.split()[0]].append(int(line.split()[1]))
        return found

    def let_tools_finish(self):
        (self.folder / "go").touch()


@pytest.fixture
def fleet(server, tmp_path):
    fleet = Fleet(server, tmp_path)
    yield fleet
    for worker in fleet.workers:
        worker.kill()
        worker.wait()


async def status_of(worker):
    await until(lambda: worker.poll() is not None)
    return worker.returncode


async def test_100_runs_outlive_a_killed_worker(fleet):
    async with fleet.connect() as temporal:
        prompts = [f"{n} reserve charge,look_up" for n in range(100)]
        # Temporal may favour either worker, so the doomed one is alone until it holds 20 calls.
        doomed = await fleet.add_worker()
        runs = [await temporal.start("shop", prompt) for prompt in prompts[:10]]
        held = {f"{n}-{tool}" for n in range(10) for tool in ("charge", "look_up")}
        await until(lambda: held <= fleet.effects().keys())
        survivor = await fleet.add_worker()
        runs += [await temporal.start("shop", prompt) for prompt in prompts[10:]]
        await until(lambda: "99-turn0" in fleet.effects())
        os.kill(doomed.pid, signal.SIGKILL)
        await status_of(doomed)
        earlier = fleet.effects()
        fleet.let_tools_finish()
        followed = [await events_of(run) for run in runs]
        states = [await run.state() for run in runs]
    effects, ends = fleet.effects(), Counter()
    for n, (state, events) in enumerate(zip(states, followed, strict=True)):
        assert (state.outcome, state.text) == ("finished", "Done.")
        assert Counter(map(type, events)) == {TurnComplete: 3, ToolOutput: 3}
        found = results(state.history)
        for id in (f"{n}-reserve", f"{n}-charge"):
            assert len(effects[id]) == 1 or (not effects[id] and found[id] == "interrupted")
        if effects[f"{n}-charge"]:
            (place,) = effects[f"{n}-charge"]
            assert found[f"{n}-charge"] == ("interrupted" if place == doomed.pid else place)
        assert found[f"{n}-look_up"] == survivor.pid
        for id in (f"{n}-look_up", f"{n}-turn0", f"{n}-turn1", f"{n}-turn2"):
            assert effects[id] in ([doomed.pid], [survivor.pid], [doomed.pid, survivor.pid])
        if f"{n}-charge" in earlier:  # so these turns had finished
            assert len(effects[f"{n}-turn0"]) == len(effects[f"{n}-turn1"]) == 1
        ends.update(interrupted=found[f"{n}-charge"] == "interrupted")
        ends.update(retried=len(effects[f"{n}-look_up"]) == 2)
    assert min(ends["interrupted"], ends["retried"]) >= 10
    hit = next(n for n in range(100) if len(effects[f"{n}-look_up"]) == 2)
    await histories(fleet.address, runs[hit])


async def test_an_approval_survives_a_restart_of_every_worker(fleet):
    async with fleet.connect() as temporal:
        killed, stopped = await fleet.add_worker(), await fleet.add_worker()
        runs = [await temporal.start("shop", f"{n} reserve refund", id=f"r{n}") for n in range(2)]
        asked = [await first(Question, run) for run in runs]
        killed.kill()
        stopped.terminate()
        assert (await status_of(killed), await status_of(stopped)) == (-signal.SIGKILL, 0)
    async with fleet.connect() as temporal:
        runs = [await temporal.attach(run.id) for run in runs]
        assert [await run.questions() for run in runs] == [(question,) for question in asked]
        await runs[0].answer(asked[0].approve())  # with no worker up
        worker = await fleet.add_worker()
        await runs[1].answer(asked[1].approve())
        for n, run in enumerate(runs):
            state = await run.result()
            assert results(state.history) == {f"{n}-reserve": None, f"{n}-refund": "refunded"}
            assert fleet.effects()[f"{n}-refund"] == [worker.pid]
    assert {len(places) for places in fleet.effects().values()} == {1}


async def test_cancelling_a_run_cancels_its_running_tool(fleet):
    async with fleet.connect() as temporal:
        worker = await fleet.add_worker()
        run = await temporal.start("shop", "0 wait")
        await until(lambda: "0-wait" in fleet.effects())
        await run.cancel()
        state = await run.result()
    assert (state.outcome, results(state.history)) == ("cancelled", {"0-wait": "interrupted"})
    assert fleet.effects()["cancelled"] == [worker.pid]


@pytest.mark.parametrize("signals", [1, 2])
async def test_one_signal_drains_and_two_do_not_wait(fleet, signals):
    async with fleet.connect() as temporal:
        worker = await fleet.add_worker()
        run = await temporal.start("shop", "0 wait")
        await until(lambda: "0-wait" in fleet.effects())
        worker.terminate()
        await until(lambda: "Draining" in worker.log.read_text())
        if signals == 2:
            worker.terminate()
        else:
            fleet.let_tools_finish()
        ended = await status_of(worker), results((await run.state()).history)["0-wait"]
    assert ended == ((0, worker.pid) if signals == 1 else (143, "interrupted"))


async def test_a_worker_whose_loop_is_blocked_counts_as_lost(fleet):
    async with fleet.connect() as temporal:
        await fleet.add_worker()
        frozen = await temporal.start("shop", "f freeze")
        await until(lambda: "f-freeze" in fleet.effects())
        healthy = await fleet.add_worker()
        runs = [await temporal.start("shop", f"{n} reserve reserve") for n in range(20)]
        states = [await run.result() for run in (frozen, *runs)]
    assert [state.outcome for state in states] == ["finished"] * 21
    assert results(states[0].history) == {"f-freeze": "interrupted"}
    assert all(fleet.effects()[f"{n}-reserve"] == [healthy.pid] * 2 for n in range(20))


async def test_each_attempt_at_a_call_has_the_same_idempotency_key(fleet):
    async with fleet.connect() as temporal:
        doomed = await fleet.add_worker()
        run = await temporal.start("shop", "a keyed keyed")  # the same call id in both turns
        await until(lambda: "a-keyed" in fleet.effects())
        doomed.kill()
        fleet.let_tools_finish()
        other = await fleet.add_worker()
        await (await temporal.start("shop", "a keyed")).result()
        await run.result()
    keys = [places for name, places in fleet.effects().items() if name.startswith("key-")]
    assert keys == [[doomed.pid, other.pid], [other.pid], [other.pid]]
