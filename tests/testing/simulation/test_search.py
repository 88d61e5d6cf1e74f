"""The search: its report, its replay, its profile, and how it ends."""

import ast
import functools
import itertools
import os
import random
import signal
import subprocess
import sys
import threading
import traceback
import types
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import trio
from hypothesis import Phase, settings
from hypothesis.database import InMemoryExampleDatabase

from tests.testing.simulation.scenarios import CALM, deeds, fails, passes, racing, run_of
from uaifx import ToolContext, Toolkit, tool, tool_call
from uaifx.testing import ScenarioFailed, simulate
from uaifx.testing._engine._trio_hooks import check_hooks

ROOT = Path(__file__).parents[3]


@contextmanager
def profile(**options):
    before = settings.get_current_profile_name()
    settings.register_profile("simulated", settings(), **options)
    settings.load_profile("simulated")
    try:
        yield
    finally:
        settings.load_profile(before)


def python(*arguments, **variables):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=variables.pop("cwd", ROOT),
        env=os.environ | {"PYTHONPATH": str(ROOT)} | variables,
        capture_output=True,
        text=True,
    )
    return done.stdout + done.stderr


def test_a_failure_is_shrunk_to_what_it_takes():
    failure = fails(racing, r"An invariant is broken.\n +scenarios.py:\d+: sim.always")
    for name in failure.replay:
        simulate(racing, replay={key: one for key, one in failure.replay.items() if key != name})
    assert deeds(failure)[0].startswith("run its model calls withdraw, withdraw")
    assert deeds(failure)[-1] == "run has not ended"


def test_a_deadlock_names_the_calls_and_their_lines():
    async def scenario(sim):
        stock, ledger = trio.Lock(), trio.Lock()

        @tool
        async def sell() -> None:
            async with stock, ledger:
                pass

        @tool
        async def refund() -> None:
            async with ledger, stock:
                pass

        await sim.run(run_of(sim, sell, refund))

    title, *waits = fails(scenario).problem.splitlines()
    assert title.startswith("A deadlock.")
    assert sorted(line.partition(", ")[2][:30] for line in waits[::2]) == [
        "refund(), waits for a lock tha",
        "sell(), waits for a lock that ",
    ]
    assert {line.partition(": ")[2] for line in waits[1::2]} == {
        "async with stock, ledger:",
        "async with ledger, stock:",
    }


@pytest.mark.parametrize("seconds", [0, 0.1])
def test_a_livelock_is_reported_with_its_line(seconds, monkeypatch):
    monkeypatch.setattr("uaifx.testing._simulation._search.PATIENCE", 1000)

    @tool
    async def poll() -> None:
        while True:  # noqa: ASYNC110
            await trio.sleep(seconds)

    async def scenario(sim):
        sim.script(tool_call("1", "poll"))
        await sim.run(run_of(sim, poll))

    fails(scenario, r"(?s)The run hangs.*Call A, poll\(\), waits.*trio.sleep\(seconds\)")


@pytest.mark.parametrize("seconds", [0, 0.001])
def test_polling_while_another_task_waits_is_no_livelock(seconds):
    async def scenario(sim):
        done = []

        async def work():
            await sim.io(fails=False)
            await trio.sleep(0.1)
            done.append(1)

        sim.nursery.start_soon(work)
        while not done:  # noqa: ASYNC110
            await trio.sleep(seconds)

    simulate(scenario, replay={" io1 wait": 5000})


def test_a_task_that_no_cancellation_ends_is_left_behind_with_no_thread():
    async def scenario(sim):
        sim.always(lambda: trio.current_time() < 1)
        await sim.io(fails=False)
        while True:
            with suppress(BaseException):
                await trio.sleep(1)

    before = threading.enumerate()
    fails(scenario, "An invariant is broken", replay={})
    fails(racing)
    assert set(threading.enumerate()) <= set(before)
    assert not trio.lowlevel.in_trio_run()


