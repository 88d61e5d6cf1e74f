"""What a model sends cannot get past a wallet, however it is spelled."""

import os
from pathlib import Path
from typing import NotRequired, TypedDict

import attrs
import pytest

from tests.tools.support import ENV, outcomes
from uaifx import Tool, ToolCall, ToolContext, Toolkit, middleware, tool
from uaifx.tools import Card, Glob, PathGlob, RequireApproval, Wallet, allow, deny


def holding(*rules):
    return ENV.with_policy(Wallet(Card(*rules)))


async def outcome(env, kit, name, input):
    kit = kit if isinstance(kit, Toolkit) else Toolkit.make(kit)
    return outcomes([await kit.call(env, name, input)])[0]


@tool
async def read(path: str = "/secret/key") -> str:
    return "ran"


@tool
async def wipe() -> str:
    return "wiped"


@tool
async def many(paths: list[str] | None = None) -> str:
    return "ran"


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([], "denied"),
        ([deny("wipe")], "denied"),
        ([allow("wipe")], "denied"),
        ([allow("re*")], "ran"),
        ([allow("read"), deny("*")], "denied"),
        ([allow("read", path="a")], "ran"),
        ([allow("*", path="a", other=1)], "denied"),
        ([allow("{read,wipe}")], "ran"),
        ([allow("read", path=Glob("[ab]"))], "ran"),
        ([allow("read", path=str.isupper)], "denied"),
        ([allow("read"), deny("*", other=Glob("*"))], "ran"),
    ],
)
async def test_only_what_is_allowed_and_not_denied_runs(rules, expected):
    assert await outcome(holding(*rules), read, "read", {"path": "a"}) == expected


async def test_cards_add_up_and_wallets_must_all_agree():
    either = ENV.with_policy(Wallet(Card(allow("read")), Card(allow("wipe"))))
    both = either.with_policy(Wallet(Card(allow("*"), deny("read"))))
    kit = Toolkit.make(read, wipe)
    assert [await outcome(either, kit, name, {}) for name in kit] == ["ran", "wiped"]
    assert [await outcome(both, kit, name, {}) for name in kit] == ["denied", "wiped"]


async def test_rules_see_final_names():
    kit = Toolkit.make_namespaced("fs", read)
    assert await outcome(holding(allow("read")), kit, "fs__read", {}) == "denied"
    assert await outcome(holding(allow("fs__*")), kit, "fs__read", {}) == "ran"


@attrs.frozen
class File:
    path: str = "/secret/key"


@attrs.frozen
class Link:
    url: str


class Loose(TypedDict):
    path: NotRequired[Path]


@tool
async def nested(source: Link | File | list[File], loose: Loose | None = None) -> str:
    return "ran"


async def anything(arguments):
    return "ran"


def raw(properties, **rest):
    schema = {"type": "object", "properties": properties, **rest}
    return Tool.make("raw", anything, parameters=schema)


PATH = {"type": "string", "default": "/secret/key"}
FILE = {"type": "object", "properties": {"path": PATH}}
DEFS = {"$defs": {"File": FILE, "Path": PATH}}
REF = {"$ref": "#/$defs/File"}


def tagged(tag, default):
    fields = {"kind": {"const": tag}, "path": {"type": "string", "default": default}}
    return {"type": "object", "properties": fields}


@pytest.mark.parametrize(
    ("one", "key", "input"),
    [
        (read, "path", {}),
        (read, "path", ""),
        (read, "path", {"path": None}),
        (read, "path", '{"path": "/secret/key"}'),
        (read, "path", {"path": "/public/../secret/key"}),
        (read, "path", {"path": "//secret/./key"}),
        (read, "path", {"path": "/SECRET/key"}),
        (read, "path", {"path": "/secret/key\0"}),
        (read, "path", {"path": "/public/" + "a/../" * 1000 + "b"}),
        (many, "paths", {"paths": ["/public/a", "/secret/key"]}),
        (many, "paths", {"paths": '["/public/a", "/secret/key"]'}),
        (nested, "source.path", {"source": {}}),
        (nested, "source.path", {"source": '{"path": "/secret/key"}'}),
        (nested, "source.path", {"source": [{"path": "/public/a"}, {}]}),
        (nested, "loose.path", {"source": {"url": "u"}, "loose": {"path": "/secret/key"}}),
        (raw({"path": PATH}), "path", {}),
        (raw({"path": PATH}), "path", {"path": None}),
        (raw({"path": {}}), "path", {"path": {"really": "/secret/key"}}),
        (raw({"paths": {"type": "array"}}), "paths", {"paths": '["/secret/key"]'}),
        (raw({"file.path": {"type": "string"}}), "file.path", {"file.path": "/secret/key"}),
        (raw({"path": {"$ref": "#/$defs/Path"}}, **DEFS), "path", {}),
        (raw({}, allOf=[REF], **DEFS), "path", {}),
        (raw({"file": REF | {"default": {}}}, **DEFS), "file.path", {}),
        (raw({"file": {"anyOf": [{"type": "null"}, REF]}}, **DEFS), "file.path", {"file": {}}),
        (raw({"files": {"type": "array", "items": REF}}, **DEFS), "files.path", {"files": [{}]}),
        (raw({"files": {"prefixItems": [REF]}}, **DEFS), "files.path", {"files": [{}]}),
        (
            raw({"file": {"oneOf": [tagged("a", "/public/a"), tagged("b", "/secret/key")]}}),
            "file.path",
            {"file": {"kind": "b"}},
        ),
    ],
    ids=lambda value: repr(value)[:50],
)
async def test_no_spelling_slips_past(one, key, input):
    blocklist = holding(allow("*"), deny("*", **{key: PathGlob("/secret/**")}))
    allowlist = holding(allow("*", **{key: PathGlob("/public/**")}))
    assert await outcome(holding(allow("*")), one, one.name, input) == "ran"
    assert await outcome(blocklist, one, one.name, input) == "denied"
    assert await outcome(allowlist, one, one.name, input) == "denied"


