"""A definition types its handlers and its client, and handlers carry what they need."""

from dataclasses import dataclass
from typing import Protocol, assert_type

from uaifx import Env, Tool, ToolContext, Toolkit
from uaifx.tools.commands import Stdio, client, command
from uaifx.tools.shell import Refused, Shell, TimedOut, bash, bash_definition


class Disk: ...


class Clock: ...


@dataclass
class Missing(Exception):
    path: str


class TooBig(Exception): ...


class Files(Protocol):
    @command(stdout=True, errors=Missing | TooBig)
    def cat(self, path: str, *, limit: int = 10) -> int: ...

    @command()
    def age(self, path: str) -> float: ...


files = Tool.definition("files", Files, version="1.2")


@Files.cat.handler
async def cat(ctx: ToolContext[Disk], io: Stdio, path: str, *, limit: int = 10) -> int:
    await io.stdout.send_all(path.encode())
    return limit


@Files.age.handler
async def age(ctx: ToolContext[Clock], io: Stdio, path: str) -> float:
    return 1.0


async def takes_bytes(ctx: ToolContext, io: Stdio, path: bytes) -> float:
    return 1.0


async def gives_text(ctx: ToolContext, io: Stdio, path: str) -> str:
    return path


# rejected: argument bytes
Files.age.handler(takes_bytes)
# rejected: argument str
Files.age.handler(gives_text)

kit = files.implement(cat, age)
assert_type(kit, Toolkit[Disk | Clock])


async def calls(env: Env[Disk | Clock], poor: Env[Disk]) -> None:
    api = Tool.client(files, kit).using(env)
    assert_type(await api.cat("a", limit=1), int)
    assert_type(await api.age(path="a").result(cards=[]), float)
    collected = await api.cat("a").collect(stdin=b"", limit=10)
    assert_type(collected.result, int)
    if collected.failure is not None:
        assert_type(collected.failure.error, Missing | TooBig | None)
    if (failure := (await api.age("a").collect()).failure) is not None:
        assert_type(failure.error, None)
    async with api.cat("a").open() as running:
        assert_type(await running.result(), int)

    # rejected: argument Clock
    Tool.client(files, kit).using(poor)
    # rejected: argument str
    await api.cat(1)
    # rejected: argument int
    await api.cat("a", limit="1")
    # rejected: attribute remove
    api.remove("a")
    # rejected: attribute upper
    (await api.cat("a")).upper()
    # rejected: argument Card
    await api.cat("a").result(cards=3)


async def scripts(env: Env[Shell]) -> None:
    ran = await client(bash_definition, bash).using(env).run("ls", timeout=5).collect()
    assert_type(ran.result.exit_code, int)
    if ran.failure is not None:
        assert_type(ran.failure.error, TimedOut | Refused | None)
    # rejected: argument Shell
    client(bash_definition, bash).using(Env.empty())