def test_a_thread_is_refused():
    @tool
    async def blocking() -> None:
        await trio.to_thread.run_sync(int)

    async def scenario(sim):
        await sim.run(run_of(sim, blocking))

    with pytest.raises(TypeError, match="runs in a thread"):
        passes(scenario)


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("how", [interrupt, lambda: signal.raise_signal(signal.SIGINT)])
@pytest.mark.parametrize("where", ["scenario", "tool", "invariant"])
def test_an_interrupt_ends_the_search_as_itself(where, how):
    runs = []

    async def scenario(sim):
        runs.append(1)
        hooks = {where: how}
        sim.always(lambda: hooks.pop("invariant", list)() or None)

        @tool
        async def work() -> None:
            hooks.pop("tool", list)()

        hooks.pop("scenario", list)()
        await sim.run(run_of(sim, work))

    with pytest.raises(KeyboardInterrupt):
        passes(scenario, without=CALM)
    assert len(runs) == 1


@pytest.mark.parametrize("where", ["scenario", "tool", "invariant", "background"])
def test_an_assertion_counts_wherever_it_stands(where):
    def check(place):
        assert place != where

    async def scenario(sim):
        async def background():
            check("background")

        @tool
        async def work() -> None:
            check("tool")

        sim.always(lambda: check("invariant"))
        sim.nursery.start_soon(background)
        await sim.run(run_of(sim, work))
        check("scenario")

    fails(scenario, r"test_search.py:\d+: assert place != where")


def test_another_error_keeps_only_the_users_frames():
    async def scenario(sim):
        await sim.run(run_of(sim))
        return {}["missing"]

    cause = fails(scenario, "KeyError: 'missing'").__cause__
    assert [frame.name for frame in traceback.extract_tb(cause.__traceback__)] == ["scenario"]


async def idle(sim):
    pass


async def waiting_invariant(sim):
    sim.always(lambda: sim.io())
    await sim.io()


