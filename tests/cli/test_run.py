import os
import sys
from functools import partial

import pytest
import trio

from tests.cli.harness import at, finish, saved, start, uaifx
from tests.support.chat import DONE, calls, delta, says
from tests.support.servers import DROP, refusal, socket_server
from uaifx.encoding import RECORDS_VERSION

HASTY = "from kit import *\nfrom uaifx.cli._terminal import input\ninput._SILENCE_SECONDS = 0.01"
HOSTILE = "a\x1b]0;x\x07\x9b2J\r\u202e[red]b[/red] :smile:"


async def test_only_the_answer_goes_to_stdout():
    first = [delta(reasoning_content="Hmm."), delta(content="Let me see.")]
    first += calls(("1", "count_primes", {"below": 1000}))
    async with socket_server(first, says("There are ", "168.")) as server:
        command = [sys.executable, "-m", "uaifx", "run", *at(server), "Go"]
        done = await trio.run_process(
            [*command, "--tools", "uaifx.cli.demo:toolkit"],
            capture_stdout=True,
            capture_stderr=True,
            env=os.environ | {"PYTHONIOENCODING": "ascii"},
        )
    assert done.stdout == b"There are 168.\n"
    assert done.stderr.decode("ascii").splitlines() == [
        "Hmm.",
        "Let me see.",
        '> count_primes {"below": 1000}',
        "  count_primes: 53 below 250",
        "  count_primes: 95 below 500",
        "  count_primes: 132 below 750",
        "  count_primes: 168 below 1000",
        "= count_primes: 168",
        "tokens: 20 in, 10 out; cost: unknown",
    ]


async def test_options_and_stdin_reach_the_model():
    options = ["--system", "Be brief", "--max-tokens", "7", "--temperature", "0"]
    async with socket_server(says("ok")) as server:
        await uaifx("run", "-", *at(server), *options, stdin="\ufeffné\r\ntwo\r\n".encode())
    body = server.received[0].body
    assert [message["content"] for message in body["messages"]] == ["Be brief", "né\ntwo"]
    assert (body["max_tokens"], body["temperature"]) == (7, 0)


@pytest.mark.parametrize(("piped", "sent"), [(b"a\r\nb\n", "Sum up\n\na\nb"), (b"\n", "Sum up")])
async def test_piped_input_joins_the_prompt(piped, sent):
    async with socket_server(says("ok")) as server:
        await uaifx("run", "Sum up", *at(server), stdin=piped)
    assert server.received[0].body["messages"][0]["content"] == sent


@pytest.mark.skipif(sys.platform != "linux", reason="tells a pipeline by /proc")
@pytest.mark.parametrize("pipeline", [True, False])
async def test_a_silent_stdin_is_waited_for_only_in_a_pipeline(project, pipeline):
    (project / "hasty.py").write_text(HASTY)
    os.mkfifo("pipe")
    slow = "until grep -qs Waiting stderr; do sleep 0.05; done; echo late"
    async with socket_server(says("ok")) as server, trio.open_nursery() as nursery:
        args = ["run", "Go", *at(server), "--tools", "hasty:echo"]
        with open(os.open("pipe", os.O_RDWR), "wb") as pipe:  # noqa: ASYNC230
            if pipeline:
                await nursery.start(partial(trio.run_process, slow, shell=True, stdout=pipe))
                pipe.close()
            assert await finish(start(args, ["pipe", "stdout", "stderr"])) == 0
    assert server.received[0].body["messages"][0]["content"] == "Go" + "\n\nlate" * pipeline


@pytest.mark.skipif(sys.platform != "linux", reason="tells a pipeline by /proc")
async def test_input_that_came_too_late_is_no_success(project):
    def reply(_):
        pipe.write(b"late")
        return says("ok")

    (project / "hasty.py").write_text(HASTY)
    os.mkfifo("pipe")
    with open("pipe", "r+b", buffering=0) as pipe:  # noqa: ASYNC230
        async with socket_server(reply) as server:
            args = ["run", "Go", *at(server), "--tools", "hasty:echo"]
            assert await finish(start(args, ["pipe", "stdout", "stderr"])) == 1
    assert "did not see it" in (project / "stderr").read_text()


