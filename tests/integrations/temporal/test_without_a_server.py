"""What can be checked with no Temporal server. The rest is in tests/real/test_temporal*.py."""

import asyncio
import base64
import json
import os
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import pytest
import trio

from tests.integrations.temporal import shop
from tests.integrations.temporal.support import REQUEST, free_port
from tests.support.runs import results
from uaifx import MissingRequirement, StorageError, ToolContext, Toolkit, tool
from uaifx.integrations.temporal import DurableError, connect, durable
from uaifx.testing import ScriptedModel

STORED = Path(__file__).with_name("history-v1.json").read_text()


@pytest.fixture
def nowhere():
    pytest.importorskip("temporalio")
    return f"127.0.0.1:{free_port()}"


def test_importing_loads_neither_the_sdk_nor_asyncio():
    program = "import sys, uaifx.integrations.temporal; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"asyncio", "temporalio"} & set(loaded)


async def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "temporalio", None)
    with pytest.raises(ImportError, match=r"uaifx\[temporal\]"):
        async with connect("127.0.0.1:1"):
            pass


@pytest.mark.parametrize(
    "options", [{"max_steps": 0}, {"concurrency": 101}, {"lost_after": 0.1}, {"retry": 3}]
)
def test_bad_options_are_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        durable("a", REQUEST, **options)


def test_agents_join_unless_their_names_clash():
    both = durable("a", REQUEST) | durable("b", REQUEST)
    assert both.names == ("a", "b")
    with pytest.raises(ValueError, match="named 'b'"):
        both | durable("b", REQUEST)


async def test_a_worker_needs_the_services_of_its_tools(nowhere):
    @tool
    async def count(ctx: ToolContext[int]) -> None: ...

    agents = durable("a", REQUEST) | durable("b", REQUEST, Toolkit.make(count))
    async with connect(nowhere, lazy=True) as temporal:
        with pytest.raises(MissingRequirement, match="count"):
            temporal.serve(agents, ScriptedModel().env)


async def test_a_failed_or_cancelled_connection_leaves_no_thread(nowhere):
    before = set(threading.enumerate())
    with pytest.raises(DurableError, match=f"Cannot connect to Temporal at {nowhere}"):
        async with connect(nowhere):
            pass
    with trio.CancelScope() as scope:
        async with connect(nowhere, lazy=True):
            scope.cancel()
            await trio.sleep_forever()
    assert scope.cancelled_caught
    assert not set(threading.enumerate()) - before


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("api_key = hidden", "line 2, column 11"),
        ('address = "127.0.0.1:port"', "invalid port"),
        ('tls = { client_cert_path = "missing.pem" }', "missing.pem"),
    ],
)
async def test_a_bad_configuration_is_named_but_not_quoted(tmp_path, monkeypatch, lines, cause):
    pytest.importorskip("temporalio")
    (tmp_path / "temporal.toml").write_text(f"[profile.default]\n{lines}\n")
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))
    monkeypatch.delenv("TEMPORAL_ADDRESS", raising=False)
    with pytest.raises(DurableError, match=cause) as raised:
        async with connect():
            pass
    assert "hidden" not in "".join(traceback.format_exception(raised.value))


def test_a_busy_worker_beats_less_often_but_in_time():
    pytest.importorskip("temporalio")
    from uaifx.integrations.temporal._worker import seconds_between_beats

    assert [seconds_between_beats(jobs, 20) for jobs in (1, 20, 100, 1000)] == [0.5, 0.5, 2.5, 5]
    assert seconds_between_beats(1000, 2) == 0.5


def replay(text):
    """Run the workflow over a stored history, and then read it as a caller would."""
    pytest.importorskip("temporalio")
    from temporalio.client import WorkflowHistory
    from temporalio.converter import DataConverter
    from temporalio.worker import Replayer

    from uaifx.integrations.temporal._history import fact_of
    from uaifx.integrations.temporal._log import Log
    from uaifx.integrations.temporal._workflow import WORKFLOWS

    async def main():
        history, log = WorkflowHistory.from_json("run", text), Log()
        for event in history.events:
            if fact := await fact_of(event, DataConverter.default):
                body = getattr(fact.what, "body", None)
                log.apply(fact, body and body.value)
        await Replayer(workflows=WORKFLOWS).replay_workflow(history)
        return log.state

    return asyncio.run(main())


def test_a_history_of_version_1_replays():
    """A retried turn, an approved call, and a cancellation during the next call."""
    state = replay(STORED)
    assert (state.outcome, results(state.history)) == ("cancelled", {"1": 5, "2": "interrupted"})


def test_a_history_of_version_2_replays():
    """Four calls with a summary among them, an empty turn, and a typed answer."""
    state = replay(Path(__file__).with_name("history-v2.json").read_text())
    assert (state.outcome, state.steps, state.output) == ("finished", 6, {"euros": 7})
    assert any(message.keeps is not None for message in state.history)


def test_a_history_of_a_later_version_is_refused():
    history = json.loads(STORED)
    (start,) = history["events"][0]["workflowExecutionStartedEventAttributes"]["input"]["payloads"]
    later = json.loads(base64.b64decode(start["data"])) | {"version": 3}
    start["data"] = base64.b64encode(json.dumps(later).encode()).decode()
    with pytest.raises(StorageError, match="Upgrade uaifx"):
        replay(json.dumps(history))


@pytest.mark.parametrize(
    ("attribute", "status", "advice"),
    [("kit", 2, "Name the result of durable(...)"), ("agents", 1, "Check TEMPORAL_ADDRESS")],
)
def test_the_command_explains_a_mistake(nowhere, attribute, status, advice):
    command = [sys.executable, "-m", "uaifx", "worker", f"{shop.__file__}:{attribute}"]
    env = {**os.environ, "TEMPORAL_ADDRESS": nowhere, "TEMPORAL_CONFIG_FILE": os.devnull}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (status, 1)
    assert advice in done.stderr
