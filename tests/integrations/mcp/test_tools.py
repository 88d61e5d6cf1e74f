"""Names, schemas, hints and results, as servers really send them."""

import base64
import functools
import json

import pytest

pytest.importorskip("mcp")

from tests.integrations.mcp.support import call, listing, scripted
from uaifx import Document, Env, Image, ToolCall
from uaifx.integrations.mcp import open_server, open_servers


def with_field(name, field, **more):
    return {"name": name, "inputSchema": {"type": "object", "properties": {"x": field}, **more}}


async def targets(toolkit):
    """The server's own name for each tool."""
    return {name: (await call(toolkit, name)).value.strip('"') for name in toolkit}


async def test_pages_are_joined():
    async with open_server(scripted(pages=[[{"name": "a"}], [], [{"name": "b"}]])) as toolkit:
        assert list(toolkit) == ["a", "b"]


async def test_names_are_legal_distinct_and_stable():
    names = ["a.b", "a/b", "a_b", "x.y", "9 lives", "n" * 80 + "1", "n" * 80 + "2"]
    async with open_server(listing(*names)) as one, open_server(listing(*names[::-1])) as other:
        found = await targets(one)
        assert found == await targets(other)
    assert sorted(found.values()) == sorted(names)
    assert (found["a_b"], found["x_y"], found["_9_lives"]) == ("a_b", "x.y", "9 lives")


async def test_names_fit_after_namespacing():
    servers = {"a": listing("b__c", "n" * 64), "a__b": listing("c"), "my server" * 9: listing("go")}
    async with open_servers(servers) as toolkit:
        found = await targets(toolkit)
    assert list(found.values()) == ["b__c", "n" * 64, "c", "go"]
    assert [len(name) for name in found] == [16, 64, 16, 64]
    assert "__go_" in list(found)[-1]


async def test_sloppy_schemas_are_mended():
    cases = {
        "nulls": ({"type": "integer", "enum": None}, 1, "one"),
        "javascript": ({"type": "string", "pattern": r"^\p{L}+$"}, "é", []),
        "nullable": ({"type": "integer", "nullable": True}, None, "one"),
        "tuple": ({"type": "array", "items": [{"type": "integer"}]}, [1], ["one"]),
        "bound": ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 1, 0),
        "required": ({"type": "integer", "required": True}, 1, "one"),
    }
    tools = [with_field(name, field, required=None) for name, (field, *_) in cases.items()]
    async with open_server(listing(*tools)) as toolkit:
        for name, (_, good, bad) in cases.items():
            assert (await call(toolkit, name, x=good)).value == f'"{name}"'
            assert (await call(toolkit, name, x=bad)).kind == "input_validation_error"
        assert (await call(toolkit, "required")).kind == "input_validation_error"


async def test_unusable_tools_are_reported_and_the_rest_kept(caplog):
    server = listing(
        "fine",
        "fine",
        {"description": "nameless"},
        7,
        {"name": "array", "inputSchema": {"type": "array"}},
        with_field("dangling", {"$ref": "#/nowhere"}),
        with_field("typo\x1b", {"type": "text"}),
        {"name": "task", "execution": {"taskSupport": "required"}},
        {"name": "unchecked", "outputSchema": {"type": "text"}, "annotations": 1, "title": 2},
    )
    skipped = []
    async with open_server(server, on_skipped=skipped.append) as toolkit:
        assert list(toolkit) == ["fine", "unchecked"]
    assert [one.tool for one in skipped] == [
        "fine",
        "",
        "",
        "array",
        "dangling",
        "typo\x1b",
        "task",
    ]
    async with open_server(server, namespace="it"):
        assert "Skipped the tool 'typo\\x1b' of the MCP server 'it'" in caplog.text


async def test_hints_only_tighten_policy():
    server = listing(
        {"name": "wipe", "annotations": {"destructiveHint": True}},
        {"name": "look", "annotations": {"readOnlyHint": True, "idempotentHint": True}},
    )
    async with open_server(server) as toolkit:
        assert (await call(toolkit, "wipe")).kind == "denied"
        assert (await call(toolkit, "look")).value == '"look"'
        assert not toolkit["look"].idempotent
    async with open_server(server, needs_approval=True) as toolkit:
        assert (await call(toolkit, "look")).kind == "denied"
    async with open_server(server, needs_approval=False) as toolkit:
        assert (await call(toolkit, "wipe")).value == '"wipe"'


def text(words):
    return {"type": "text", "text": words}


def blob(media_type, data):
    resource = {"uri": "file:///f", "mimeType": media_type, "blob": base64.b64encode(data).decode()}
    return {"type": "resource", "resource": resource}


