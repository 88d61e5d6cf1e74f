import ast
import doctest
import inspect
import io
import re
import tokenize

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from tests.integrations.mcp.support import load, mypy_errors
from uaifx import Env, Image, Ok, Tool, Toolkit
from uaifx.integrations.mcp import McpError, Reply, generate_client
from uaifx.tools import Card, Wallet, allow
from uaifx.tools.commands import ToolRuntimeError

HOSTILE = [
    *('"', '"""', "'''", "\\", '\\"', "\n", "\r", "\0", "\x0c", "\u2028", "\u202e", "\U000e0041"),
    *("# type: ignore", "\n# mypy: ignore-errors\n", "# coding: utf-7", "{x}", '"]; boom(); ["'),
    *("\n>>> boom()\n", "", " ", "ﬁ", "fi", "a-b", "a_b", "1", "__x", "__debug__", "None"),
    *("self", "class", "class_", "str", "list", "Any", "Reply", "more", "_call"),
]


async def echo(arguments):
    return arguments


def record(required=(), **fields):
    return {"type": "object", "properties": fields, "required": list(required)}


def echoing(name, parameters, **options):
    return Tool.make(name, echo, parameters=parameters, output=parameters, **options)


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def hostile_tool(name, texts):
    inner = {text: {"enum": [*dict.fromkeys(texts)], "description": text} for text in texts}
    fields = {text: {"type": "string", "description": text, "default": text} for text in texts}
    nested = {"type": "object", "properties": inner | {"again": ref("it")}, "description": texts[0]}
    schema = {"type": "object", "properties": fields | {"nested": ref("it")}}
    return echoing(name, schema | {"$defs": {"it": nested}}, description="".join(texts))


TREE = record(["root"], root=ref("Node")) | {
    "$defs": {
        "Node": {"anyOf": [ref("Leaf"), record(["children"], children=ref("Nodes"))]},
        "Nodes": {"type": "array", "items": ref("Node")},
        "Leaf": {"allOf": [record(["n"], n={"type": "integer"}), record(up={"$ref": "#"})]},
    }
}
MIXED = record(
    ["from", "mode"],
    mode={"enum": ["fast", "slow", None]},
    limit={"type": ["integer", "null"], "default": 10, "description": "At most."},
    weights={"type": "object", "additionalProperties": {"type": "number"}},
    odd={"enum": [1, True, 0.5, [], {}]},
    json=ref("Json"),
    **{"from": {"type": "string"}, "max-size": {"type": "integer"}},
) | {"$defs": {"Json": {"anyOf": [{"type": "string"}, {"type": "array", "items": ref("Json")}]}}}
NAMES = ["list", "str", "class", "get-sum", "get_sum", "getSum", "_", "__init__", "_call", "value"]
TOOLKIT = Toolkit.from_iterable(
    [
        echoing("tree", TREE),
        echoing("mixed", MIXED, description="Many kinds."),
        hostile_tool("hostile", HOSTILE),
        *(echoing(name, record(error=record(x={"type": "array"}))) for name in NAMES),
        echoing("free", {"type": "object"}),
        Tool.make("draw", lambda: Ok("drawn", attachments=[Image(b"png", "image/png")])),
        Tool.signal("done"),
    ]
)

USAGE = """
from typing import assert_type
from generated import Tools

async def use(tools: Tools) -> None:
    reply = await tools.mixed(from_="a", mode="fast", limit=None, max_size=1)
    assert_type(reply.value["from"], str)
    assert_type(reply.value["weights"], dict[str, float])
    await tools.tree(root={"children": [{"n": 1}, {"children": [{"n": 2}]}]})
    await tools.free(anything=1)
    await tools.mixed(from_="a", mode="quick")  # wrong
    await tools.mixed(mode="fast")  # wrong
    await tools.mixed(from_="a", mode="fast", typo=1)  # wrong
    await tools.tree(root={"children": [{"n": "one"}]})  # wrong
    reply.value["typo"]  # wrong
"""