async def test_a_default_of_the_type_that_holds_it_comes_to_an_end():
    tree = raw({side: {"$ref": "#", "default": {}} for side in ("left", "right")})
    assert await outcome(holding(allow("*")), tree, "raw", {}) == "ran"


async def test_no_schema_makes_the_defaults_take_forever():
    def twice(level):
        return {"type": "string", "anyOf": [{"$ref": f"#/$defs/{level + 1}"} for _ in "ab"]}

    chain = {str(level): twice(level) for level in range(40)} | {"40": {}}
    deep = raw({"text": {"$ref": "#/$defs/0"}}, **{"$defs": chain})
    wide = raw({f"f{n}": {"$ref": "#", "default": {}} for n in range(200)})
    env = holding(allow("*"), deny("*", other=1))
    assert await outcome(env, deep, "raw", {}) == "ran"
    assert await outcome(holding(allow("raw")), wide, "raw", {}) == "ran"
    assert await outcome(env, wide, "raw", {}) == "execution_error"


@pytest.mark.parametrize(
    ("paths", "expected"), [([], "denied"), (None, "denied"), (["/public/a", "/public"], "ran")]
)
async def test_an_allow_rule_needs_something_to_match(paths, expected):
    env = holding(allow("many", paths=PathGlob("/public/**")))
    assert await outcome(env, many, "many", {"paths": paths}) == expected


@pytest.fixture
def public(tmp_path, monkeypatch):
    """The working folder. Beside it is `secret`, the home folder, to which `out` leads."""
    (tmp_path / "secret" / "deep").mkdir(parents=True)
    (public := tmp_path / "public").joinpath("a", "b").mkdir(parents=True)
    links = {
        "out": "../secret",
        "deep": "../secret/deep",
        "in": "a/b",
        "dangling": "../secret/new",
        "loop": "loop",
        "knot": "loop/../out",
    }
    for name, target in links.items():
        (public / name).symlink_to(target)
    monkeypatch.setenv("HOME", str(tmp_path / "secret"))
    monkeypatch.chdir(public)
    return public


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        *[(inside, "ran") for inside in ("x", ".", "in/new/file", "a/../x", "[x]?")],
        ("../secret/key", "denied"),
        ("out/key", "denied"),
        ("dangling", "denied"),
        ("deep/../key", "denied"),
        ("in/../../secret/key", "denied"),
        ("missing/../out/key", "denied"),
        ("knot/key", "denied"),
        ("~/key", "denied"),
        ("./~/key", "denied"),
    ],
)
async def test_paths_are_resolved(public, path, expected):
    allowlist = holding(allow("read", path=PathGlob(public / "**")))
    blocklist = holding(allow("read"), deny("read", path=PathGlob("~/**")))
    assert await outcome(allowlist, read, "read", {"path": path}) == expected
    assert await outcome(blocklist, read, "read", {"path": path}) == expected


