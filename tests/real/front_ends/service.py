"""A whole service: FastAPI on uvicorn, a Pydantic tool on aiosqlite, an MCP server and a store.

Its arguments are a listening socket's descriptor and the model's URL.
"""

import socket
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import aiosqlite
import fastapi
import pydantic
import uvicorn

from uaifx import Client, Request, ToolContext, Toolkit, agent, model, service, tool
from uaifx.integrations.asgi import RunResponse, read_chat
from uaifx.integrations.asyncio import from_asyncio, open_guest
from uaifx.integrations.mcp import StdioServer, connect
from uaifx.store import open_store


class Refund(pydantic.BaseModel):
    order_id: int = pydantic.Field(alias="orderId")
    euros: float = pydantic.Field(gt=0)


@tool(needs_approval=True)
@from_asyncio
async def refund(ctx: ToolContext[aiosqlite.Connection], wanted: Refund) -> Refund:
    """Pay an order back."""
    database = service(ctx, aiosqlite.Connection)
    await ctx.emit("paying")
    await database.execute("insert into refunds values (?, ?)", [wanted.order_id, wanted.euros])
    await database.commit()
    return wanted


@asynccontextmanager
async def lifespan(app):
    stock = StdioServer(sys.executable, [str(Path(__file__).with_name("stock.py"))], cwd=Path.cwd())
    async with aiosqlite.connect("shop.db") as database, open_guest() as guest:
        await database.execute("create table if not exists refunds (id, euros)")
        client = await guest.enter(Client())
        yield {
            "guest": guest,
            "env": client.env.bind(aiosqlite.Connection).to(database),
            "servers": await guest.enter(connect({"stock": stock})),
            "store": await guest.enter(open_store("chats.db")),
        }


app = fastapi.FastAPI(lifespan=lifespan)


@app.post("/chat")
async def chat(http: fastapi.Request):
    state = http.state
    chat = await read_chat(http, "ai-sdk", state.store, prefix="acme/")
    toolkit = Toolkit.compose(Toolkit.make(refund), await state.guest.call(state.servers.toolkit))
    request = Request(model("openai-compatible:m", base_url=sys.argv[2]), messages=chat.messages)
    run = agent(request, toolkit, journal=chat.journal, answers=chat.answers)
    return RunResponse(run, state.env, reply_to=chat)


if __name__ == "__main__":
    server = uvicorn.Server(uvicorn.Config(app, ws="none", log_level="warning"))
    server.run([socket.socket(fileno=int(sys.argv[1]))])
