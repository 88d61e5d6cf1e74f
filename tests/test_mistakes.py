"""Likely slips with arguments are refused where they are made, with what to write instead."""

import pathlib

import pytest

from uaifx import (
    Client,
    Context,
    Emit,
    Env,
    Fallback,
    Request,
    Route,
    Schedule,
    Secret,
    Timeouts,
    agent,
    dump_history,
    effect,
    gather,
    generate_as,
    layer,
    load_history,
    model,
    stream,
    stream_turn,
    user,
)
from uaifx.testing import ScriptedModel

MODEL = ScriptedModel.model
REQUEST = Request(MODEL, prompt="Hi")


@effect
async def work(ctx: Context) -> None: ...


@stream
async def numbers(ctx: Context, emit: Emit[int]) -> None: ...


@layer
async def name(ctx: Context) -> str:
    return "name"


async def is_even(number):
    return number % 2 == 0


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: numbers().filter(is_even), "filter takes a sync"),
        (lambda: numbers().map(is_even), "map takes a sync"),
        (lambda: work().retry(Schedule.fixed(1), on=lambda error: True), "exception class"),
        (lambda: work().retry(Schedule.fixed(1), on=[OSError]), "exception class"),
        (lambda: gather(work, work), "Call an @effect"),
        (lambda: Env.empty().provide(name), "Call a @layer"),
        (lambda: name().then(name), "Call a @layer"),
        (lambda: name().merge(name), "Call a @layer"),
        (lambda: Secret(None), "not a NoneType"),
        (lambda: model(None), "provider:id"),
        (lambda: model("groq:m", limits=4096), r"Limits\("),
        (lambda: model("groq:m", capabilities={"images": False}), r"Capabilities\("),
        (lambda: Timeouts(stall=None), "math.inf"),
        (lambda: Request(MODEL, output_schema={"type": "object"}), "OutputSchema"),
        (lambda: Request(MODEL, output_schema=int), "generate_as"),
        (lambda: Request(MODEL, max_tokens="100"), "max_tokens takes a whole number"),
        (lambda: REQUEST.evolve(temperature="0.2"), "temperature takes a number"),
        (lambda: Client().prepare("Hi"), "Expected a Request"),
        (lambda: Client().stream("Hi"), "Expected a Request"),
        (lambda: Route(ScriptedModel(), MODEL).stream("Hi"), "Expected a Request"),
        (lambda: stream_turn("Hi"), "Expected a Request"),
        (lambda: generate_as("Hi", int), "Expected a Request"),
        (lambda: agent(REQUEST, max_steps=None), "max_steps and concurrency"),
        (lambda: Route(ScriptedModel(), "groq:m"), r"model\("),
        (lambda: Fallback(ScriptedModel(), "groq:m"), r"model\("),
        (lambda: load_history(pathlib.Path("saved.json")), "text or bytes"),
        (lambda: load_history({"format": "uaifx.history"}), "text or bytes"),
    ],
)
def test_a_wrong_type(mistake, words):
    with pytest.raises(TypeError, match=words):
        mistake()


def test_a_history_loads_from_a_database_drivers_memoryview():
    assert load_history(memoryview(dump_history([user("Hi")]).encode())) == (user("Hi"),)