async def test_reasoning_does_not_break_up_the_answer():
    reply = [delta(content="one "), delta(reasoning_content="hm"), *says("two")]
    async with socket_server(reply) as server:
        assert (await uaifx("run", "Go", *at(server))).out == "one two\n"


@pytest.mark.parametrize("mode", ["--verbose", "--json"])
async def test_text_stays_text(mode):
    first = [delta(reasoning_content=HOSTILE), *calls(("1", "echo", {"text": HOSTILE}))]
    second = [delta(content=HOSTILE), *calls(("2", HOSTILE, {}))]
    async with socket_server(first, second, refusal(400, {"error": HOSTILE})) as server:
        result = await uaifx("run", "Go", *at(server), "--tools", "kit:echo", mode)
    shown = result.out + result.err
    assert all(char.isprintable() or char == "\n" for char in shown)
    assert "[red]b[/red] :smile:" in shown


@pytest.mark.parametrize(
    ("tools", "env"),
    [("kit:look", "kit:store"), ("kit.py:look", "kit:store_layer"), ("kit:look", "./kit.py:store")],
)
async def test_a_layer_serves_the_tools_and_is_released(project, tools, env):
    async with socket_server(calls(("1", "look", {})), says("ok")) as server:
        await uaifx("run", "Go", *at(server), "--tools", tools, "--env", env)
    assert server.received[1].body["messages"][-1]["content"] == "from the store"
    assert (project / "released").exists()


async def test_json_holds_any_progress_and_nothing_else():
    async with socket_server(calls(("1", "noisy", {})), says("ok")) as server:
        result = await uaifx("run", "Go", *at(server), "--tools", "kit:toolkit", "--json")
    values = [line["value"] for line in result.lines if line["type"] == "tool_progress"]
    assert values[:2] == [{"day": "2030-01-02"}, "nan"]
    assert [type(value) for value in values[2:]] == [str] * 3
    assert result.err == "printed\nfrom a child\n"
    first, *_, last = result.lines
    assert first == {"type": "start", "version": RECORDS_VERSION}
    assert (last["type"], last["outcome"], last["text"]) == ("result", "finished", "ok")
    assert last["usage"]["input_tokens"] == 20


@pytest.mark.parametrize("as_json", [True, False])
async def test_a_sub_agents_events_are_nested(project, as_json):
    replies = [calls(("1", "sub", {"prompt": "x"})), calls(("2", "echo", {"text": "deep"}))]
    async with socket_server(*replies, says("ok")) as server:
        (project / "team.py").write_text(
            "from kit import *\n"
            f"request = Request(model('openai-compatible:m', base_url='{server.url}'))\n"
            "sub = agent_tool('sub', request, toolkit, description='')"
        )
        result = await uaifx("run", "Go", *at(server), "--tools", "team:sub", *["--json"] * as_json)
    if as_json:
        inner = {"type": "tool_progress", "call_id": "2", "name": "echo", "value": "deep"}
        assert {"type": "tool_progress", "call_id": "1", "name": "sub", "event": inner} in (
            result.lines
        )
    else:
        assert "\n    echo: deep\n  ✓ echo: deep\n✓ sub: ok\ntokens: 40 in, 20 out;" in result.err


@pytest.mark.parametrize("verbose", [True, False])
async def test_a_tools_exception_is_one_line(verbose):
    async with socket_server(calls(("1", "crash", {})), says("ok")) as server:
        result = await uaifx("run", "Go", *at(server), "--tools", "kit:several", *["-v"] * verbose)
    assert "✗ crash: ValueError: first second\n" in result.err
    assert ("Traceback" in result.err) == verbose
    assert result.status == 0


async def test_a_signal_is_the_answer():
    async with socket_server(calls(("1", "done", {"score": 3}))) as server:
        result = await uaifx("run", "Go", *at(server), "--tools", "kit:done")
    assert (result.status, result.out) == (0, '{"score": 3}\n')


