"""Approvals and interactions: at the terminal, and across two processes."""

import fcntl
import json
import re
import shlex

import pytest
import trio

from tests.cli.harness import at, paid, saved, uaifx
from tests.cli.terminal import CTRL_C, CTRL_D, terminal
from tests.support.chat import calls, says
from tests.support.servers import socket_server
from uaifx.agents import open_questions
from uaifx.cli._terminal.asking import question_rows
from uaifx.llm import ToolCall
from uaifx.tools import Question

TOOLS = ["--tools", "kit:pay", "--tools", "kit:age", "--tools", "kit:echo", "--history", "h.json"]
PAY, AGE, ECHO = ("1", "pay", {"to": "ann"}), ("2", "age", {}), ("3", "echo", {"text": "beside"})


def results():
    return [result for message in saved() for result in message.tool_results]


async def test_only_a_yes_that_is_typed_after_the_question_approves():
    async with (
        socket_server(calls(PAY, ECHO), calls(PAY), calls(AGE), says("Done.")) as server,
        terminal("chat", *at(server), *TOOLS) as (tty, _),
    ):
        await tty.expect("> ")
        tty.type("Go\ry\ry")
        await tty.expect('"to": "ann"')
        for not_a_yes in ("\r", "yeah\r", "y\ry", "no, too dear\r"):
            await tty.expect("Allow pay? [y/n] ")
            tty.type(not_a_yes)
        await tty.expect("Allow pay? [y/n] ")
        assert paid() == ""
        tty.type("y\r")
        await tty.expect("Answer: ")
        tty.type("old\r")
        await tty.expect("Invalid answer to age")
        await tty.expect("Answer: ")
        tty.type("41\r")
        await tty.expect("Done.")
        await tty.expect("> ")
        tty.type(CTRL_D)
    refused, beside, allowed, age = results()
    assert refused.reason == "The user said no: too dear"
    assert (beside.value, allowed.value, age.value, paid()) == ("beside", "paid", 41, "ann;")


async def test_ctrl_c_and_ctrl_d_approve_nothing_and_a_later_chat_asks_again():
    async with socket_server(calls(PAY), calls(PAY), says("Done.")) as server:
        async with terminal("chat", *at(server), *TOOLS) as (tty, _):
            for keys, ending in [(f"y{CTRL_C}", "Stopped."), (f"y{CTRL_D}", "(suspended)")]:
                await tty.expect("> ")
                tty.type("Go\r")
                await tty.expect("[y/n] ")
                tty.type(keys)
                await tty.expect(ending)
            await tty.expect("> ")
            tty.type(CTRL_D)
            await tty.expect("--approve")
        assert ([result.kind for result in results()], paid()) == (["cancelled", "pending"], "")
        async with terminal("chat", *at(server), *TOOLS) as (tty, _):
            await tty.expect("[y/n] ")
            tty.type("yes\r")
            await tty.expect("> ")
            tty.type(CTRL_D)
    assert paid() == "ann;"


async def test_a_sub_agent_asks_a_page_at_a_time_while_other_calls_go_on(project):
    long = ("9", "echo", {"text": "line\n" * 30 + "end"})
    first = calls(("1", "sub", {"prompt": "x"}), ("2", "meanwhile", {}))
    async with socket_server(first, calls(long), says("ok")) as server:
        (project / "team.py").write_text(
            "from kit import *\n"
            f"request = Request(model('openai-compatible:m', base_url='{server.url}'))\n"
            "@tool\n"
            "async def meanwhile() -> str:\n"
            "    while not os.path.exists('asked'): await trio.sleep(0.01)\n"
            "    print('went on'); os.rename('asked', 'finished')\n"
            "    return 'late'\n"
            "tools = [agent_tool('sub', request, toolkit, description=''), meanwhile]"
        )
        args = ["run", "Go", *at(server), "--tools", "team:tools", "--ask", "ech?"]
        async with terminal(*args, "--history", "h.json") as (tty, _):
            await tty.expect("more rows")
            (project / "asked").touch()
            while not (project / "finished").exists():  # noqa: ASYNC110
                await trio.sleep(0.01)
            tty.type("y\r")  # only turns the page
            await tty.expect('end"')
            await tty.expect("Allow echo? [y/n] ")
            assert not re.search(b"went on|late", tty.seen)
            tty.type("n\r")
            await tty.expect("went on")
            await tty.expect("echo: denied")
    assert [result.value for result in results()] == ["ok", "late"]