@pytest.mark.parametrize(
    ("scenario", "options", "words"),
    [
        (idle, {}, "checks nothing"),
        (lambda sim: None, {}, "async def scenario"),
        (None, {}, "async def scenario"),
        (waiting_invariant, {}, "is async"),
        (racing, {"examples": 0}, "at least 1"),
        (racing, {"without": "delays"}, "takes a list"),
        (racing, {"without": ["delay"]}, "takes a list"),
        (racing, {"replay": "{}"}, "takes the dict"),
    ],
)
def test_a_mistake_is_named(scenario, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        simulate(scenario, **{"examples": 2} | options)


async def test_it_cannot_run_inside_trio():
    with pytest.raises(RuntimeError, match="plain `def` test"):
        simulate(racing)


@pytest.mark.parametrize("sometimes_fails", [True, False])
def test_a_scenario_that_is_not_deterministic_is_told_so(sometimes_fails):
    runs = itertools.count()

    async def scenario(sim):
        if next(runs) % 2 == 0:
            assert not sometimes_fails
            await sim.io(fails=False)
        await sim.run(run_of(sim))

    fails(scenario, r"not deterministic.*\n +The first time: .*\n +The second time: ")


def test_random_ids_nested_calls_and_tasks_that_wake_together_are_deterministic():
    async def scenario(sim):
        go = trio.Event()

        @tool
        async def inner() -> str:
            await sim.io()
            return uuid.uuid4().hex

        async def helper(ctx):
            await go.wait()
            await trio.sleep(random.random())
            await Toolkit.make(inner).call(ctx, "inner", {})

        async def woken(number):
            await go.wait()
            await trio.lowlevel.checkpoint()
            order.append(number)

        @tool
        async def outer(ctx: ToolContext) -> None:
            go.set()
            await helper(ctx)

        order = []
        for number in range(8):
            sim.nursery.start_soon(woken, number)
        await sim.run(run_of(sim, outer))
        await trio.sleep(sum(at * number for at, number in enumerate(order)))
        await sim.io(fails=False)

    passes(scenario, 5)


def test_a_printed_failure_replays_in_another_process():
    failure = fails(racing)
    printed = str(failure).rpartition("replay=")[2]
    assert ast.literal_eval(printed) == failure.replay
    program = f"""if True:
        from tests.testing.simulation.scenarios import *
        print(fails(racing, replay={printed}))
        print(fails(racing))
    """
    assert python("-c", program, PYTHONHASHSEED="4711") == f"{failure}\n" * 2


@pytest.mark.real_server
def test_under_pytest_the_report_is_short_and_follows_the_seed(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "from tests.testing.simulation.scenarios import racing, simulate\n"
        "def test_it():\n"
        "    simulate(racing)\n"
    )

    def report(seed):
        # Where CI is set, Hypothesis would choose a profile that takes no seed.
        options = "--hypothesis-profile=default", f"--hypothesis-seed={seed}"
        output = python("-m", "pytest", "-q", "-rN", *options, cwd=tmp_path)
        return output.splitlines()[:-1]

    first = report(1)
    assert len(first) < 30
    assert [line for line in first if "uaifx/" in line or "trio/" in line] == []
    assert first == report(1) != report(2)


def counted(**options):
    """What each run of a passing scenario drew."""
    drawn = []

    async def scenario(sim):
        await sim.io(fails=False)
        drawn.append(random.random())

    simulate(scenario, **options)
    return [*dict.fromkeys(drawn)]


def test_the_profile_gives_the_number_of_examples_unless_the_call_does():
    with profile(max_examples=7):
        assert (len(counted()), len(counted(examples=3))) == (7, 3)
    with profile(max_examples=100):
        assert 450 < len(counted()) <= 500


def test_a_search_varies_unless_it_is_seeded():
    with profile(derandomize=True, max_examples=3):
        assert counted() == counted()
    with profile(derandomize=False, max_examples=3):
        assert counted() != counted()
        assert counted(seed=1) == counted(seed=1) != counted(seed=2)


def test_the_profile_can_turn_off_phases():
    with profile(phases=[Phase.generate]):
        unshrunk = fails(racing)
    assert len(unshrunk.replay) > len(fails(racing).replay)
    with profile(phases=[Phase.reuse]):
        passes(racing, 500)


def test_a_failure_is_tried_first_next_time_and_forgotten_once_it_is_mended():
    database, mended = InMemoryExampleDatabase(), []

    async def scenario(sim, name):
        if name == "sound" or mended:
            await sim.io()
        else:
            await racing(sim)

    broken, sound = (functools.partial(scenario, name=name) for name in ("broken", "sound"))
    with profile(derandomize=False, database=database):
        first = fails(broken, seed=None, examples=1000)
        simulate(sound, examples=1)  # which would drop the entry, if they shared it
        with profile(phases=[Phase.reuse]), pytest.raises(ScenarioFailed) as again:
            simulate(broken)
        assert (again.value.examples, str(again.value)) == (1, str(first))
        mended.append(True)
        simulate(broken, examples=1)
    assert not any(database.data.values())


@pytest.mark.parametrize("change", ["a name is gone", "a name is no longer used"])
def test_a_trio_whose_hooks_have_changed_is_named(change, monkeypatch):
    if change == "a name is gone":
        monkeypatch.setattr(trio.CancelScope, "shield", property(lambda scope: scope._shield))
    else:
        run = trio._core._run
        names = vars(run) | {"_ALLOW_DETERMINISTIC_SCHEDULING": False}
        loop = types.FunctionType(run.unrolled_run.__code__, names, argdefs=(False,))
        monkeypatch.setattr(run, "unrolled_run", loop)
    check_hooks.cache_clear()
    with pytest.raises(RuntimeError, match=f"Trio {trio.__version__} has changed them"):
        simulate(racing)
