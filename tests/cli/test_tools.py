import sys
from importlib.metadata import version

import pytest
import trio

from tests.cli.harness import uaifx
from uaifx import Env, Ok, tool_call
from uaifx.cli.demo import toolkit
from uaifx.encoding import RECORDS_VERSION


async def test_the_listing():
    result = await uaifx("tools", "kit:look", "--tools", "kit:search")
    assert result.out.startswith("look (local)\n  Look in the store.\n  requires: Store\n")
    assert '"type": "object"' in result.out
    assert "search (provider)" in result.out
    assert "hunter2" not in result.out


async def test_the_listing_as_json():
    lines = (await uaifx("tools", "--json", "kit:echo", "kit:done", "kit:ask")).lines
    assert [line["kind"] for line in lines] == ["local", "signal", "interaction"]
    assert {line["version"] for line in lines} == {RECORDS_VERSION}
    assert lines[0]["parameters"]["required"] == ["text"]


@pytest.mark.parametrize("spec", ["signal:echo", "signal.py:echo", "far/app/tools.py:echo"])
async def test_modules_in_awkward_places(project, spec):
    (project / "signal.py").write_text("from kit import echo")
    (package := project / "far" / "app").mkdir(parents=True)
    (package / "__init__.py").write_text("from kit import echo")
    (package / "tools.py").write_text("from . import echo")
    assert (await uaifx("tools", spec)).out.startswith("echo (local)")


async def test_version_and_help():
    assert (await uaifx("--version")).out == f"uaifx {version('uaifx')}\n"
    assert "--history FILE" in (await uaifx("chat", "--help")).out


async def test_the_demo_counts_primes():
    known = {0: 0, 2: 0, 3: 1, 5: 2, 10: 4, 97: 24, 98: 25, 1_000_000: 78498}
    calls = [tool_call(str(below), "count_primes", {"below": below}) for below in known]
    async with toolkit.run(calls).open(Env.empty()) as run:
        async for _ in run:
            pass
    assert {int(r.call_id): r.value for r in run.state if isinstance(r, Ok)} == known


@pytest.mark.real_server
async def test_the_embedded_model_answers_from_the_demo_tool():
    command = [sys.executable, "-m", "uaifx", "run", "--tools", "uaifx.cli.demo:toolkit"]
    done = await trio.run_process(
        [*command, "How many primes are below 250000?"], capture_stdout=True
    )
    assert b"22044" in done.stdout
