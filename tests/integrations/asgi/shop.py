"""A FastAPI service with a store, for either server and either front end."""

import operator
from contextlib import AsyncExitStack, asynccontextmanager

import attrs
import trio
from fastapi import FastAPI
from fastapi import Request as HttpRequest

from tests.support.runs import ask
from tests.support.web import hosting
from uaifx import Request, Tool, ToolContext, Toolkit, agent, agent_tool, tool, tool_call
from uaifx.encoding import Show
from uaifx.integrations.asgi import RunResponse, chat_messages, read_chat
from uaifx.integrations.asyncio import open_guest
from uaifx.store import open_store
from uaifx.testing import ScriptedModel
from uaifx.tools import Question


@attrs.define
class Shop:
    scripted: ScriptedModel
    show: Show
    refunded: list = attrs.Factory(list)
    is_open: bool = False
    """Until it is, the tool `wait` waits."""
    store: object = None
    http: object = None
    call: object = operator.call

    def toolkit(self):
        @tool(needs_approval=True)
        async def refund(order: int) -> str:
            self.refunded.append(order)
            return "private receipt"

        @tool
        async def wait(ctx: ToolContext) -> str:
            await ctx.emit("waiting")
            while not self.is_open:  # noqa: ASYNC110
                await trio.sleep(0.005)
            return "waited"

        @tool
        async def quiet(ctx: ToolContext) -> object:
            """Asks about a call that no event has told of."""
            if ctx.resumed:
                return ctx.resumed.answers[0].approved
            return ctx.suspend([Question("approval", tool_call("0", "wire", {"euros": 5}))], None)

        clerk = agent_tool("clerk", ask(), Toolkit.make(refund), description="Does refunds.")
        size = Tool.interaction("size", description="Asks for a size.", answer=int)
        return Toolkit.make(refund, wait, quiet, clerk, size)

    def app(self, path):
        @asynccontextmanager
        async def lifespan(app):
            async with AsyncExitStack() as stack:
                enter = stack.enter_async_context
                if not trio.lowlevel.in_trio_task():
                    guest = await enter(open_guest())
                    enter, self.call = guest.enter, guest.call
                self.store = await enter(open_store(path))
                yield

        app, env, toolkit = FastAPI(lifespan=lifespan), self.scripted.env, self.toolkit()

        def journal_of(http, id):
            return self.store.journal(f"{http.headers.get('tenant', 'ann')}/{id}")

        @app.post("/{front_end}")
        async def chat(http: HttpRequest, front_end: str):
            prefix = journal_of(http, "").id
            chat = await read_chat(http, front_end, self.store, prefix=prefix, max_bytes=2**20)
            request = Request(ask().model, system="Ours.", messages=chat.messages)
            run = agent(request, toolkit, journal=chat.journal, answers=chat.answers)
            return RunResponse(run, env, reply_to=chat, show=self.show)

        @app.post("/{format}/{id}/say")
        async def say(http: HttpRequest, format: str, id: str):
            journal = journal_of(http, id)
            run = agent(ask(), toolkit, journal=journal)
            return RunResponse(run, env, journal=journal, format=format)

        @app.get("/{format}/{id}/stream")
        async def rejoin(http: HttpRequest, format: str, id: str):
            return RunResponse(journal_of(http, id).follow(), env, format=format, show=self.show)

        @app.get("/{front_end}/{id}/messages")
        async def messages(http: HttpRequest, front_end: str, id: str):
            return await chat_messages(journal_of(http, id), front_end, show=self.show)

        @app.post("/{front_end}/{id}/stop")
        async def stop(http: HttpRequest, id: str):
            await self.call(journal_of(http, id).cancel)

        return app


@asynccontextmanager
async def open_shop(folder, *replies, server="hypercorn", show=None):
    shop = Shop(ScriptedModel(*replies), show or Show())
    async with hosting(shop.app(folder / "chats.db"), server) as shop.http:
        yield shop
