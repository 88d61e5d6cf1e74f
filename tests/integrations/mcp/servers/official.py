"""A server on the official package. As a program, it speaks stdio."""

import trio
from mcp import types
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

PNG = b"\x89PNG\r\n\x1a\n"


class Weather(BaseModel):
    city: str
    degrees: float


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

    return server


if __name__ == "__main__":
    trio.run(make_server().run_stdio_async)
