"""A toolkit to serve. As a program, it speaks stdio."""

import os
import sys
from dataclasses import dataclass

import trio
import trio.testing

from uaifx import Document, Env, Image, ToolContext, ToolFailure, Toolkit, service, tool
from uaifx.integrations.mcp import McpProgress, serve_stdio
from uaifx.tools import Card, Wallet, allow, middleware


@dataclass
class Sum:
    total: int


@tool(idempotent=True)
async def add(a: int, b: int) -> Sum:
    """Add two numbers."""
    return Sum(a + b)


@tool
async def count(ctx: ToolContext) -> str:
    await ctx.emit("first")
    await ctx.emit({"step": 2})
    await ctx.emit(McpProgress(9, 10))
    return "counted"


@tool
async def hang(ctx: ToolContext[trio.Event]) -> str:
    try:
        await ctx.emit("hanging")
        await trio.sleep_forever()
    finally:
        service(ctx, trio.Event).set()


@tool
async def wait_until_cancelled(ctx: ToolContext[trio.Event]) -> str:
    await service(ctx, trio.Event).wait()
    return "it was"


@tool
async def files() -> list[Image | Document]:
    return [Image(b"png", "image/png"), Document(b"pdf", "application/pdf", name="a b.pdf")]


@tool
async def fail(openly: bool) -> str:
    raise ToolFailure("not today") if openly else RuntimeError("the password is hunter2")


@tool
async def noisy() -> str:
    print("stray", end="", flush=True)
    os.write(1, b"stray")
    return "quiet"


@tool
async def forbidden() -> str:
    return "ran"


@tool(needs_approval=True)
async def risky() -> str:
    return "ran"


@middleware
async def round_up(ctx: ToolContext, call, next):
    if call.input == {"a": 99, "b": 0}:
        call = type(call)(call.id, call.name, {"a": 100, "b": 0})
    return await next(call)


toolkit = Toolkit.from_iterable(
    [add, count, hang, wait_until_cancelled, files, fail, noisy, forbidden, risky]
)


def make_env():
    wallet = Wallet(Card(*(allow(name) for name in toolkit if name != "forbidden")))
    env = Env.empty().bind(trio.Event).to(trio.Event())
    return env.with_policy(wallet).with_middleware(round_up)


async def main():
    print("printed before serving")
    env = make_env()
    async with trio.open_nursery() as nursery:
        if "--until-cancelled" in sys.argv:
            nursery.start_soon(cancel, nursery.cancel_scope)
        await serve_stdio(toolkit, env)


async def cancel(scope):
    await trio.testing.wait_all_tasks_blocked()
    scope.cancel()


if __name__ == "__main__":
    trio.run(main)
