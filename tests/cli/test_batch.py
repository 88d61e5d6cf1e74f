import json
import os
from pathlib import Path

import pytest
import trio

from tests.cli.harness import at, finish, paid, start, uaifx, until
from tests.cli.terminal import terminal
from tests.support.chat import DONE, calls, delta, says
from tests.support.servers import HANG, refusal, socket_server
from tests.test_docs import program
from uaifx import Client, model


def prompt_of(body):
    return next(m["content"] for m in body["messages"] if m["role"] == "user")


def shouts(body):
    return says(prompt_of(body).upper())


def asked(server):
    return sorted(prompt_of(request.body) for request in server.received)


def texts(records):
    return [record["text"] for record in records]


async def batch(server, content, *options, name="in.txt"):
    await trio.Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return await uaifx("batch", name, *at(server), *options)


async def test_each_input_gets_a_record_in_order_though_one_fails():
    def reply(body):
        return refusal(400, {"error": "No"}) if prompt_of(body) in bad else shouts(body)

    bad, prompts = {"p3"}, [f"p{n}" for n in range(30)]
    async with socket_server(reply) as server:
        first = await batch(server, "\n".join(prompts), "--price", "1000,0")
        assert first.status == 1
        assert [record["line"] for record in first.lines] == [*range(1, 31)]
        assert first.lines[3]["error"]["kind"] == "invalid_request"
        assert "29 of 30 finished; tokens: 290 in, 145 out; cost: $0.29" in first.err

        bad.clear()
        second = await batch(server, "\n".join(prompts), "--price", "1000,0")
    assert (second.status, texts(second.lines)) == (0, [p.upper() for p in prompts])
    assert second.lines[4:] == first.lines[4:]
    assert asked(server) == sorted([*prompts, "p3"])


async def test_a_bad_key_is_not_tried_on_every_input():
    def reply(body):
        return refusal(401, {"error": "No"}) if prompt_of(body) in bad else shouts(body)

    prompts = [f"p{n}" for n in range(20)]
    async with socket_server(reply) as server:
        bad = set()
        await batch(server, prompts[-1])
        bad = set(prompts[:5])
        first = await batch(server, "\n".join(prompts), "--concurrency=1")
        kinds = [record.get("error", {}).get("kind") for record in first.lines]
        assert kinds == ["authentication"] * 5 + ["not_tried"] * 14 + [None]
        assert (first.status, len(server.received)) == (1, 6)
        assert "stopped asking" in first.err
        second = await batch(server, "\n".join(prompts), "--concurrency=1")
    assert texts(second.lines)[5:] == [prompt.upper() for prompt in prompts[5:]]


async def test_a_typed_answer_whose_calls_were_all_refused_is_asked_for_again():
    wrong, options = calls(("1", "answer", {"score": "high"})), ["--output-type", "kit:Verdict"]
    async with socket_server(wrong, wrong, wrong, says('{"score": 3}')) as server:
        assert (await batch(server, "a", *options)).lines[0]["outcome"] == "no_answer"
        assert (await batch(server, "a", *options)).lines[0]["output"] == {"score": 3}


@pytest.mark.parametrize("signum", [2, 9])
async def test_it_goes_on_after_a_stop_and_repeats_nothing_finished(project, signum):
    def reply(body):
        return [HANG] if prompt_of(body) in slow else shouts(body)

    slow = {"a", "d"}
    (project / "in.txt").write_text("\n".join("abcdef"))
    async with socket_server(reply) as server:
        args = ["batch", "in.txt", *at(server), "-o", "out.jsonl", "--concurrency", "2"]
        process = start(args, [os.devnull] * 3)
        await until(lambda: len(server.received) == 4)
        assert "Another command" in (await uaifx(*args)).error
        os.kill(process.pid, signum)
        assert await finish(process) in (130, -9)
        assert (asked(server), (project / "out.jsonl").exists()) == ([*"abcd"], False)

        slow.clear()
        result = await uaifx(*args)
    assert (result.status, asked(server)) == (0, [*"aabcddef"])
    assert "6 of 6 finished, 2 of them earlier" in result.err
    assert texts(map(json.loads, (project / "out.jsonl").read_text().splitlines())) == [*"ABCDEF"]
    assert not (project / "out.jsonl.partial").exists()


async def test_a_changed_file_or_agent_never_gets_an_old_answer():
    async with socket_server(shouts) as server:
        await batch(server, "a\nb\nb\n")
        edited = await batch(server, "c\nb\n\nb\nb\na\n")
        assert (texts(edited.lines), asked(server)) == ([*"CBBBA"], [*"abbbc"])
        await batch(server, "a\n", "--system", "Be brief", "--max-steps", "3")
        await batch(server, "a\n", "--system", "Be brief")
    assert asked(server) == [*"aabbbc"]


