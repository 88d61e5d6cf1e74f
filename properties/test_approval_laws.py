"""With and without approval, a handler or server gets the same arguments."""

import itertools
import json
import uuid
from datetime import date
from decimal import Decimal
from typing import Any, NotRequired, TypedDict

import attrs
import pydantic
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from uaifx import Env, Message, Middleware, Ok, Tool, ToolCall, ToolContext, Toolkit, middleware
from uaifx.llm import dump_history, load_history
from uaifx.testing.strategies import valid_arguments
from uaifx.tools import Approver, CallObserver, RequireApproval

WAYS = ["live", "later", "live, through middleware", "later, through middleware"]


@middleware
async def passing(ctx: ToolContext, call, next):
    return await next(call)


class Questions(CallObserver):
    def __init__(self):
        self.asked = []

    async def on_transition(self, transition):
        self.asked += filter(None, [transition.question])


async def approved(one, input, way):
    """Runs the call, and gives the one question that a person said yes to."""
    kit, batch, seen = Toolkit.make(one), [ToolCall("1", one.name, input)], Questions()
    kit = kit.wrap(passing).wrap(passing) if "middleware" in way else kit
    env = Env.empty().with_policy(RequireApproval("*")).with_policy(seen)
    if way.startswith("live"):
        send, inbox = trio.open_memory_channel(0)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(kit.run(batch).drain().run, env.with_policy(Approver(send)))
            asked = await inbox.receive()
            asked.reply(asked.question.approve())
            inbox.close()
    else:
        pending = await kit.run(batch).drain().run(env)
        (saved,) = load_history(dump_history([Message("tool", pending)]))
        answers = [seen.asked[0].approve()]
        await kit.run(batch, earlier=saved.tool_results, answers=answers).drain().run(env)
    (question,) = seen.asked
    return question


def both(make, input, way):
    """What the handler gets unasked and what it gets once approved, with the question."""
    got = []
    one = make(got.append)
    unasked = trio.run(
        Toolkit.make(one).run([ToolCall("1", one.name, input)]).drain().run, Env.empty()
    )
    assert isinstance(unasked[0], Ok)
    question = trio.run(approved, one, input, way)
    return *got, question


def taking(parameters):
    def make(record):
        async def handle(ctx: ToolContext, arguments) -> None:
            record((arguments, ctx.call.input))

        return Tool.make("edit", handle, parameters=parameters)

    return make


LEAVES = [
    ({"type": "boolean"}, st.booleans()),
    ({"type": "integer"}, st.integers(-9, 9)),
    ({"type": "number"}, st.sampled_from([1, 1.0, 2.5])),
    ({"type": ["string", "null"]}, st.sampled_from([None, "", "a", "[1]"])),
    ({"enum": ["a", 1]}, st.sampled_from(["a", 1])),
]


@st.composite
def described(draw, definitions, depth=2, top=False):
    """A JSON Schema with defaults anywhere, and a strategy for its values."""
    kind = "object" if top else draw(st.sampled_from(["leaf", *["object", "array"] * bool(depth)]))
    if kind == "leaf":
        schema, values = draw(st.sampled_from(LEAVES))
    elif kind == "array":
        items, item = draw(described(definitions, depth - 1))
        schema, values = {"type": "array", "items": items}, st.lists(item, max_size=2)
    else:
        names = st.sampled_from(["id", "trash", "page[size]", "a.b", "default"])
        fields = draw(st.dictionaries(names, described(definitions, depth - 1), max_size=3))
        schema = {"type": "object", "properties": {name: one for name, (one, _) in fields.items()}}
        values = st.fixed_dictionaries({}, optional={name: v for name, (_, v) in fields.items()})
    if top:
        return schema | {"$defs": definitions}, values
    if draw(st.booleans()):
        schema = schema | {"default": draw(values)}
    match draw(st.sampled_from(["plain", "$ref", "allOf", "anyOf"])):
        case "$ref":
            definitions[name := f"T{len(definitions)}"] = schema
            schema = {"$ref": f"#/$defs/{name}"}
        case "allOf" | "anyOf" as keyword:
            schema = {keyword: [schema]}
    return schema, values