async def test_a_signal_stays_json_where_stdout_is_not_unicode(project):
    async with socket_server(calls(("1", "done", {"say": "é😀"}))) as server:
        done = await trio.run_process(
            [sys.executable, "-m", "uaifx", "run", "Go", *at(server), "--tools", "kit:done"],
            capture_stdout=True,
            env=os.environ | {"PYTHONIOENCODING": "ascii"},
        )
    assert done.stdout == rb'{"say": "\u00e9\ud83d\ude00"}' + b"\n"


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ([delta("length", content="a"), DONE], "truncated"),
        ([delta("content_filter", content="a"), DONE], "filtered"),
        (calls(("1", "echo", {"text": "a"})), "step_limit"),
        (calls(("1", "ask", {})), "suspended"),
    ],
)
async def test_an_unfinished_run_fails_with_its_reason(reply, outcome):
    options = ["--tools", "kit:toolkit", "--max-steps", "1", "--json", "--history", "h.json"]
    async with socket_server(reply) as server:
        result = await uaifx("run", "Go", *at(server), *options)
    assert outcome in result.error
    assert result.lines[-1]["outcome"] == outcome


async def test_a_budget_ends_the_run():
    async with socket_server(calls(("1", "echo", {"text": "a"}))) as server:
        result = await uaifx("run", "Go", *at(server), "--tools", "kit:echo", "--budget", "20")
    assert (result.status, len(server.received)) == (1, 2)
    assert "(over_budget). Raise --budget" in result.err


async def test_a_cap_in_dollars_holds_for_a_whole_chat():
    options = ["--price", "1000,2000", "--max-cost", "0.03"]
    async with socket_server(says("ok")) as server:
        assert "--price" in (await uaifx("run", "Go", *at(server), *options[2:])).error
        result = await uaifx("chat", *at(server), *options, stdin=b"a\nb\nc\n")
    assert (result.status, result.out, len(server.received)) == (1, "ok\nok\n", 2)
    assert result.err.count("tokens: 10 in, 5 out; cost: $0.020\n") == 2


async def test_a_long_chat_is_compacted():
    options = ["--compact", "--window", "1000", "--history", "h.json"]
    async with socket_server(says("ok")) as server:
        result = await uaifx("chat", *at(server), *options, stdin=(b"word " * 100 + b"\n") * 12)
    assert (result.status, result.out) == (0, "ok\n" * 12)
    assert "summarised" in result.err
    assert len(server.received[-1].body["messages"]) < 12 < 24 < len(saved())


async def test_a_typed_answer_is_printed_once_it_is_valid():
    async with socket_server(says('{"score": "high"}'), says('{"score": 3}')) as server:
        result = await uaifx("run", "Go", *at(server), "--output-type", "kit:Verdict")
    assert (result.status, result.out) == (0, '{"score": 3}\n')


async def test_a_call_written_as_text_is_no_answer():
    text = '<tool_call>{"name": "echo", "arguments": {"text": "a"}}</tool_call>'
    async with socket_server(says(text)) as server:
        result = await uaifx("run", "Go", *at(server), "--tools", "kit:echo")
    assert (result.status, result.out) == (1, "")
    assert "(no_answer)" in result.err


async def test_piped_chat_goes_on_after_failures():
    too_long = refusal(400, {"error": {"code": "context_length_exceeded", "message": "Long"}})
    async with socket_server(says("A"), refusal(500, {}), too_long, says("D")) as server:
        result = await uaifx("chat", *at(server), stdin=b"\xef\xbb\xbfa\r\n\r\nb\nc\nd")
    assert (result.status, result.out) == (1, "A\nD\n")
    assert result.err.count("uaifx: ") == 2
    sent = " ".join(message["content"] for message in server.received[-1].body["messages"])
    assert sent.split() == ["a", "A", "b", "d"]


@pytest.mark.parametrize("as_json", [False, True])
async def test_a_restart_takes_back_the_lost_text(as_json):
    options = ["--retries", "1", "--restart", *["--json"] * as_json]
    async with socket_server([delta(content="Lost"), DROP], says("Kept")) as server:
        result = await uaifx("run", "Go", *at(server), *options)
    if as_json:
        assert [line["type"] for line in result.lines[:4]] == [
            "start",
            "text_delta",
            "turn_reset",
            "text_delta",
        ]
    else:
        assert result.out == "Kept\n"
        assert result.err.startswith("The answer starts again: ")