async def test_an_answer_that_was_cut_is_asked_for_again():
    async with socket_server([delta("length", content="A"), DONE], says("All")) as server:
        assert (await batch(server, "a", "--max-tokens=1")).lines[0]["outcome"] == "truncated"
        assert texts((await batch(server, "a")).lines) == ["All"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.txt", "\ufeffné\r\n\r\n  b\r\n"),
        ("in.jsonl", '\ufeff{"prompt": "né", "id": null}\r\n \r\n"b"'),
        ("inputs", '{"prompt": "n\\u00e9"}\n\n{"prompt": "b"}\n'),
    ],
)
async def test_files_as_people_save_them(name, content):
    async with socket_server(shouts) as server:
        records = (await batch(server, content, name=name)).lines
    assert [(one["line"], one["text"]) for one in records] == [(1, "NÉ"), (3, "B")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"prompt": "b"', "not one whole JSON value"),
        (b'{"text": "b"}', 'needs a "prompt"'),
        (b'{"prompt": " "}', 'needs a "prompt"'),
        (b'{"prompt": "b", "system": "c"}', 'would not see "system"'),
        (b'[{"prompt": "b"}]', "an array"),
        (b'"caf\xe9"', "not UTF-8"),
    ],
)
async def test_a_bad_line_is_named_before_anything_is_spent(project, line, cause):
    async with socket_server(shouts) as server:
        result = await batch(server, b'{"prompt": "a"}\n' + line, name="in.jsonl")
    assert (result.status, server.received, [*project.glob("*.db")]) == (2, [], [])
    assert "in.jsonl, line 2: " in result.error
    assert cause in result.error


async def test_the_inputs_are_never_replaced():
    async with socket_server(shouts) as server:
        assert "would replace" in (await batch(server, "a", "-o", "./in.txt")).error


@pytest.mark.parametrize("kind", ["kit:Verdict", "schema.json"])
async def test_a_typed_output(project, kind):
    schema = {"type": "object", "properties": {"score": {"type": "integer"}}, "required": ["score"]}
    (project / "schema.json").write_text(json.dumps(schema))
    line = '{"id": {"row": 7}, "prompt": "a"}'
    async with socket_server(says("{}"), says('{"score": 3}')) as server:
        for _ in range(2):
            [record] = (await batch(server, line, "--output-type", kind)).lines
            assert (record["id"], record["output"], record["steps"]) == (
                {"row": 7},
                {"score": 3},
                2,
            )
    assert len(server.received) == 2


async def test_the_cap_counts_earlier_runs():
    options = ["--price", "1000,0", "--max-cost"]
    async with socket_server(shouts) as server:
        for _ in range(2):
            result = await batch(server, "a\nb\nc\nd", *options, "0.015")
            outcomes = sorted(record["outcome"] for record in result.lines)
            assert (result.status, outcomes) == (1, ["finished"] * 2 + ["over_budget"] * 2)
        assert (await batch(server, "a\nb\nc\nd", *options, "1")).status == 0
    assert asked(server) == [*"abcd"]


async def test_the_limit_on_requests_holds_some_back(project):
    (project / "in.txt").write_text("a\nb\nc\nd")
    async with socket_server(shouts) as server:
        args = ["batch", "in.txt", *at(server), "--requests-per-minute", "2", "-o", "out"]
        async with terminal(*args, status=130) as (tty, _):
            await tty.expect("2/4, ")
            await tty.expect(" left, cost: unknown")
            tty.type("\x03")
            await tty.expect("The same command goes on")
    assert len(server.received) == 2


async def test_an_approval_is_given_between_two_runs():
    async with socket_server(calls(("1", "pay", {"to": "ann"})), says("Paid.")) as server:
        first = await batch(server, "a", "--tools", "kit:pay")
        [record] = first.lines
        assert (first.status, paid()) == (3, "")
        command = record["resume"][record["resume"].index("run") :]
        await uaifx(*command, "--approve", record["questions"][0]["id"])
        second = await batch(server, "a", "--tools", "kit:pay")
    assert (second.status, texts(second.lines), paid()) == (0, ["Paid."], "ann;")


async def test_the_names_of_journals_stay_the_same_in_every_release():
    """Otherwise a batch that an earlier release began would be paid for again."""
    async with socket_server(shouts) as server:
        [record] = (await batch(server, "a")).lines
    assert record["conversation"] == "batch/in.txt/d2c756a7bde2/35223d91b2d2fbc05b72beb9-1"
    assert Path("in.txt.db").exists()  # noqa: ASYNC240


async def test_the_program_in_the_guide_repeats_nothing():
    exec(program("docs/batches.md"), guide := {})
    async with socket_server(shouts) as server, Client() as client:
        using = model("openai-compatible:m", base_url=server.url)
        for _ in range(2):
            assert await guide["answer_all"](["a", "b"], using, client.env) == ["A", "B"]
    assert asked(server) == ["a", "b"]
