"""Each recipe's `main`, with a model string that leads to a scripted server."""

import json

import pytest

from docs.recipes import escalation, race_models, research
from tests.support.chat import DONE, calls, delta, says
from tests.support.servers import HANG, refusal, socket_server
from tests.support.web import until

HALF = [delta(content="Half"), delta("length"), DONE]


async def run(recipe, server, *words, models=("m",)):
    names = [f"openai-compatible:{name}" for name in models]
    await recipe.main([*map(str, words), *names, "--base-url", server.url])


async def test_the_first_whole_answer_wins_the_race(capsys):
    replies = {
        "slow": [HANG],
        "down": refusal(400, {}),
        "cut": HALF,
        "good": [0.05, *says("\x1bc")],
    }
    async with socket_server(lambda body: replies[body["model"]]) as server:
        await run(race_models, server, "Why?", models=replies)
        await until(lambda: server.open == 0)
    assert capsys.readouterr() == ("\\x1bc\n", "good won\n")


async def test_a_race_that_all_lose_gives_each_reason():
    replies = {"down": refusal(400, b"No such model"), "cut": HALF}
    async with socket_server(lambda body: replies[body["model"]]) as server:
        with pytest.raises(SystemExit, match="No model won") as lost:
            await run(race_models, server, "Why?", models=replies)
    assert "No such model" in str(lost.value)
    assert "cut gave no whole answer: truncated" in str(lost.value)


async def test_a_staggered_model_is_not_asked_if_the_first_answers():
    async with socket_server(says("Yes")) as server:
        await run(race_models, server, "--stagger", 60, "Why?", models="ab")
    assert [one.body["model"] for one in server.received] == ["a"]


async def test_only_a_signal_brings_in_the_strong_model(capsys):
    replies = says("Easy"), calls(("1", "escalate", {"reason": "hard"})), says("No"), HALF
    async with socket_server(*replies) as server:
        for _ in range(2):
            await run(escalation, server, "Prime?", models=["cheap", "strong"])
        with pytest.raises(SystemExit, match="truncated"):
            await run(escalation, server, "Prime?", models=["cheap", "strong"])
    assert [one.body["model"] for one in server.received] == ["cheap", "cheap", "strong", "cheap"]
    handed_over = [message["role"] for message in server.received[2].body["messages"]]
    assert handed_over == ["system", "user", "assistant", "tool"]
    assert capsys.readouterr() == ("Easy\nNo\n", "escalating: hard\n")


def researching(body):
    first, task, *rest = body["messages"]
    if first["content"] == research.LEAD:
        found = [message["content"] for message in rest if message["role"] == "tool"]
        asks = [(topic, "researcher", {"prompt": topic}) for topic in ("tea", "jam")]
        return says(" ".join(found)) if found else calls(*asks)
    if not rest:
        return calls(("1", "search", {"phrase": task["content"]}))
    if len(rest) == 2:
        return calls(("2", "read", {"name": json.loads(rest[-1]["content"])[0]}))
    return says(rest[-1]["content"])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a.md").write_text("Tea is hot.", "utf-8-sig")
    (tmp_path / "b.md").write_text("Jam is red.")
    return tmp_path


async def test_researchers_work_side_by_side(folder, capsys):
    async with socket_server(researching) as server:
        await run(research, server, "--folder", folder, "Snacks?")
    out, err = capsys.readouterr()
    assert out == "Tea is hot. Jam is red.\n"
    assert {one.body["messages"][1]["content"] for one in server.received[1:4]} == {"tea", "jam"}
    assert "reading a.md\n" in err
    assert "8 steps, 120 tokens" in err


async def test_researchers_share_the_budget_and_the_lead_still_answers(folder, capsys):
    async with socket_server(researching) as server:
        await run(research, server, "--folder", folder, "--steps", 3, "Snacks?")
    assert len(server.received) == 3 + 1
    assert server.received[-1].body["tool_choice"] == "none"
    assert capsys.readouterr().out.count("over_budget") == 2