async def test_a_question_is_withdrawn_when_its_call_ends(project):
    async with socket_server(calls(("1", "sub", {"prompt": "x"})), calls(PAY), says("ok")) as s:
        (project / "team.py").write_text(
            "from kit import *\n"
            f"request = Request(model('openai-compatible:m', base_url='{s.url}'))\n"
            "agent = agent_tool('agent', request, Toolkit.make(pay), description='')\n"
            "@tool\n"
            "async def sub(ctx: ToolContext[LanguageModel], prompt: str) -> None:\n"
            "    ctx.nursery.start_soon(Toolkit.make(agent).call, ctx, 'agent', {'prompt': 'x'})\n"
            "    while not os.path.exists('asked'): await trio.sleep(0.01)\n"
        )
        async with terminal("run", "Go", *at(s), "--tools", "team:sub") as (tty, _):
            await tty.expect("[y/n] ")
            (project / "asked").touch()
            await tty.expect("needs no answer")
    assert paid() == ""


@pytest.mark.parametrize("ascii_only", [False, True])
def test_the_rows_of_a_question_hide_nothing(ascii_only):
    unseen = "\x1b[8m\r\x7f\x9b\u202e\u200b\u2028\xa0\u3164\ufe0f\U000e0041\ud800"
    input = {unseen: f'é{unseen}{" " * 99}Allow pay? [y/n] \\n\n"{"漢" * 50}', "n": [10**30, None]}
    question = Question("approval", ToolCall("1", "pay", input))
    title, *rows = question_rows(question, 40, ascii_only=ascii_only)
    assert title == "pay needs approval:"
    assert all(row.startswith("  | ") and len(row) + row.count("漢") < 40 for row in rows)
    text = "".join(row[4:] for row in rows)
    assert json.loads(text) == input
    assert {char for char in text if not " " <= char <= "~"} == set("" if ascii_only else "é漢")


@pytest.mark.parametrize(("glob", "advice"), [("pay_", "pay"), ("", ""), ("search", "")])
async def test_a_guard_that_matches_nothing_is_refused(glob, advice):
    async with socket_server(says("ok")) as server:
        result = await uaifx("run", "Go", *at(server), *TOOLS, "--tools=kit:search", "--ask", glob)
    assert (result.status, server.received) == (2, [])
    assert advice in result.error.partition("would guard nothing")[2]


async def test_piped_input_never_approves():
    async with socket_server(calls(PAY), says("ok")) as server:
        result = await uaifx("chat", *at(server), *TOOLS, stdin=b"Go\ny\n")
    assert (result.status, paid()) == (3, "")
    assert "--approve" not in result.err  # the second line dropped the question


async def test_the_printed_commands_resume_the_run(project):
    options = [*TOOLS[:-2], "--ask", "echo", "--system=-it's brief", "--restart"]
    async with socket_server(calls(PAY, AGE, ECHO), says("Done.")) as server:
        first = await uaifx("run", "Go", *at(server), *options, env={"TMPDIR": str(project)})
        assert (first.status, first.out, paid()) == (3, "", "")
        assert '"to": "ann"' in first.err
        pay, age, echo = (shlex.split(line) for line in re.findall("uaifx (run .*)", first.err))

        assert (await uaifx(*pay)).status == 3
        assert "no open question has this id" in (await uaifx(*pay)).error
        assert "Invalid answer" in (await uaifx(*age[:-1], age[-1].replace("JSON", "[]"))).error
        assert "Use --answer" in (await uaifx(*age[:-2], "--approve", age[-1][:-5])).error
        last = await uaifx(*age[:-1], age[-1].replace("JSON", "41"), "--deny", f"{echo[-1]}=hush")
    assert (last.status, last.out, paid()) == (0, "Done.\n", "ann;")
    sent = server.received[1].body["messages"]
    system, *_, one, two, three = (m.get("content") for m in sent)
    assert (system, one, two) == ("-it's brief", "paid", "41")
    assert "hush" in three


async def test_a_history_is_resumed_by_one_process_at_a_time(project):
    async with socket_server(calls(PAY), says("Done.")) as server:
        last = (await uaifx("run", "Go", *at(server), *TOOLS, "--json")).lines[-1]
        [question] = last["questions"]
        assert question["id"] == open_questions(saved())[0].id
        command = [*last["resume"][last["resume"].index("run") :], "--approve", question["id"]]
        with (project / "h.json").open() as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            assert "Another command" in (await uaifx(*command)).error
        assert paid() == ""
        assert (await uaifx(*command)).lines[-1]["outcome"] == "finished"
    assert paid() == "ann;"
