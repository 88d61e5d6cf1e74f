"""`--history` and `--store`."""

import os
import stat

import pytest

from tests.cli.harness import at, finish, paid, saved, start, uaifx, until
from tests.support.chat import calls, delta, says
from tests.support.servers import DROP, socket_server
from uaifx import dump_history, user

each_place = pytest.mark.parametrize(
    "place", ["--history h.json", "--store s.db --conversation acme/7"]
)


@each_place
async def test_run_and_chat_continue_each_other(place):
    async with socket_server(says("A"), says("B")) as server:
        await uaifx("run", "a", *at(server), *place.split())
        await uaifx("chat", *at(server), *place.split(), stdin=b"b\n")
        assert "Give a prompt" in (await uaifx("run", *at(server), *place.split())).error
    assert [m["content"] for m in server.received[1].body["messages"]] == ["a", "A", "b"]


@each_place
@pytest.mark.parametrize("nested", [False, True])
async def test_an_approval_that_is_killed_and_repeated_pays_once(project, place, nested):
    replies = [calls(("1", "sub", {"prompt": "x"}))] * nested
    replies += [calls(("2", "pay_slowly", {"to": "ann"})), says("I cannot tell.")]
    async with socket_server(*replies) as server:
        (project / "team.py").write_text(
            "from kit import *\n"
            f"request = Request(model('openai-compatible:m', base_url='{server.url}'))\n"
            "sub = agent_tool('sub', request, Toolkit.make(pay_slowly), description='')\n"
            "tools = [sub, pay_slowly]"
        )
        first = await uaifx(
            "run", "Go", *at(server), *place.split(), "--tools=team:tools", "--json"
        )
        last = first.lines[-1]
        go_on = last["resume"][last["resume"].index("run") :]
        approve = [*go_on, "--approve", last["questions"][0]["id"]]
        process = start(approve, [os.devnull] * 3)
        await until(paid)

        beside = await uaifx(*go_on, "Another prompt")
        assert (beside.status, "Another command" in beside.error) == (2, True)
        process.kill()
        await finish(process)

        assert "no open question" in (await uaifx(*approve)).error
        assert (await uaifx(*go_on)).lines[-1]["text"] == "I cannot tell."
    assert paid() == "ann;"
    assert "interrupted" in server.received[-1].body["messages"][-1]["content"]


async def test_no_call_starts_that_cannot_be_saved(project):
    (project / "full.py").write_text(
        "from kit import *\n"
        "def fsync(fd): raise OSError(28, 'No space left on device')\n"
        "os.fsync = fsync"
    )
    async with socket_server(calls(("1", "pay", {"to": "ann"}))) as server:
        options = [*at(server), "--history", "h.json", "--json"]
        [question] = (await uaifx("run", "Go", *options, "--tools=kit:pay")).lines[-1]["questions"]
        before = saved()
        result = await uaifx("run", *options, "--tools=full:pay", "--approve", question["id"])
    assert "No space left" in result.error
    assert (paid(), saved(), [*project.glob("h.json.*")]) == ("", before, [])


async def test_a_file_of_the_first_release_is_continued(project, request):
    old = request.config.rootpath / "tests/agents/suspended-v1.json"
    (project / "h.json").write_bytes(old.read_bytes())
    before = saved()
    async with socket_server(says("ok")) as server:
        assert (await uaifx("run", "Go", *at(server), "--history", "h.json")).status == 0
    assert saved()[: len(before) - 1] == before[:-1]


async def test_history_is_continued_and_saved_after_a_failure(project):
    (project / "real.json").write_text("\ufeff" + dump_history([user("Before")]))
    (project / "h.json").symlink_to("real.json")
    async with socket_server(calls(("1", "echo", {"text": "a"})), [delta(content="x"), DROP]) as s:
        result = await uaifx("run", "Go", *at(s), "--tools", "kit:echo", "--history", "h.json")
    assert (result.status, result.out) == (1, "")
    assert [message.role for message in saved("real.json")] == ["user", "user", "assistant", "tool"]
    assert stat.S_IMODE((project / "real.json").stat().st_mode) == 0o600


@pytest.mark.parametrize("blank", [b"", b"\xef\xbb\xbf\r\n"])
async def test_a_blank_history_starts_a_conversation(project, blank):
    (project / "h.json").write_bytes(blank)
    async with socket_server(says("Hello")) as server:
        await uaifx("run", "Go", *at(server), "--history", "h.json")
    assert [message.text for message in saved()] == ["Go", "Hello"]


async def test_a_damaged_history_is_left_alone(project):
    (project / "h.json").write_text('{"format": ')
    assert "unchanged" in (await uaifx("run", "Go", "--history", "h.json")).error
    assert (project / "h.json").read_text() == '{"format": '


async def test_a_history_that_changed_meanwhile_is_left_alone(project):
    def reply(_):
        (project / "h.json").write_text("theirs")
        return says("ours")

    async with socket_server(reply) as server:
        result = await uaifx("run", "Go", *at(server), "--history", "h.json")
    [spare] = project.glob("h.json.*")
    assert (project / "h.json").read_text() == "theirs"
    assert saved(spare)[-1].text == "ours"
    assert result.status == 1
    assert spare.name in result.err
