"""A rule does what it seems to say, or is refused with an error that names it."""

import re
from typing import Literal

import pytest

from tests.support.runs import ask
from tests.tools.support import ENV
from tests.tools.test_permissions import anything, holding, nested, outcome, raw, read
from uaifx import Tool, ToolContext, Toolkit, agent, tool
from uaifx.testing import ScriptedModel
from uaifx.tools import Glob, InvalidRule, PathGlob, RequireApproval, allow, deny

SECRET = PathGlob("/secret/**")


@tool
async def load(
    file_path: str = "a", lines: int = 1, mode: Literal["text", "bytes"] = "text"
) -> str:
    return "ran"


@tool
async def get_price(tags: dict[str, str] | None = None) -> str:
    return "ran"


KIT = Toolkit.make(
    load,
    nested,
    get_price,
    load.renamed("fs__delete_file"),
    raw({"file_path": {"type": "string"}}),
)


@pytest.mark.parametrize(
    ("rule", "problem"),
    [
        (deny("load", path=SECRET), "load has no argument 'path' (it has file_path, lines, mode)"),
        (allow("load", path=SECRET), "no argument 'path'"),
        (deny("raw", path=SECRET), "no argument 'path'"),
        (deny("fs__*", name="x"), "no argument 'name'"),
        (deny("*", path=SECRET), "does not guard load"),
        (deny("*", filename=SECRET), "does not guard load"),
        (deny("*", filePath="x"), "does not guard load"),
        (deny("*", lines="1"), "never '1'"),
        (deny("nested", **{"source.pth": SECRET}), "(it has url, path)"),
        (deny("nested", source=SECRET), "takes object"),
        (deny("load", **{"file_path.name": "x"}), "no argument"),
        (deny("load", lines="100"), "takes integer as 'lines', never '100'"),
        (deny("load", lines=True), "never True"),
        (deny("load", lines=Glob("1*")), "takes integer"),
        (deny("load", mode="binary"), "takes ['text', 'bytes']"),
        *(
            (deny(name), "does not guard fs__delete_file")
            for name in ("fs", "delete_file", "delete_*", "fs.delete_file", "FS__deleteFile")
        ),
        *((deny(name), "does not guard load") for name in ("laod", "Load", "loads", "fs2__load")),
        *((deny(name), "does not guard fs__delete_file") for name in ("delete", "file_delete")),
        (deny("mcp__fs__delete_file"), "does not guard fs__delete_file"),
        (deny("load_file"), "does not guard load"),
    ],
    ids=str,
)
async def test_a_rule_that_does_not_fit_the_tools_is_refused(rule, problem):
    with pytest.raises(InvalidRule, match=f"^{re.escape(repr(rule))}.*{re.escape(problem)}"):
        await KIT.call(holding(allow("*"), rule), "get_price", {})


@pytest.mark.parametrize(
    "rules",
    [
        [deny("wipe"), deny("set_price"), deny("db__*", table="x"), deny("*", url="x")],
        [deny("get_price", **{"tags.any": "x"}), deny("load", lines=2.0, mode="bytes")],
        [deny("nested", **{"source.path": SECRET, "loose": None})],
        [deny("*", path=SECRET), deny("*", file_path=SECRET)],
        [deny("delete_file"), allow("fs__delete_file")],
    ],
    ids=str,
)
async def test_rules_for_other_toolkits_are_no_mistake(rules):
    assert await outcome(holding(allow("*"), *rules), KIT, "get_price", {}) == "ran"


async def test_a_rule_that_names_the_function_and_not_the_tool_is_refused():
    env = ENV.with_policy(RequireApproval("load"))
    with pytest.raises(InvalidRule, match="does not guard fetch"):
        await Toolkit.make(load.renamed("fetch")).call(env, "fetch", {})


async def test_an_agent_is_refused_before_it_asks_its_model():
    model = ScriptedModel("Hello.")
    env = model.env.with_policy(RequireApproval("load", path=SECRET))
    with pytest.raises(InvalidRule, match=r"RequireApproval\('load', path="):
        await agent(ask(), KIT).drain().run(env)
    assert not model.requests


async def test_the_tools_of_sub_agents_and_of_callers_count():
    inner = Toolkit.make(read.renamed("fs__load"))

    async def delegate(ctx: ToolContext) -> str:
        return await outcome(ctx, inner, "fs__load", {})

    kit = Toolkit.make(load, tool(delegate, inner=inner), Tool.provider("loader", provider="p"))
    assert await outcome(holding(allow("*"), deny("load")), kit, "delegate", {}) == "ran"
    with pytest.raises(InvalidRule, match="fs__load has no argument"):
        await kit.call(holding(allow("*"), deny("fs__load", file="x")), "load", {})
    assert kit.matching("*load*") == ["load", "fs__load"]
    with pytest.raises(InvalidRule, match=r"'fs' matches no tool. Did you mean fs__load\?"):
        kit.matching("fs")