async def test_swapping_a_granted_folder_for_a_link_does_not_move_the_grant(public):
    env = holding(allow("read", path=PathGlob("a/b/**")))
    assert await outcome(env, read, "read", {"path": "a/b/key"}) == "ran"
    (public / "a/b").rmdir()
    (public / "a/b").symlink_to(public.parent / "secret")
    assert await outcome(env, read, "read", {"path": "a/b/key"}) == "denied"


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("*.md", "x.md", "ran"),
        ("*.md", "b/x.md", "denied"),
        ("b/**/*.md", "b/x.md", "ran"),
        ("**/*.md", "/anywhere/x.md", "ran"),
        ("b/**", "bb/x", "denied"),
        ("x?.*", "xy.md", "ran"),
        ("*.{md,txt}", "x.txt", "ran"),
        ("b/", "b/x/y", "ran"),
        ("b", "b/x", "denied"),
        ("[id]/*", "[id]/x", "ran"),
    ],
)
async def test_wildcards_and_base(public, pattern, path, expected):
    env = holding(allow("read", path=PathGlob(pattern, base=public / "a")))
    os.chdir("/")
    assert await outcome(env, read, "read", {"path": path}) == expected


def rewriting(**changes):
    @middleware
    async def rewrite(ctx: ToolContext, call, next):
        return await next(attrs.evolve(call, **changes))

    return rewrite


@pytest.mark.parametrize("everywhere", [False, True])
@pytest.mark.parametrize(
    ("changes", "second", "done"),
    [
        ({"input": {"path": "b"}}, allow("read", path="b"), "ran"),
        ({"name": "wipe", "input": {}}, allow("wipe"), "wiped"),
    ],
)
async def test_a_rewrite_needs_grants_for_both_forms(everywhere, changes, second, done):
    first, layer, kit = allow("read", path="a"), rewriting(**changes), Toolkit.make(read, wipe)

    async def under(*rules):
        env = holding(*rules).with_middleware(layer) if everywhere else holding(*rules)
        wrapped = kit if everywhere else kit.wrap(layer, only=["read"])
        return await outcome(env, wrapped, "read", {"path": "a"})

    assert [await under(first), await under(second)] == ["denied", "denied"]
    assert await under(first, second) == done


async def test_revoking_reaches_derived_cards_and_calls_under_way():
    root = Card(allow("*"))
    leaf = root.derive(allow("read")).derive()

    @middleware
    async def revoking(ctx: ToolContext, call, next):
        root.revoke()
        return await next(call)

    env, kit = ENV.with_policy(Wallet(leaf)), Toolkit.make(read, wipe)
    assert [await outcome(env, kit, name, {}) for name in kit] == ["ran", "denied"]
    assert await outcome(env, kit.wrap(revoking), "read", {}) == "denied"
    assert leaf.revoked


async def test_a_pattern_that_raises_lets_nothing_through():
    env = holding(allow("read"), deny("read", path=lambda path: 1 / 0))
    assert await outcome(env, read, "read", {}) == "execution_error"


async def test_signals_and_interactions_need_a_grant_too():
    kit = Toolkit.make(Tool.signal("stop"), Tool.signal("go"), Tool.interaction("ask"))
    batch = kit.run([ToolCall(name, name) for name in kit], intercept=True)
    events = await batch.collect().run(holding(allow("go")))
    assert {e.result.name: outcomes([e.result])[0] for e in events} == {
        "stop": "denied",
        "go": "Received.",
        "ask": "denied",
    }


@pytest.mark.parametrize(
    ("policy", "offered"),
    [
        (Wallet(Card(allow("search"))), True),
        (Wallet(Card(allow("read"))), False),
        (Wallet(Card(allow("*", query="x"))), False),
        (Wallet(Card(allow("*"), deny("search", query="x"))), False),
        (Wallet(Card(allow("*"), deny("read", path="x"))), True),
        (RequireApproval(lambda call: call.name == "read" and call.input["path"] == "x"), True),
        (RequireApproval(lambda call: call.name == "search"), False),
        (RequireApproval(lambda call: call.input.get("query") == "x"), False),
        (RequireApproval(lambda call: "x" in str(call.input)), False),
        (RequireApproval(lambda call: isinstance(call.input, dict) and "q" in call.input), False),
    ],
)
def test_a_provider_tool_is_offered_only_if_all_its_calls_are_permitted(policy, offered):
    kit = Toolkit.make(read, Tool.provider("search", provider="p"))
    names = [one.name for one in kit.offered(ENV.with_policy(policy))]
    assert names == ["read", "search"][: 1 + offered]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: allow("read", path="/tmp/*"), "PathGlob"),
        (lambda: allow("read", path=["a"]), "plain value"),
        (lambda: allow("read", path=anything), "sync function"),
        (lambda: allow("read", path=str), "sync function"),
        (lambda: PathGlob("*/../x"), "after a wildcard"),
        (lambda: Card("read"), "takes rules"),
        (lambda: Wallet(allow("read")), "takes cards"),
        (lambda: ENV.with_policy(Card()), "such as a Wallet"),
        (lambda: RequireApproval(anything), "sync function"),
        (lambda: tool(lambda: None, name="t", needs_approval=anything), "sync function"),
    ],
)
def test_a_rule_that_would_not_do_what_it_says_is_refused(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()
