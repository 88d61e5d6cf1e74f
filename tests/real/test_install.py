"""The main job from an installed copy, outside the checkout."""

import os
import shutil
import sys

import pytest
import trio

from tests.support.chat import calls, says
from tests.support.servers import socket_server

pytestmark = pytest.mark.real_server


async def as_wheel(project):
    await trio.run_process(["uv", "build", "--quiet"], cwd=project)
    [wheel] = (project / "dist").glob("*.whl")
    return wheel


async def as_git_url(project):
    env = {"PATH": os.environ["PATH"]}  # without the developer's git settings
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Copy"]):
        await trio.run_process(["git", *words], cwd=project, env=env)
    return f"git+{project.as_uri()}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
async def test_an_installed_command_runs_a_tool(package, tmp_path, pytestconfig):
    project, skipped = tmp_path / "project", shutil.ignore_patterns("__pycache__")
    shutil.copytree(pytestconfig.rootpath / "uaifx", project / "uaifx", ignore=skipped)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(pytestconfig.rootpath / name, project)
    installed = ["uv", "run", "--quiet", "--isolated", "--no-project", "--python", sys.executable]
    installed += ["--with", await package(project)]

    def answer(body):
        last = body["messages"][-1]
        if last["role"] == "tool":
            return says(f"There are {last['content']}.")
        return calls(("1", "count_primes", {"below": 100}))

    async with socket_server(answer) as server:
        command = ["uaifx", "run", "How many?", "--tools", "uaifx.cli.demo:toolkit"]
        command += ["--model", "openai-compatible:test", "--base-url", server.url]
        done = await trio.run_process([*installed, *command], cwd=tmp_path, capture_stdout=True)
    assert done.stdout == b"There are 25.\n"

    where = ["python", "-c", "import uaifx; print(*uaifx.__path__, end='')"]
    found = await trio.run_process([*installed, *where], cwd=tmp_path, capture_stdout=True)
    folder = trio.Path(os.fsdecode(found.stdout))
    assert folder.parent.name == "site-packages"
    assert await (folder / "py.typed").exists()
