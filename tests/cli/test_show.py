import re
from html.parser import HTMLParser

import pytest

from tests.cli.harness import at, uaifx
from tests.support.chat import calls, delta, says
from tests.support.servers import socket_server

HOSTILE = '</p><script>alert(1)</script><img src=x onerror="alert(1)">\x1b[2J\u202e\nIn all, free'
STORE = ["--store", "s.db"]


@pytest.fixture
async def question(project):
    """A run with parallel calls and a sub-agent, which ends in a question."""
    first = calls(("1", "sub", {"prompt": "x"}), ("2", "echo", {"text": HOSTILE}))
    inner = calls(("3", "echo", {"text": "deep"}))
    last = [delta(content=HOSTILE), *calls(("4", "pay", {"to": "ann"}), ("5", HOSTILE, {}))]
    async with socket_server(first, inner, says("Found."), last, says("Done.")) as server:
        (project / "team.py").write_text(
            "from kit import *\n"
            f"inner = model('openai-compatible:m', base_url='{server.url}', "
            "price=Price(input=100, output=0))\n"
            "tools = [agent_tool('sub', Request(inner), toolkit, description=''), echo, pay]"
        )
        options = [*at(server), *STORE, "--conversation", "a/1", "--tools", "team:tools"]
        options += ["--price", "1000,0", "--json"]
        [asked] = (await uaifx("run", HOSTILE, *options)).lines[-1]["questions"]
        yield lambda: uaifx("run", *options, "--approve", asked["id"])


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


async def test_a_conversation_is_listed_and_printed(question):
    listed = await uaifx("show", *STORE)
    assert listed.out.splitlines()[1].split()[-4:] == ["suspended", "60", "$0.022", "a/1"]
    assert (await uaifx("show", *STORE, "--prefix", "b")).out == ""
    assert "Open approval for pay: " in (await uaifx("show", *STORE, "a/1")).out

    await question()
    shown = (await uaifx("show", *STORE, "a/1")).out
    assert all(char.isprintable() or char == "\n" for char in shown)
    lines = [re.sub(r"^ +\d+\.\d\d  |  [\d.]+ m?s\b", "", line) for line in shown.splitlines()]
    ours = [line for line in lines if not line.lstrip().startswith("|")]
    assert ours[3:9] == [
        "user",
        "openai-compatible:test  tokens: 10 in, 5 out; cost: $0.010",
        'sub {"prompt": "x"}  ok',
        "    openai-compatible:m  tokens: 10 in, 5 out; cost: $0.0010",
        '    echo {"text": "deep"}  ok',
        "    openai-compatible:m  tokens: 10 in, 5 out; cost: $0.0010",
    ]
    assert ours[-5:] == [
        "approved pay",
        'pay {"to": "ann"}  ok',
        "openai-compatible:test  tokens: 10 in, 5 out; cost: $0.010",
        "",
        "In all, tokens: 50 in, 25 out; cost: $0.032",
    ]
    last = (await uaifx("show", *STORE, "a/1", "--json")).lines[-1]
    assert (last["outcome"], bool(last["time"])) == ("finished", True)


async def test_the_page_has_a_bar_for_each_step_and_only_our_markup(project, question):
    assert (await uaifx("show", *STORE, "a/1", "--html", "p.html")).status == 0
    page = Page((project / "p.html").read_text("utf-8"))
    assert not {"script", "img", "link", "a"} & {tag for tag, _ in page.tags}
    assert '<script>alert(1)</script><img src=x onerror="alert(1)">\\x1b[2J\\u202e' in page.text
    depths = [attributes["style"][-1] for tag, attributes in page.tags if tag == "details"]
    assert "".join(depths) == "001110000"
    bars = [re.findall(r"[\d.]+", a["style"]) for _, a in page.tags if a.get("class") == "bar"]
    spans = [(float(left), float(left) + float(width)) for left, width in bars]
    turn, sub, *inner = spans[:5]
    assert len(spans) == len(depths)
    assert turn[1] <= sub[0] + 0.01
    assert all(sub[0] - 0.01 <= start <= end <= sub[1] + 0.01 for start, end in inner)


async def test_a_history_file_is_shown_without_times():
    async with socket_server(says("Hello")) as server:
        await uaifx("run", "Go", *at(server), "--history", "h.json")
    shown = await uaifx("show", "--history", "h.json")
    assert shown.out == "h.json\n\nuser\n  | Go\nmodel\n  | Hello\n"
    assert "would replace" in (await uaifx("show", "--history=h.json", "--html=h.json")).error


async def test_what_is_not_there_is_named_and_not_made(project, question):
    assert "no conversation 'b'" in (await uaifx("show", *STORE, "b")).error
    assert (await uaifx("show", "--store", "other.db")).status == 2
    assert not (project / "other.db").exists()


async def test_calls_that_share_an_id_each_show_their_own_result(project):
    def echoes(*texts):
        return calls(*[("0", "echo", {"text": text}) for text in texts])

    replies = [echoes("a", "b"), calls(("0", "sub", {"prompt": "x"})), *map(echoes, "cde")]
    async with socket_server(*replies, says("Found."), says("Done.")) as server:
        (project / "team.py").write_text(
            "from kit import *\n"
            f"inner = model('openai-compatible:m', base_url='{server.url}')\n"
            "tools = [agent_tool('sub', Request(inner), toolkit, description=''), echo]"
        )
        await uaifx("run", "Go", *at(server), *STORE, "--conversation=c", "--tools=team:tools")
    shown = (await uaifx("show", *STORE, "c")).out
    found = re.findall(r'echo {"text": "(.)"}  (\w+).*\n +\| (.)\n', shown)
    assert found == [(text, "ok", text) for text in "abcde"], shown


async def test_verbose_shows_all_of_a_result_that_was_cut_for_the_model(project):
    (project / "big.py").write_text(
        "from uaifx import tool\n@tool\ndef dump() -> str:\n    return 'a' * 300_000 + 'END'"
    )
    async with socket_server(calls(("1", "dump", {})), says("Done.")) as server:
        await uaifx("run", "Go", *at(server), *STORE, "--conversation=c", "--tools=big:dump")
    assert "a" * 300_000 + "END" in (await uaifx("show", *STORE, "c", "-v")).out
