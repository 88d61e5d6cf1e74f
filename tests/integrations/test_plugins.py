import sys

import pytest

from uaifx import Env, Request, ToolCall
from uaifx.integrations.plugins import (
    Plugin,
    PluginError,
    discover,
    load_agent,
    load_middleware,
    load_tools,
)
from uaifx.testing import ScriptedModel

SOURCE = """
import functools
from uaifx import Toolkit, agent, tool
from uaifx.tools.builtin import redact

@tool
async def who() -> str:
    return __name__

kit = Toolkit.make(who)
several = [who, kit.namespace("n")]
clashing = [who, kit]
hush = redact("demo")
helper = functools.partial(agent, toolkit=kit)

def not_an_agent(request):
    return "text"

async def waits(request):
    pass
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a distribution on a path that has no others."""
    others = [folder for folder in sys.path if "-packages" not in folder]
    monkeypatch.setattr(sys, "path", others)

    def install(name, source=SOURCE, version="1.0", **groups):
        folder, module = tmp_path / f"{name}{version}", name.lower().replace("-", "_")
        info = folder / f"{module}-{version}.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        sections = (f"[uaifx.{kind}]\n{lines}\n" for kind, lines in groups.items())
        (info / "entry_points.txt").write_text("".join(sections))
        (folder / f"{module}.py").write_text(source)
        monkeypatch.setattr(sys, "path", [str(folder), *sys.path])

    yield install
    for name in [name for name in sys.modules if name.startswith("demo_")]:
        del sys.modules[name]


def test_none_installed(install):
    install("demo-a", other="x = demo_a:kit")
    assert discover() == []
    with pytest.raises(PluginError, match=r"No package publishes 'x'.*Installed: none"):
        load_tools("x")
    with pytest.raises(ValueError, match="tools, agents, middleware"):
        discover("tool")


def test_listing_imports_nothing(install):
    install("demo-a", tools="z = demo_a:kit", agents="helper = demo_a:helper")
    install("demo-b", "raise SystemExit", version="2.5", middleware="hush = demo_b:hush")
    assert discover() == [
        Plugin("agents", "helper", "demo-a", "1.0", "demo_a:helper"),
        Plugin("middleware", "hush", "demo-b", "2.5", "demo_b:hush"),
        Plugin("tools", "z", "demo-a", "1.0", "demo_a:kit"),
    ]
    assert [plugin.name for plugin in discover("tools")] == ["z"]
    assert not {"demo_a", "demo_b"} & set(sys.modules)


@pytest.mark.parametrize(
    ("target", "names"), [("who", ["who"]), ("kit", ["who"]), ("several", ["who", "n__who"])]
)
def test_tools_load_as_a_toolkit(install, target, names):
    install("demo-a", tools=f"x = demo_a:{target}")
    assert list(load_tools("x")) == names


async def test_all_three_kinds_work(install):
    install("demo-a", tools="x=demo_a:kit", agents="x=demo_a:helper", middleware="x=demo_a:hush")
    hush = load_middleware("x")
    assert (await load_tools("x").call(Env.empty(), "who", {})).value == "demo_a"
    model = ScriptedModel(ToolCall("1", "who"), "Done.")
    task = load_agent("x")(Request(model.model, prompt="Who?"))
    async with task.open(model.env.with_middleware(hush)) as run:
        results = [event.result.value async for event in run if hasattr(event, "result")]
    assert (results, run.state.text) == (["<redacted>_a"], "Done.")


@pytest.mark.parametrize(
    ("load", "target", "message"),
    [
        (load_tools, "demo_a:hush", "must be a tool"),
        (load_tools, "demo_a", "holds a module"),
        (load_tools, "demo_a:clashing", "Duplicate tool name"),
        (load_tools, "demo_a:gone", "no attribute 'gone'"),
        (load_tools, "demo_gone:kit", "No module named"),
        (load_tools, "demo a/kit", "module:attribute"),
        (load_middleware, "demo_a:who", "must be a Middleware"),
        (load_agent, "demo_a:kit", "holds a Toolkit"),
        (load_agent, "demo_a:who", "holds a LocalTool"),
        (load_agent, "demo_a:waits", "plain function"),
        (lambda name: load_agent(name)(None), "demo_a:not_an_agent", "returned a str"),
    ],
)
def test_a_wrong_target(install, load, target, message):
    install("demo-a", **dict.fromkeys(["tools", "agents", "middleware"], f"x = {target}"))
    with pytest.raises(PluginError, match=f"'x' of 'demo-a'.*{message}"):
        load("x")


@pytest.mark.parametrize(
    ("source", "cause"),
    [("def (", SyntaxError), ("raise SystemExit(2)", SystemExit), ("1/0", ZeroDivisionError)],
)
def test_a_module_that_fails(install, source, cause):
    install("demo-a", source, tools="x = demo_a:kit")
    with pytest.raises(PluginError, match=f"'demo-a'.*{cause.__name__}") as caught:
        load_tools("x")
    assert isinstance(caught.value.__cause__, cause)


async def test_two_packages_with_one_name(install):
    install("demo-a", tools="x = demo_a:kit")
    install("demo-b", tools="x = demo_b:kit")
    with pytest.raises(PluginError, match="'demo-a' and 'demo-b'"):
        load_tools("x")
    assert not {"demo_a", "demo_b"} & set(sys.modules)
    chosen = discover()[1]
    assert (await load_tools(chosen).call(Env.empty(), "who", {})).value == "demo_b"
    with pytest.raises(PluginError, match=r"not in uaifx\.middleware"):
        load_middleware(chosen)


def test_a_shadowed_copy_is_no_clash(install):
    install("Demo_A", version="1.0", tools="x = demo_a:kit\nold = demo_a:kit")
    install("demo-a", version="2.0", tools="x = demo_a:kit")
    assert [(plugin.name, plugin.version) for plugin in discover()] == [("x", "2.0")]


def test_damaged_metadata_hides_only_its_own_package(install, caplog):
    install("demo-a", tools="x = demo_a:kit")
    install("demo-b", tools="no equals sign")
    assert [plugin.distribution for plugin in discover()] == ["demo-a"]
    assert "demo-b" in caplog.text
