"""A server on the official package. As a program, it speaks stdio."""

from typing import Annotated

import trio
from mcp import types
from mcp.server.mcpserver import Context, Elicit, ElicitationResult, Image, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

PNG = b"\x89PNG\r\n\x1a\n"


class Weather(BaseModel):
    city: str
    degrees: float


class Seat(BaseModel):
    row: int
    meal: str = "none"


class Card(BaseModel):
    number: str


def which_seat(flight: str) -> Elicit[Seat]:
    return Elicit(f"Which seat on {flight}?", Seat)


def which_card(seat: Annotated[Seat, Resolve(which_seat)]) -> Elicit[Card]:
    return Elicit(f"Which card for row {seat.row}?", Card)


def make_server():
    server = MCPServer("official", log_level="CRITICAL")
    cancelled = trio.Event()

    @server.tool(name="weather.now")
    async def weather(city: str) -> Weather:
        """The weather."""
        return Weather(city=city, degrees=7.5)

    @server.tool()
    async def count(ctx: Context, to: int) -> str:
        for step in range(1, to + 1):
            await ctx.report_progress(step, to, f"step {step}")
        return "counted"

    @server.tool()
    async def hang(ctx: Context) -> str:
        try:
            await ctx.report_progress(0)
            await trio.sleep_forever()
        finally:
            cancelled.set()

    @server.tool()
    async def wait_until_cancelled() -> str:
        await cancelled.wait()
        return "it was"

    @server.tool()
    async def refuse() -> str:
        raise ToolError("not today")

    @server.tool(structured_output=False)
    async def picture(size: int = 0):
        note = types.TextResourceContents(uri="note://1", text="a note")
        return [Image(data=PNG + bytes(size), format="png"), types.EmbeddedResource(resource=note)]

    @server.tool()
    async def book(
        flight: str, seat: Annotated[ElicitationResult[Seat], Resolve(which_seat)]
    ) -> str:
        return f"{flight}: {seat.data if seat.action == 'accept' else seat.action}"

    @server.tool()
    async def buy(flight: str, card: Annotated[Card, Resolve(which_card)]) -> str:
        return f"{flight}: {card}"

    @server.tool()
    async def learn(ctx: Context, name: str) -> None:
        server.add_tool(lambda: name, name=name)
        await ctx.notify_tools_changed()
        await ctx.session.send_tool_list_changed()

    @server.resource("note://today", description="What to do.")
    async def today() -> str:
        return "Buy milk."

    @server.resource("picture://{name}", mime_type="image/png")
    async def pictures(name: str) -> bytes:
        return PNG + name.encode()

    @server.prompt()
    async def review(code: str, tone: str = "kind") -> list[dict]:
        """Review some code."""
        return [
            {"role": "user", "content": f"Be {tone} about {code}"},
            {"role": "assistant", "content": "Gladly."},
        ]

    return server


if __name__ == "__main__":
    trio.run(make_server().run_stdio_async)
