"""What a user writes first."""

from dataclasses import dataclass
from typing import assert_type

from uaifx import (
    Client,
    Message,
    Request,
    TextDelta,
    ToolContext,
    Toolkit,
    agent,
    model,
    service,
    tool,
)


@dataclass
class Weather:
    rain: bool


class Forecasts:
    async def now(self, city: str) -> Weather:
        return Weather(city == "Oslo")


@tool
async def weather(ctx: ToolContext[Forecasts], city: str) -> Weather:
    """Current weather for a city."""
    await ctx.emit(f"asking about {city}")
    return await service(ctx, Forecasts).now(city)


async def main() -> None:
    async with Client() as client:
        env = client.env.bind(Forecasts).to(Forecasts())
        request = Request(model("anthropic:claude-sonnet-4-5"), prompt="Umbrella in Oslo?")
        async with agent(request, Toolkit.make(weather)).open(env) as run:
            async for event in run:
                match event:
                    case TextDelta(text=text):
                        print(text, end="")
        assert_type(run.state.history, tuple[Message, ...])


async def without_bind(client: Client, request: Request) -> None:
    # rejected: argument Forecasts
    async with agent(request, Toolkit.make(weather)).open(client.env):
        pass


async def without_tools(client: Client, request: Request) -> None:
    async with agent(request).open(client.env), agent(request, Toolkit.make()).open(client.env):
        pass
