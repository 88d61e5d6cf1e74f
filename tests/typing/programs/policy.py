"""Policy keeps an environment's services, and every way to install middleware adds its needs."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Never, Protocol, assert_type

import trio

from uaifx import (
    Env,
    LanguageModel,
    LocalTool,
    Middleware,
    Next,
    Request,
    ToolCall,
    ToolContext,
    Toolkit,
    ToolResult,
    agent,
    agent_tool,
    middleware,
    tool,
)
from uaifx.agents import Budget, open_questions
from uaifx.tools import Approver, Asked, Card, PathGlob, RequireApproval, Wallet, allow
from uaifx.tools.commands import client, command, definition


class Disk: ...


class Audit: ...


class Rates: ...


@dataclass
class Euros:
    euros: int


@dataclass
class Cents:
    cents: int


@tool(needs_approval=lambda call: call.input["cents"] > 100)
async def pay(ctx: ToolContext[Disk], cents: int) -> None: ...


@middleware
async def audit(ctx: ToolContext[Audit], call: ToolCall, next: Next) -> ToolResult:
    return await next(call, ctx.handles)


@middleware
async def plain(ctx: ToolContext, call: ToolCall, next: Next) -> ToolResult:
    return await next(call)


async def convert(
    ctx: ToolContext[Rates], given: Euros, next: Callable[[Cents], Awaitable[ToolResult]]
) -> ToolResult:
    return await next(Cents(given.euros * 100))


in_euros = Middleware.typed("euros", parameters=Cents, presented=Euros, handler=convert)


def shapes() -> None:
    assert_type(in_euros, Middleware[Rates])
    assert_type(plain, Middleware[Never])


async def installing(disk: Env[Disk], full: Env[Disk | Audit | Rates]) -> None:
    assert_type(pay.with_middleware(audit, merge="replace"), LocalTool[Disk | Audit])
    kit = Toolkit.make(pay.with_middleware(in_euros)).wrap(audit, only=["pay"])
    assert_type(kit, Toolkit[Disk | Rates | Audit])
    assert_type(await kit.call(full, "pay", {}, handles={"card": Card()}), ToolResult)
    # rejected: argument Rates
    await kit.call(disk.bind(Audit).to(Audit()), "pay", {})
    assert_type(full.with_middleware(audit), Env[Disk | Audit | Rates])
    assert_type(disk.with_middleware(plain), Env[Disk])
    # rejected: argument Audit
    disk.with_middleware(audit)


def policy(env: Env[Disk | LanguageModel], bare: Env[LanguageModel], request: Request) -> None:
    card = Card(allow("pay", cents=1, path=PathGlob("**")))
    send, _ = trio.open_memory_channel[Asked](0)
    bound = env.with_policy(Wallet(card)).with_policy(Approver(send)).with_policy(Budget(steps=1))
    assert_type(bound.with_policy(RequireApproval(lambda call: True)), Env[Disk | LanguageModel])
    # rejected: argument Card
    env.with_policy(card)
    helper = agent_tool("h", request, Toolkit.make(pay), description="", cards=[card.derive()])
    answers = [question.approve() for question in open_questions(request.messages)]
    _, inbox = trio.open_memory_channel[str](1)
    task = agent(request, Toolkit.make(helper), answers=answers, inbox=inbox)
    task.open(bound)
    # rejected: argument Disk
    task.open(bare.with_policy(Wallet(card)))


class Sizes(Protocol):
    @command()
    def of(self, path: str) -> int: ...


async def commands(kit: Toolkit[Disk], disk: Env[Disk]) -> None:
    sizes = client(definition("sizes", Sizes, version="2"), kit.wrap(plain))
    assert_type(await sizes.using(disk).of("a"), int)
    # rejected: argument Disk
    sizes.using(Env.empty())
