"""Structured output keeps its type, and every wrapper is a LanguageModel."""

from dataclasses import dataclass
from typing import Literal, assert_type

from uaifx import (
    Client,
    Env,
    Fallback,
    Request,
    Retry,
    Schedule,
    Throttle,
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
    # rejected: argument LanguageModel
    await generate_as(request, City).run(Env.empty())
