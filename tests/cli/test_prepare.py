import json

from tests.cli.harness import uaifx
from uaifx import assistant, dump_history, tool_call, user

KEY = "sk-0123456789"


async def test_the_native_request_and_its_trace(project):
    saved = dump_history([user("Hi"), assistant(tool_call("a", "look"))])
    (project / "h.json").write_text(saved)
    args = ["prepare", "--model", "groq:m", "--tools", "kit:look", "--history", "h.json"]
    args += ["--system", "Be brief", "--reasoning", "low"]
    shown, [line] = await uaifx(*args), (await uaifx(*args, "--json")).lines
    head, body, trace = shown.out.split("\n\n")
    assert head.startswith("POST https://api.groq.com/openai/v1/chat/completions\n")
    assert json.loads(body) == (target := line["target"])
    assert [m["role"] for m in target["messages"]] == ["system", "user", "assistant", "tool"]
    assert (target["reasoning_effort"], target["tools"][0]["function"]["name"]) == ("low", "look")
    [patch] = line["patches"]
    assert trace == f"patches:\n  prompt.pair-results: {patch['reason']}\n"
    assert (project / "h.json").read_text() == saved


async def test_it_shows_no_key_and_nothing_that_a_terminal_acts_on():
    args = [
        "prepare",
        f"{KEY}\x9b",
        "--model",
        "groq:m",
        "--base-url",
        f"http://127.0.0.1/?key={KEY}",
    ]
    result = await uaifx(*args, env={"GROQ_API_KEY": KEY})
    assert '"<redacted>\\u009b"' in result.out
    assert KEY not in result.out


async def test_the_embedded_model_is_not_fetched(project):
    result = await uaifx("prepare", "-", "--history", "new.json", stdin=b"Hi\n")
    assert (result.status, result.err) == (0, "")
    assert result.out.endswith("\npatches: none\n")
    assert not {"cache", "new.json"} & {path.name for path in project.iterdir()}


async def test_mistakes():
    assert "prompt is empty" in (await uaifx("prepare")).error
    assert "number of tokens" in (await uaifx("prepare", "Hi", "--reasoning", "much")).error
    budget = await uaifx("prepare", "Hi", "--model", "openai-chat:m", "--reasoning", "2000")
    assert "not a token budget" in budget.error