@pytest.mark.parametrize(("lines", "expected"), [(1, "ran"), (101, "denied")])
async def test_approval_can_be_required_by_a_rule(lines, expected):
    env = ENV.with_policy(RequireApproval("load", lines=lambda lines: lines > 100))
    assert await outcome(env, KIT, "load", {"lines": lines}) == expected


@pytest.fixture
def project(tmp_path, monkeypatch):
    (project := tmp_path / ".work" / "project [1]").joinpath("keys", "old").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(project))
    monkeypatch.chdir(project)
    return project


@pytest.mark.parametrize(
    "pattern",
    [
        *("**/*.{pem,key}", "**/*.{crt, pem}", "{keys,certs}/**", "**/*.[pk]e[my]", "**/?.pem"),
        *(
            "*.pem",
            "a.pem",
            "old",
            "old/",
            "keys",
            "keys/",
            "./keys/",
            "keys/*",
            "**/keys",
            "**/.*/",
        ),
        *("~/keys", "**/KEYS/**", "{project}/keys/**", "/**/*.pem", "**/[^b].pem"),
    ],
)
async def test_the_ways_in_which_people_write_paths_deny(project, pattern):
    glob = PathGlob(pattern.replace("{project}", str(project)))
    env = holding(allow("*"), deny("read", path=glob))
    path = ".git/config" if pattern == "**/.*/" else "keys/old/a.pem"
    for spelled in (path, f"./x/../{path}", f"$HOME/{path}", (project / path).as_uri()):
        assert await outcome(env, read, "read", {"path": spelled}) == "denied"
    if pattern != "**/.*/":  # which includes .work
        assert await outcome(env, read, "read", {"path": "notes.txt"}) == "ran"


@pytest.mark.parametrize(
    "pattern", [".env", "./.env", Glob("*/.env"), Glob("*.env"), PathGlob("**/.*")], ids=str
)
async def test_text_that_is_a_path_is_denied_as_one(project, pattern):
    env = holding(allow("*"), deny("read", path=pattern))
    paths = [".env", "keys/../.env", "~/.ENV", "keys/a"]
    assert [await outcome(env, read, "read", {"path": one}) for one in paths] == [
        *["denied"] * 3,
        "ran",
    ]


async def test_denying_the_working_folder_itself_leaves_its_files(project):
    env = holding(allow("*"), deny("read", path="."), deny("read", path=PathGlob("/")))
    paths = ["keys/..", "//", "keys/a"]
    assert [await outcome(env, read, "read", {"path": one}) for one in paths] == [
        *["denied"] * 2,
        "ran",
    ]


@pytest.mark.parametrize(("path", "expected"), [("/a/x", "ran"), ("/a/../secret", "denied")])
async def test_a_text_glob_allows_no_way_out_of_its_folder(path, expected):
    env = holding(allow("read", path=Glob("/{a,b}/*")))
    assert await outcome(env, read, "read", {"path": path}) == expected


@pytest.mark.parametrize(
    "pattern",
    [
        *("", "keys\\*", r".*\.pem$", "$HOME/.ssh/**", "${HOME}/x", "%APPDATA%/x", "C:/keys/**"),
        *("file:///keys/**", "!keys/**", "*.@(pem|key)", "{home}/keys", "*.{pem", "*.pem,*.key"),
        *("*.pem *.key", " keys/**", "keys/**\n", "keys/**.pem", "{a,b}" * 9),
        *(".*.pem$", ".+[.]pem", "'*.pem'"),
    ],
)
def test_a_path_in_another_syntax_is_refused(pattern):
    with pytest.raises(InvalidRule, match=re.escape(repr(pattern))):
        PathGlob(pattern)


@pytest.mark.parametrize("pattern", ["^https?://evil", ".*evil.*", ".*evil$"])
def test_a_regular_expression_is_refused_as_a_glob(pattern):
    with pytest.raises(InvalidRule, match="regular expression"):
        Glob(pattern)


@pytest.mark.parametrize("name", ["", "Bash(rm *)", "read, write", "read|write", "fs__.*", "read "])
@pytest.mark.parametrize("make", [allow, deny, RequireApproval])
def test_a_name_that_no_tool_can_have_is_refused(make, name):
    with pytest.raises(InvalidRule, match="can match no tool"):
        make(name)


def test_a_tool_in_place_of_its_name_is_refused():
    with pytest.raises(TypeError, match="name of a tool"):
        deny(read)


@pytest.mark.parametrize("verdict", [anything, lambda path: (False for _ in path)])
async def test_a_function_whose_answer_is_always_true_allows_nothing(verdict):
    env = holding(allow("read", path=lambda path: verdict(path)))
    assert await outcome(env, read, "read", {}) == "execution_error"