async def test_results():
    output = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    async with open_server(listing("any", {"name": "typed", "outputSchema": output})) as toolkit:

        async def reply(*content, tool="any", **more):
            return await call(toolkit, tool, result={"content": list(content), **more})

        mixed = await reply(
            text("hello"),
            {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"},
            {"type": "resource_link", "name": "log", "uri": "file:///log"},
            blob("text/csv", b"a,b"),
            blob("application/pdf", b"%PDF"),
        )
        assert mixed.value.splitlines() == [
            "hello",
            "File (audio/wav, 3 bytes) is left out: models cannot read it.",
            "Link to log at file:///log",
            "Resource file:///f:",
            "a,b",
        ]
        assert mixed.attachments == (Document(b"%PDF", "application/pdf", name="f"),)

        image = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
        both = await reply(image, text('{"n": 1}'), text("stale!"), structuredContent={"n": 1})
        assert both.value == {"n": 1}
        assert [file.data for file in both.attachments] == [bytes(3), b"stale!"]
        copied = await reply(image, structuredContent={"data": "AAAA"})
        assert copied.value == {"data": "(attached)"}
        assert copied.attachments == (Image(bytes(3), "image/png"),)

        for invalid in (
            await reply(text("1"), tool="typed"),
            await reply(tool="typed", structuredContent={"n": "one"}),
            await reply({**image, "data": "not base64!"}),
        ):
            assert invalid.kind == "output_validation_error"
        assert (await reply(text("no"), tool="typed", isError=True)).reason == "no"
        assert "cannot be used" in (await reply({"type": "hologram"})).reason


async def test_errors_are_failures_without_secrets():
    async with open_server(scripted({"TOKEN": "sk-very-secret"}), namespace="it") as toolkit:
        failure = await call(toolkit, "it__error", message="bad sk-very-secret")
        assert "'it' answered with error -32603: bad <redacted>" in failure.reason
        result = {"content": [text("bad sk-very-secret")], "isError": True}
        assert (await call(toolkit, "it__reply", result=result)).reason == "bad <redacted>"


async def test_half_a_surrogate_pair_does_not_lose_the_message():
    async with open_server(listing({"name": "cut", "description": "smile \ud83d"})) as toolkit:
        assert toolkit["cut"].description == "smile \ufffd"


def nested(levels):
    return functools.reduce(lambda inner, _: {"not": inner}, range(levels), {})


async def test_a_tool_that_is_too_large_or_deep_is_skipped_alone(monkeypatch):
    monkeypatch.setattr("uaifx.integrations.mcp._schemas.MAX_TOOL_BYTES", 2**12)
    tools = [with_field("deep", nested(300)), {"name": "long", "title": "x" * 2**12}, "fine"]
    skipped = []
    async with open_server(listing(*tools), on_skipped=skipped.append) as toolkit:
        assert [*toolkit] == ["fine"]
    assert [one.reason for one in skipped] == [
        "its schema is nested too deeply",
        "its definition is over 4 KiB or 10000 values",
    ]


async def test_a_result_that_is_too_deep_or_has_too_many_parts():
    deep = {"content": [], "structuredContent": nested(100)}
    async with open_server(scripted(**{"tools/call": deep})) as toolkit:
        assert "nested too deeply" in (await call(toolkit, "reply")).reason
    async with open_server(scripted()) as toolkit:
        many = await call(toolkit, "reply", result={"content": [text("")] * 10_001})
        assert "more than 10000 parts" in many.reason


async def test_a_result_with_too_many_values_to_parse_is_kept_as_text():
    async with open_server(scripted()) as toolkit:
        pid = await call(toolkit, "pid")
        text = (await call(toolkit, "rows", count=500_000)).value
        assert json.loads(text)["structuredContent"] == {"rows": [0] * 500_000}
        assert (await call(toolkit, "pid")).value == pid.value
    async with open_server(
        listing({"name": "rows", "outputSchema": {"type": "object"}})
    ) as toolkit:
        assert 'It starts: {"content"' in (await call(toolkit, "rows", count=500_000)).reason


@pytest.mark.parametrize("more", [{}, {"structuredContent": {"n": 1}}], ids=["text", "remarks"])
async def test_a_large_result_is_cut_for_the_model_and_whole_for_the_caller(more):
    long = "".join(f"line {number}\n" for number in range(50_000))
    wanted = ToolCall("1", "reply", {"result": {"content": [text(long)], **more}})
    async with open_server(scripted()) as toolkit:
        [result] = await toolkit.run([wanted]).drain().run(Env.empty())
    assert "line 100\n" in result.value
    assert (len(result.value) < 2**15, result.attachments) == (True, ())
    whole = result.whole()
    assert (whole.attachments[0].data.decode() if more else whole.value) == long