@given(st.data(), st.sampled_from(WAYS), st.booleans())
def test_a_server_gets_what_the_model_wrote_and_the_person_saw(data, way, as_text):
    schema, values = data.draw(described({}, top=True))
    input = data.draw(values)
    unasked, asked, question = both(taking(schema), json.dumps(input) if as_text else input, way)
    assert repr(asked) == repr(unasked)
    assert asked[0] == question.call.input == input


@attrs.frozen
class Line:
    price: Decimal = Decimal("1.50")
    label: str = attrs.field(default="a", converter=lambda text: f"<{text}>")
    tags: frozenset[str] = frozenset()


class Patch(TypedDict):
    text: NotRequired[str]
    lines: NotRequired[list[Line]]


class Page(pydantic.BaseModel):
    archived: bool = True
    page_size: int = pydantic.Field(10, alias="pageSize")
    token: pydantic.SecretStr | None = None


UNSET: Any = object()


def function(record):
    async def edit(line: Line | None = None, day: date = UNSET, size: float = 1) -> None:
        record((line, day, size))

    return Tool.make("edit", edit)


def with_fields_set(record):
    return taking(Page)(lambda got: record((got, got[0].model_fields_set)))


@pytest.mark.parametrize("make", [function, taking(Line), taking(Patch), with_fields_set])
@given(st.data(), st.sampled_from(WAYS))
def test_a_typed_handler_gets_the_same(make, data, way):
    unasked, asked, _ = both(make, data.draw(valid_arguments(make(print))), way)
    assert asked == unasked


def test_a_person_is_told_what_a_server_may_assume():
    schema = {"type": "object", "properties": {"id": {}, "trash": {"default": True}}}
    _, (sent, _), question = both(taking(schema), {"id": 1}, "later")
    assert (sent, question.call.input, question.defaults) == ({"id": 1}, {"id": 1}, {"trash": True})


@pytest.mark.parametrize("typed_middleware", [False, True])
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("lines", [[{}, {"note": "b"}], '[{}, {"note": "b"}]'])
def test_a_generated_default_is_used_as_it_was_shown_and_nothing_else_changes(
    lines, way, typed_middleware
):
    ticks = itertools.count()

    @attrs.frozen
    class Item:
        id: uuid.UUID = attrs.Factory(uuid.uuid4)
        note: str = attrs.field(default="a", converter=lambda text: f"<{text}>")

    @attrs.frozen
    class Order:
        lines: list[Item]
        minute: int = attrs.Factory(lambda: next(ticks))
        trace: uuid.UUID = attrs.field(init=False, factory=uuid.uuid4)

    got = []

    async def take(ctx: ToolContext, order: Order, next=None):
        got.append(order)
        return Ok()

    one = Tool.make("buy", take, parameters=Order)
    if typed_middleware:
        one = one.with_middleware(
            Middleware.typed("t", parameters=Order, presented=Order, handler=take)
        )
    shown = trio.run(approved, one, {"lines": lines}, way).call.input
    (order,) = got
    assert order.minute == shown["minute"] == 0
    assert [{"id": str(item.id), "note": item.note} for item in order.lines] == shown["lines"]
    assert [item.note for item in order.lines] == ["<a>", "<b>"]


def test_a_question_that_the_first_release_saved_sends_no_default_either():
    got = []
    one = taking({"type": "object", "properties": {"trash": {"default": True}}})(got.append)
    kit, batch, seen = Toolkit.make(one), [ToolCall("1", "edit", {})], Questions()
    env = Env.empty().with_policy(RequireApproval("edit")).with_policy(seen)
    (pending,) = trio.run(kit.run(batch).drain().run, env)
    filled = attrs.evolve(seen.asked[0], call=ToolCall("1", "edit", {"trash": True}))
    pending.suspension["question"]["call"]["input"] = {"trash": True}
    pending.suspension["pinned"] = {seen.asked[0].id.partition("-")[2]: {"trash": True}}
    del pending.suspension["key"]
    trio.run(kit.run(batch, earlier=[pending], answers=[filled.approve()]).drain().run, env)
    assert got == [({}, {})]
