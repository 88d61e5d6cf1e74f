"""What the worker processes serve. Each effect is a line in the file `effects`."""

import os
import time

import trio

from uaifx import Context, LanguageModel, Request, ToolContext, Toolkit, layer, tool, tool_call
from uaifx.integrations.temporal import durable
from uaifx.testing import ScriptedModel


def note(what):
    with open("effects", "a") as file:
        file.write(f"{what} {os.getpid()}\n")


async def take_effect(ctx):
    note(ctx.call.id)
    while not await trio.Path("go").exists():  # noqa: ASYNC110
        await trio.sleep(0.5)
    return os.getpid()


@tool
async def reserve(ctx: ToolContext) -> None:
    note(ctx.call.id)


@tool
async def charge(ctx: ToolContext) -> int:
    return await take_effect(ctx)


@tool(idempotent=True)
async def look_up(ctx: ToolContext) -> int:
    return await take_effect(ctx)


@tool(needs_approval=True)
async def refund(ctx: ToolContext) -> str:
    note(ctx.call.id)
    return "refunded"


@tool
async def wait(ctx: ToolContext) -> int:
    try:
        return await take_effect(ctx)
    except trio.Cancelled:
        note("cancelled")
        raise


@tool
async def freeze(ctx: ToolContext) -> None:
    note(ctx.call.id)
    time.sleep(3600)  # noqa: ASYNC251  # the mistake that the test is about


@tool(idempotent=True)
async def keyed(ctx: ToolContext) -> int:
    note(f"key-{ctx.idempotency_key}")
    return await take_effect(ctx)


def reply(request):
    """The prompt is a name, then the tools of each turn: `7 reserve charge,look_up`."""
    name, *turns = request.messages[0].text.split()
    step = len(request.messages) // 2
    note(f"{name}-turn{step}")
    if step == len(turns):
        return "Done."
    return [tool_call(f"{name}-{one}", one) for one in turns[step].split(",")]


@layer
async def scripted(ctx: Context) -> LanguageModel:
    return ScriptedModel(reply)


kit = Toolkit.make(reserve, charge, look_up, refund, wait, freeze, keyed)
agents = durable("shop", Request(ScriptedModel.model), kit)
