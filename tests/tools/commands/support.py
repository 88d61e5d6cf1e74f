from dataclasses import dataclass
from typing import Protocol

import attrs

from uaifx import Env, ToolContext
from uaifx.tools.commands import Stdio, client, command, definition

ENV = Env.empty()


@dataclass
class Missing(Exception):
    path: str


@attrs.define
class Locked(Exception):
    path: str


class Busy(Exception): ...


@attrs.frozen
class Count:
    size: int


class Job(Protocol):
    @command(stdin=True, stdout=True, stderr=True, errors=Missing | Locked | Busy, output_limit=100)
    def run(self, path: str = "a") -> Count:
        """Does a job."""


JOB = definition("job", Job, version="1.2")


def kit_of(work, *layers):
    """`work(io)` is the handler, and gives the count."""

    @Job.run.handler
    async def run(ctx: ToolContext, io: Stdio, path: str = "a") -> Count:
        return Count(await work(io) or 0)

    kit = JOB.implement(run)
    for layer in layers:
        kit = kit.wrap(layer)
    return kit


def api_of(work, *layers, env=ENV):
    return client(JOB, kit_of(work, *layers)).using(env)


async def copy(io):
    size = 0
    async for chunk in io.stdin:
        await io.stdout.send_all(chunk)
        size += len(chunk)
    return size


def raising(error, after=b""):
    async def work(io):
        await io.stdout.send_all(after)
        raise error

    return work