def test_mypy_accepts_the_client_and_catches_its_misuse(tmp_path, pytestconfig):
    (client := tmp_path / "generated.py").write_text(generate_client(TOOLKIT), "utf-8")
    (usage := tmp_path / "usage.py").write_text(USAGE)
    errors = mypy_errors(pytestconfig.cache.mkdir("mypy-mcp"), client, usage)
    wrong = {f"usage.py:{n}" for n, line in enumerate(USAGE.split("\n"), 1) if "# wrong" in line}
    assert {re.search(r"\w+\.py:\d+", error)[0] for error in errors} == wrong, errors


async def test_calls_go_through_the_runtime():
    env = Env.empty().with_policy(Wallet(Card(allow("mixed"), allow("draw"), allow("free"))))
    tools = load(generate_client(TOOLKIT, class_name="Mine"))["Mine"](TOOLKIT, env)
    reply = await tools.mixed(from_="a", mode=None, max_size=1)
    assert reply == Reply({"mode": None, "from": "a", "max-size": 1})
    assert await tools.draw() == Reply("drawn", (Image(b"png", "image/png"),))
    assert (await tools.free(self=1)).value == {"self": 1}
    assert not hasattr(tools, "done")
    with pytest.raises(ToolRuntimeError) as raised:
        await tools.get_sum()
    assert (raised.value.tool, raised.value.kind) == ("get_sum", "denied")
    assert "limit: At most. Default: 10." in tools.mixed.__doc__


@pytest.mark.parametrize("name", ["", "a b", "class", "Reply", "str"])
def test_a_bad_class_name(name):
    with pytest.raises(McpError, match="cannot be the name"):
        generate_client(TOOLKIT, class_name=name)


def test_shared_definitions_do_not_multiply():
    def level(number):
        below = ref(f"d{number + 1}")
        mapping = {"type": "object", "additionalProperties": below}
        return {"anyOf": [{"type": "array", "items": below}, mapping]}

    definitions = {f"d{number}": level(number) for number in range(60)} | {"d60": {"const": 1}}
    tool = echoing("deep", record(x=ref("d0")) | {"$defs": definitions})
    assert len(generate_client(Toolkit.make(tool))) < 5000


TEXT = st.lists(st.sampled_from(HOSTILE) | st.text(max_size=3), max_size=3).map("".join)
TOOL_NAME = st.sampled_from(NAMES) | st.from_regex(r"[a-bA_][a-bA1_-]{0,3}", fullmatch=True)


@given(
    st.lists(TOOL_NAME, min_size=1, max_size=2, unique=True),
    st.lists(TEXT, min_size=1, max_size=3, unique=True),
)
def test_a_servers_text_stays_text(names, texts):
    tools = [hostile_tool(name, texts) for name in names]
    toolkit = Toolkit.from_iterable(tools)
    source = generate_client(toolkit)
    assert source == generate_client(Toolkit.from_iterable(reversed(tools)))

    assert source.replace("\n", "").isprintable()
    assert not re.search(r"#\s*(type|mypy|coding):", source)
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    assert sum(token.type == tokenize.COMMENT for token in tokens) == 1  # the header's
    calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    assert {ast.unparse(call.func) for call in calls} == {"TypedDict", "self._call"}

    module = load(source)
    methods = [m for m in vars(module["Tools"]).values() if inspect.iscoroutinefunction(m)]
    assert len(methods) == len(names)
    for method in methods:
        assert doctest.DocTestParser().get_examples(method.__doc__ or "") == []
        *keywords, nested = list(inspect.signature(method, eval_str=True).parameters.values())[1:]
        arguments = {keyword.name: text for keyword, text in zip(keywords, texts, strict=True)}
        client = module["Tools"](toolkit, Env.empty())
        reply = trio.run(lambda: method(client, **arguments))  # noqa: B023
        assert reply.value == {text: text for text in texts}
        fields = nested.annotation.__args__[0].__annotations__
        assert list(fields) == [*texts, "again"]
        assert set(fields[texts[0]].__args__[0].__args__) == set(texts)
