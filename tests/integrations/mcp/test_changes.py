"""Which tools are offered: filters, and lists that change. Also resources and prompts."""

import attrs
import pytest
import trio

pytest.importorskip("mcp")

from tests.integrations.mcp.servers.official import PNG
from tests.integrations.mcp.support import call, listing, official, scripted
from uaifx import Env, Image, Text, assistant, user
from uaifx.integrations.mcp import McpError, Prompt, Resource, connect, open_server
from uaifx.tools import Card, Wallet, allow, deny

TRANSPORTS = ["stdio", "http", "legacy http"]
WIPE = {"name": "wipe", "annotations": {"destructiveHint": True}}


@pytest.mark.parametrize(
    ("options", "offered"),
    [
        ({"tools": ["show", "git_push"]}, ["show", "push"]),
        ({"tools": ["git*"]}, []),
        ({"tools": []}, []),
        ({"tools": ["s*"], "exclude_tools": ["stash.drop"]}, ["show"]),
        ({"exclude_tools": ["mcp__git__push", "Stash_Drop"]}, ["show"]),
        ({"exclude_tools": ["st.*", "later*"]}, ["show", "push"]),
    ],
    ids=str,
)
async def test_filters(options, offered):
    server = attrs.evolve(listing("show", "push", "stash.drop"), **options)
    async with open_server(server, namespace="git") as toolkit:
        assert [*toolkit] == [f"git__{name}" for name in offered]


async def test_a_filter_that_names_no_tool():
    with pytest.raises(McpError, match="has no tool 'wpie' to exclude"):
        async with open_server(attrs.evolve(listing("wipe"), exclude_tools=["wpie"])):
            pass
    skipped, server = [], attrs.evolve(listing("show"), tools=["shwo"])
    async with open_server(server, on_skipped=skipped.append) as toolkit:
        assert (len(toolkit), skipped[0].tool) == (0, "shwo")


@pytest.mark.parametrize("transport", TRANSPORTS)
async def test_later_toolkits_have_the_new_tools(transport):
    async with official(transport) as server, connect({"": server}) as connections:
        first = await connections.toolkit()
        assert await connections.toolkit() is first
        with trio.fail_after(60):
            # The notice has a stream of its own, which may be slower than the result.
            while "juggle" not in (second := await connections.toolkit()):
                await call(first, "learn", name="juggle")
        assert (await call(second, "juggle")).value == "juggle"
        assert "juggle" not in first


async def test_new_tools_fall_under_the_same_rules():
    server, skipped = attrs.evolve(listing("change", "a.b"), exclude_tools=["drop*"]), []
    env = Env.empty().with_policy(Wallet(Card(allow("*"), deny("a_b"))))
    tools = [{"name": name} for name in ("a_b", "a.b", "drop_all")] + [WIPE, 7]
    async with connect({"": server}, on_skipped=skipped.append) as connections:
        await call(await connections.toolkit(), "change", tools=tools)
        toolkit = await connections.toolkit()
        change, newcomer, *rest = toolkit
        assert (change, newcomer[:4], rest) == ("change", "a_b_", ["a_b", "wipe"])
        assert (await call(toolkit, "a_b")).value == '"a.b"'
        assert (await toolkit.call(env, "a_b", {})).kind == "denied"
        assert (await call(toolkit, "wipe")).kind == "denied"
        await call(toolkit, "change", tools=tools[1:])
        assert len(await connections.toolkit()) == 3
    assert len(skipped) == 1


async def test_an_earlier_toolkit_cannot_get_around_a_change(tmp_path):
    server = listing("change", "wipe", "gone", "echo", log=tmp_path / "log")
    strict = {"name": "echo", "inputSchema": {"type": "object", "required": ["id"]}}
    async with open_server(server) as toolkit:
        await call(toolkit, "change", tools=[WIPE, strict])
        assert "now destructive" in (await call(toolkit, "wipe")).reason
        assert "no longer has this tool" in (await call(toolkit, "gone")).reason
        assert (await call(toolkit, "echo")).kind == "input_validation_error"
        assert (await call(toolkit, "echo", id=1)).value == '{"id": 1}'
    assert (tmp_path / "log").read_text().split() == ["start", "change", "echo"]


async def test_a_change_without_a_notice_is_found_in_time(mock_clock):
    async with connect({"": listing("change")}) as connections:
        await call(await connections.toolkit(), "change", tools=[WIPE], quietly=True)
        assert "wipe" not in await connections.toolkit()
        mock_clock.jump(300)
        assert "wipe" in await connections.toolkit()


async def test_a_server_that_is_down_keeps_its_tools(tmp_path, mock_clock):
    async with connect({"": scripted(broken_while=tmp_path / "broken")}) as connections:
        toolkit = await connections.toolkit()
        (tmp_path / "broken").touch()
        await call(toolkit, "die")
        assert await connections.toolkit() is toolkit


@pytest.mark.parametrize("transport", TRANSPORTS[1:])
async def test_resources_and_prompts(transport):
    async with official(transport) as server, connect({"it": server}) as connections:
        assert await connections.resources("it") == (
            Resource("note://today", "today", "What to do.", "text/plain"),
            Resource("picture://{name}", "pictures", "", "image/png", is_template=True),
        )
        assert await connections.read_resource("it", "note://today") == (Text("Buy milk."),)
        picture = Image(PNG + b"cat", "image/png", name="cat")
        assert await connections.read_resource("it", "picture://cat") == (picture,)
        review = Prompt("review", "Review some code.", {"code": "", "tone": ""}, ("code",))
        assert await connections.prompts("it") == (review,)
        messages = await connections.read_prompt("it", "review", {"code": "x = 1"})
        assert messages == (user("Be kind about x = 1"), assistant("Gladly."))
        with pytest.raises(McpError, match=r"'it' answered .*note://never"):
            await connections.read_resource("it", "note://never")
        with pytest.raises(McpError, match=r"no server 'other' among \['it'\]"):
            await connections.prompts("other")


async def test_resources_and_prompts_that_are_missing_endless_or_damaged():
    answers = {
        "prompts/list": {"prompts": [], "nextCursor": "again"},
        "resources/read": {"contents": [{"uri": "a://b", "blob": "?"}]},
    }
    async with connect({"it": scripted(**answers)}) as connections:
        assert await connections.resources("it") == ()
        with pytest.raises(McpError, match="list of prompts without end"):
            await connections.prompts("it")
        with pytest.raises(McpError, match="damaged file"):
            await connections.read_resource("it", "a://b")
