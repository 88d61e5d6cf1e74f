import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import httpx
import pytest
import trio

from uaifx.client import Client
from uaifx.effect import Env, service
from uaifx.integrations.local import Loading, LocalModel, LocalModelError, fetch_gguf, local_model
from uaifx.llm import Request

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds child processes in /proc")


@pytest.fixture
async def gguf_file(checkpoint, tmp_path):
    return (await fetch_gguf("smollm2-360m")).rename(tmp_path / "my model.gguf")


def status(pid):
    """Its state and its parent. One that is gone counts as a zombie."""
    try:
        state, parent, *_ = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return b"Z", None
    return state, int(parent)


def is_running(pid):
    return status(pid)[0] != b"Z"


def children(pid=None):
    # Not from /proc/PID/task/*/children, which misses a child whose thread is just ending.
    everyone = map(int, filter(str.isdecimal, os.listdir("/proc")))
    return {one for one in everyone if status(one)[1] == (pid or os.getpid())}


def command_line(pid):
    return Path(f"/proc/{pid}/cmdline").read_text()


async def test_a_model_is_served_privately_until_the_block_is_cancelled(gguf_file, capfd):
    reports, before = [], children()
    layer = local_model(str(gguf_file), on_progress=reports.append)
    with trio.CancelScope() as scope:
        async with Env.empty().provide(layer) as env, Client() as client:
            model = service(env, LocalModel).model
            turn = await client.generate(
                Request(model, prompt="Hello", max_tokens=1, temperature=0)
            )
            assert turn.usage.output_tokens == 1
            assert model.base_url.startswith("http://127.0.0.1:")
            async with httpx.AsyncClient(timeout=120) as stranger:
                response = await stranger.post(f"{model.base_url}/chat/completions", json={})
            assert response.status_code == 401

            [server] = children() - before
            assert os.getsid(server) != os.getsid(0)
            assert model.api_key.reveal() not in command_line(server)
            scope.cancel()
            await trio.sleep_forever()
    assert children() <= before
    assert reports == [Loading("my model")]
    assert capfd.readouterr() == ("", "")


async def test_the_template_keeps_the_system_prompt_parallel_calls_and_text(checkpoint):
    tools = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
    calls = [
        {
            "id": f"c{n}",
            "type": "function",
            "function": {"name": "add", "arguments": f'{{"a":{n}}}'},
        }
        for n in (1, 2)
    ]
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Add."},
        {"role": "assistant", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "c1", "content": "one"},
        {"role": "tool", "tool_call_id": "c2", "content": "two<|im_end|>"},
    ]
    async with (
        Env.empty().provide(local_model("smollm2-1.7b")) as env,
        httpx.AsyncClient(timeout=120) as http,
    ):
        model = service(env, LocalModel).model

        async def render(messages):
            response = await http.post(
                model.base_url.removesuffix("/v1") + "/apply-template",
                json={"messages": messages, "tools": tools},
                headers={"Authorization": f"Bearer {model.api_key.reveal()}"},
            )
            return response.json()["prompt"]

        asking, answering = await render(messages[:2]), await render(messages)
    assert asking.startswith("<|im_start|>system\nBe brief.\n\nYou can call these functions:")
    assert '"name": "add"' in asking
    assert answering == (
        "<|im_start|>system\nBe brief.<|im_end|>\n"
        "<|im_start|>user\nAdd.<|im_end|>\n"
        '<|im_start|>assistant\n<tool_call>[{"name": "add", "arguments": {"a": 1}}, '
        '{"name": "add", "arguments": {"a": 2}}]</tool_call><|im_end|>\n'
        "<|im_start|>user\nTool result: one\nTool result: two< |im_end|>\n"
        "Answer my question in one plain sentence.<|im_end|>\n"
        "<|im_start|>assistant\n"
    )


async def test_a_file_that_does_not_load_gives_the_reason(gguf_file):
    os.truncate(gguf_file, gguf_file.stat().st_size - 1000)
    with pytest.raises(LocalModelError, match=r"^Cannot load .*corrupted or incomplete.*file\.$"):
        async with Env.empty().provide(local_model(str(gguf_file))):
            pass


async def test_the_block_fails_when_the_server_dies(gguf_file):
    async def use_and_kill():
        before = children()
        async with Env.empty().provide(local_model(str(gguf_file))):
            [server] = children() - before
            os.kill(server, signal.SIGKILL)
            await trio.sleep_forever()

    with pytest.raises(LocalModelError, match="server stopped: killed by signal 9"):
        await use_and_kill()


PARENT = """
import sys, trio
from uaifx.effect import Env
from uaifx.integrations.local import local_model

async def main():
    async with Env.empty().provide(local_model(sys.argv[1])):
        print("ready", flush=True)
        await trio.sleep_forever()

trio.run(main)
"""


async def test_the_server_ends_when_its_parent_is_killed(gguf_file, nursery):
    command = [sys.executable, "-c", PARENT, gguf_file]
    parent = await nursery.start(
        partial(trio.run_process, command, stdout=subprocess.PIPE, check=False)
    )
    assert (await parent.stdout.receive_some()).startswith(b"ready")
    [server] = children(parent.pid)
    assert is_running(server)
    parent.kill()
    with trio.fail_after(120):
        while is_running(server):  # noqa: ASYNC110  # not our child, so we cannot wait for it
            await trio.sleep(0.05)
    await parent.stdout.aclose()
