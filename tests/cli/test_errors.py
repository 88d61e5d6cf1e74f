import socket

import pytest

from tests.cli.harness import at, uaifx
from tests.support.chat import delta
from tests.support.servers import DROP, refusal, socket_server
from uaifx.encoding import RECORDS_VERSION

MISTAKES = {
    "": "required: command",
    "run": "required: PROMPT",
    "run two words": "in quotes",
    "run -": "prompt is empty",
    "run caf\udce9": "PROMPT: this is not utf-8 text",
    "prepare Go --system caf\udce9": "--system: this is not utf-8 text",
    "run Go --max-steps 0": "1 or more",
    "run Go --temperature nan": "0 or more",
    "run Go --model groq:x": "Set GROQ_API_KEY",
    "run Go --model nope:x": "deepseek, gemini, groq, local",
    "run Go --model openai-compatible:x": "Pass --base-url",
    "run Go --model llama3:8b --base-url http://127.0.0.1": "openai-compatible:llama3:8b",
    "run Go --base-url http://127.0.0.1": "--model openai-compatible:NAME",
    "run Go --model local:nope": "Unknown local model",
    "run Go --tools kit": "module:attribute",
    "run Go --tools nope.deep:x": "no module nope.deep",
    "run Go --tools nope.py:x": "no Python file",
    "run Go --tools kit:nope": "Did you mean look",
    "run Go --tools kit:number": "type int",
    "run Go --tools bad:x": "ModuleNotFoundError: No module named 'absent'",
    "run Go --tools kit:echo --tools kit:several": "Duplicate tool name: 'echo'",
    "run Go --tools kit:look": "Store (needed by look). Name a Layer that provides it with --env",
    "run Go --env kit:Store": "Name a Layer",
    "run Go --env kit:broken": "kit:broken failed: OSError: no database",
    "chat --history nowhere/h.json": "No such file",
    "chat --history .": "not a regular file",
    "tools": "Name the tools",
    "serve": "Name the tools",
    "run --approve x": "take --history or --store, and no prompt",
    "run --history h.json": "nothing to go on with",
    "run Go --store s.db": "go together",
    "run Go --store mysql://u:pw@127.0.0.1/x --conversation a": "postgresql:// URL",
    "run Go --window 500": "needs --compact",
    "run Go --price 3": "two prices",
    "run Go --output-type kit:number": "--output-type kit:number",
    "batch none.txt": "No such file",
    "batch -": "--store",
    "run Go --mcp nope.json": "--mcp nope.json",
    "run Go --plugin nope": "No package publishes 'nope'",
    "run Go --shell nope": "a folder that exists",
    "run Go --shell=": "--shell is empty",
}


@pytest.mark.parametrize(("command", "advice"), MISTAKES.items())
async def test_a_mistake_is_one_line_and_downloads_nothing(project, command, advice):
    (project / "bad.py").write_text("import absent")
    async with socket_server(refusal(404, {})) as hub:
        env = {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": hub.url}
        result = await uaifx(*command.split(), env=env)
    if "` extra" in result.error and ("local:" in command or command == "serve"):
        pytest.skip("needs an extra")
    assert advice in result.error
    assert (result.out, hub.connections) == ("", 0)


@pytest.mark.parametrize(
    ("reply", "kind", "advice"),
    [
        (refusal(401, {}), "authentication", "OPENAI_COMPATIBLE_API_KEY"),
        (refusal(429, {}, retry_after="90"), "rate_limit", "in 90 s"),
        (refusal(400, {"error": "two\nlines"}), "invalid_request", "options"),
        (refusal(413, {}), "context_length", "Shorten"),
        (refusal(404, {}), "not_found", "--model"),
        (refusal(529, {}), "overloaded", "later"),
        (refusal(502, b"<html><title>Bad gateway</title>"), "server", "Try again"),
        (refusal(402, {}), "quota", "credit"),
        (refusal(400, {"code": "content_filter"}), "content_filter", "Reword"),
        ([delta(content="a"), DROP], "incomplete", "Try again"),
        ([b"data: {oops\n\n"], "other", "--base-url"),
    ],
)
async def test_a_models_error_names_a_next_step(reply, kind, advice):
    async with socket_server(reply) as server:
        result = await uaifx("run", "Go", *at(server), "--json")
    assert advice in result.error
    assert (result.lines[-1]["type"], result.lines[-1]["kind"]) == ("error", kind)


async def test_connection_refused():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        result = await uaifx("run", "Go", "--model", "vllm:m", "--base-url", url, "--retries", "0")
    assert "the server is running" in result.error


async def test_a_usage_error_is_json_too():
    result = await uaifx("run", "--json")
    assert (result.status, [line["kind"] for line in result.lines]) == (2, ["usage"])
    assert result.lines[0]["version"] == RECORDS_VERSION


@pytest.mark.parametrize(
    ("stdin", "advice"),
    [("hi".encode("utf-16"), "not utf-8"), (b"y" * 16_000_001, "is over")],
    ids=["utf-16", "huge"],
)
async def test_unusable_stdin(stdin, advice):
    assert advice in (await uaifx("run", "-", stdin=stdin)).error


async def test_without_the_extra(project):
    (project / "hide.py").write_text("import sys; sys.modules['xllamacpp'] = None; tools = []")
    line = (await uaifx("run", "Go", "--tools", "hide:tools")).error
    assert "uv pip install" in line
    assert "--model" in line
