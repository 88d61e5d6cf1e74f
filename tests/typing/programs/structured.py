"""Structured output keeps its type, and every wrapper is a LanguageModel."""

from dataclasses import dataclass
from typing import Any, Literal, assert_type

from uaifx import (
    AgentState,
    Client,
    Env,
    Fallback,
    Request,
    Retry,
    Schedule,
    Throttle,
    agent,
    generate_as,
    generate_structured,
    model,
)


@dataclass
class City:
    name: str


async def main(client: Client, request: Request) -> None:
    limited = Retry(Throttle(concurrency=2).wrap(client), Schedule.fixed(1))
    env = Fallback(limited, model("groq:m"), client, on={"quota"}).env
    assert_type(await generate_as(request, City).run(env), City)
    assert_type(await generate_as(request, list[City] | None).run(env), list[City] | None)
    assert_type(await generate_as(request, Literal["a", "b"]).run(env), Literal["a", "b"])
    assert_type((await generate_structured(request, int).run(env)).value, int)
    assert_type(await generate_as(request, {"type": "object"}).run(env), Any)
    typed = await agent(request, output=City, max_steps=3).drain().run(env)
    assert_type(typed.output, City | None)
    async with agent(request, output=list[City]).open(env) as run:
        assert_type(run.state.output, list[City] | None)
    states: list[AgentState] = [typed, await agent(request).drain().run(env)]
    assert states
    # rejected: argument LanguageModel
    await generate_as(request, City).run(Env.empty())
