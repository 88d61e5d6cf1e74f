"""Pydantic makes the schemas of its own types and validates them, wherever a type is taken."""

import dataclasses
from collections.abc import Iterable
from datetime import date
from typing import Annotated, Any, Literal, NotRequired, Protocol, TypedDict

import attrs
import jsonschema
import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, Field, HttpUrl, SecretStr

from tests.support.runs import ask
from uaifx import (
    Ok,
    Request,
    Tool,
    Toolkit,
    agent,
    generate_as,
    model,
    open_questions,
    tool,
    tool_call,
)
from uaifx.client import Client
from uaifx.effect import Env
from uaifx.encoding import value_json
from uaifx.llm import OutputSchema
from uaifx.testing import ScriptedModel
from uaifx.tools import Card, Middleware, Question, ToolContext, Wallet, allow, deny
from uaifx.tools.commands import Stdio, client, command, definition
from uaifx.tools.schema import SchemaMismatch, UnsupportedType, codec_for, describe


class Line(BaseModel):
    sku: str = Field(alias="productId", pattern="^[A-Za-z]+$")
    count: int = Field(1, gt=0)

    @pydantic.field_validator("sku")
    @classmethod
    def in_stock(cls, sku):
        if sku == "gone":
            raise ValueError("it is sold out")
        return sku.upper()


class Order(BaseModel):
    """What to send."""

    lines: list[Line]
    parent: "Order | None" = None


@pydantic.dataclasses.dataclass
class Window:
    start: date = Field(alias="from")


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]
    age: int


@attrs.frozen
class Parcel:
    orders: dict[str, Order]
    window: Window | None = None


async def result_of(one, arguments, env=None):
    calls = [tool_call("1", one.name, arguments)]
    (result,) = await Toolkit.make(one).run(calls).drain().run(env or Env.empty())
    return result


def test_a_model_has_pydantics_own_schema():
    assert codec_for(Line).schema == Line.model_json_schema()


def test_aliases_and_validators_hold_inside_other_types():
    codec = codec_for(list[Parcel])
    sent = [{"orders": {"a": {"lines": [{"productId": "x"}]}}, "window": {"from": "2025-01-31"}}]
    jsonschema.validate(sent, codec.schema)
    (parcel,) = codec.decode(sent)
    assert (parcel.orders["a"].lines[0].sku, parcel.window.start) == ("X", date(2025, 1, 31))
    assert codec.decode(codec.encode([parcel])) == [parcel]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"productId": "gone"}, "order.lines[0].productId: Value error, it is sold out"),
        ({"productId": "a", "count": 0}, "order.lines[0].count: Input should be greater than 0"),
        ({"sku": "a"}, "order.lines[0].productId: Field required"),
        ({"productId": None}, "order.lines[0].productId: Field required"),
    ],
)
async def test_errors_reach_the_model_with_their_paths(line, message):
    @tool
    async def send(order: Order) -> None: ...

    result = await result_of(send, {"order": {"lines": [line]}})
    assert result.kind == "input_validation_error"
    assert message in result.reason


def test_the_usual_slips_are_forgiven():
    sloppy = '{"lines": "[{\\"productId\\": \\"a\\", \\"count\\": null}]"}'
    assert codec_for(list[Order]).decode([sloppy]) == [Order(lines=[Line(productId="a")])]


def test_a_strict_model_takes_json_and_nothing_looser():
    class Visit(BaseModel, strict=True):
        day: date
        guests: int

    assert codec_for(Visit).decode({"day": "2025-01-31", "guests": 2}).day == date(2025, 1, 31)
    with pytest.raises(SchemaMismatch, match="guests"):
        codec_for(Visit).decode({"day": "2025-01-31", "guests": "2"})


def test_unions():
    tagged = codec_for(Annotated[Cat | Dog, Field(discriminator="kind")])
    for codec in (tagged, codec_for(Cat | Dog | int)):
        assert codec.decode({"kind": "dog", "age": "3"}) == Dog(kind="dog", age=3)
        assert codec.encode(Dog(kind="dog", age=3)) == {"kind": "dog", "age": 3}
        with pytest.raises(SchemaMismatch, match=r"^age: "):
            codec.decode({"kind": "dog", "age": "old"})


def test_two_models_of_one_name_keep_their_own_schemas():
    def holder(kind):
        return pydantic.create_model("Holder", item=(pydantic.create_model("Item", x=kind), ...))

    schema = codec_for(tuple[holder(int), holder(str)]).schema
    validator = jsonschema.Draft202012Validator(schema)
    assert validator.is_valid([{"item": {"x": 1}}, {"item": {"x": "a"}}])
    assert not validator.is_valid([{"item": {"x": 1}}, {"item": {"x": 1}}])
    assert not validator.is_valid([{"item": {"x": "a"}}, {"item": {"x": "a"}}])


async def test_field_on_parameters():
    @tool
    async def search(
        text: Annotated[str, Field(description="What to find."), AfterValidator(str.strip)],
        site: HttpUrl,
        since: int = Field(alias="from", ge=2000),
        page: int = Field(1, gt=0, description="From 1."),
        tags: list[str] = Field(default_factory=list),  # noqa: B008
        size: Annotated[int, Field(le=50)] = 10,
    ) -> list[Any]:
        return [text, site.host, since, page, tags, size]

    schema = search.arguments.schema
    assert schema["required"] == ["text", "site", "from"]
    assert schema["properties"]["text"]["description"] == "What to find."
    assert schema["properties"]["page"] == {
        "type": "integer",
        "exclusiveMinimum": 0,
        "description": "From 1.",
        "default": 1,
    }
    good = {"text": " a ", "site": "https://example.com", "from": 2001}
    assert (await result_of(search, good)).value == ["a", "example.com", 2001, 1, [], 10]
    for name, wrong in {"page": 0, "size": 51, "from": 1999, "site": "x"}.items():
        assert f"{name}: " in (await result_of(search, good | {name: wrong})).reason


def test_field_in_a_plain_dataclass_and_on_an_attrs_class():
    @attrs.frozen
    class Stop:
        city: str

    @dataclasses.dataclass
    class Trip:
        stops: Annotated[list[Stop], Field(min_length=1, description="In order.")]
        nights: int = Field(2, alias="nightsEach")

    codec = codec_for(Trip)
    assert codec.schema["properties"]["stops"]["description"] == "In order."
    assert codec.decode({"stops": [{"city": "Oslo"}]}) == Trip([Stop("Oslo")], 2)
    assert codec.encode(Trip([Stop("Oslo")], 3)) == {"stops": [{"city": "Oslo"}], "nightsEach": 3}
    with pytest.raises(SchemaMismatch, match="stops: "):
        codec.decode({"stops": []})


class Account(BaseModel):
    name: str = Field(serialization_alias="userName")
    password: SecretStr
    note: str = Field("", exclude=True)

    @pydantic.computed_field
    @property
    def initial(self) -> str:
        return self.name[0]


@pytest.mark.parametrize("declared", [Account, Any])
async def test_a_result_is_the_models_dump(declared):
    @tool
    async def whoami() -> declared:
        return Account(name="Ann", password="hunter2", note="private")

    dump = {"userName": "Ann", "password": "**********", "initial": "A"}
    assert (await result_of(whoami, {})).value == dump
    jsonschema.validate(dump, whoami.output.schema)


@pytest.mark.parametrize(("kind", "value"), [(Line, {}), (Annotated[int, Field(gt=0)], 0)])
def test_a_wrong_result_is_a_mismatch(kind, value):
    with pytest.raises(SchemaMismatch):
        codec_for(kind).encode(value)


async def test_rules_see_what_the_handler_gets_under_the_names_in_the_schema():
    async def register(account: Account) -> str:
        return account.note

    one = Tool.make("register", register, parameters=Account)
    env = Env.empty().with_policy(Wallet(Card(allow("register"), deny("register", note="x"))))
    given = {"name": "Ann", "password": "p"}
    assert (await result_of(one, given | {"note": "y"}, env)).value == "y"
    assert (await result_of(one, given | {"note": "x"}, env)).kind == "denied"


async def test_approval_changes_no_argument():
    class Login(BaseModel):
        password: SecretStr
        amount: Annotated[int, AfterValidator(lambda euros: euros * 100)]

    @tool(needs_approval=True)
    async def pay(login: Login) -> str:
        return f"{login.password.get_secret_value()} {login.amount}"

    call = tool_call("1", "pay", {"login": {"password": "p", "amount": 2}})
    scripted, kit = ScriptedModel(call, "Paid."), Toolkit.make(pay)
    state = await agent(ask(), kit).drain().run(scripted.env)
    answers = [question.approve() for question in open_questions(state.history)]
    resumed = Request(scripted.model, messages=state.history)
    state = await agent(resumed, kit, answers=answers).drain().run(scripted.env)
    assert state.history[2].parts == (Ok("p 200", call_id="1", name="pay"),)


async def test_signals_answers_and_structured_output():
    line = {"productId": "a"}
    pick = Tool.interaction("pick", parameters=Cat, answer=Line)
    kit = Toolkit.make(Tool.signal("done", parameters=Line), pick)
    scripted = ScriptedModel(tool_call("1", "pick", {"kind": "cat"}), tool_call("2", "done", line))
    state = await agent(ask(), kit).drain().run(scripted.env)
    (question,) = open_questions(state.history)
    resumed = Request(scripted.model, messages=state.history)
    answers = [question.answer(Line(productId="b"))]
    state = await agent(resumed, kit, answers=answers).drain().run(scripted.env)
    assert state.history[2].parts[0].value == {"productId": "B", "count": 1}
    assert state.signals[0].value == Line(**line)

    scripted = ScriptedModel('{"productId": "gone"}', '{"productId": "a"}')
    assert await generate_as(ask(), Line).run(scripted.env) == Line(**line)
    assert "sold out" in scripted.requests[1].messages[-1].text


@pytest.mark.parametrize("name", ["openai:gpt-5", "anthropic:claude-sonnet-4-5", "gemini:gemini-3"])
def test_providers_take_the_schema_natively(name):
    schema = OutputSchema("lines", codec_for(pydantic.create_model("M", x=list[Line])).schema)
    prepared = Client().prepare(Request(model(name), prompt="Go.", output_schema=schema))
    assert "productId" in str(prepared.target)


def test_what_pydantic_cannot_describe_is_refused_at_once():
    class Opaque(BaseModel, arbitrary_types_allowed=True):
        lock: type(iter(()))

    def use(thing: Opaque): ...

    with pytest.raises(UnsupportedType, match=r"use\.thing: Pydantic cannot describe"):
        describe(use)


class Search(BaseModel):
    text: str


class PagedSearch(Search):
    limit: int


class Defaults(BaseModel):
    verbose: bool = False


@pytest.mark.parametrize(
    ("kind", "sent", "value"),
    [
        (Search | PagedSearch, {"text": "a", "limit": 3}, PagedSearch(text="a", limit=3)),
        (Search | PagedSearch | None, {"text": "a", "limit": "3"}, PagedSearch(text="a", limit=3)),
        (list[Defaults] | list[Search], [{"text": "a"}], [Search(text="a")]),
        (Defaults | Parcel, {"orders": {}}, Parcel({})),
        (dict[pydantic.PositiveInt, int], {"1": 2}, {1: 2}),
        (dict[Annotated[str, Field(min_length=2)], int], {"ab": 2}, {"ab": 2}),
    ],
)
def test_unions_and_keys_lose_no_field(kind, sent, value):
    codec = codec_for(kind)
    assert codec.decode(sent) == value == codec.decode(codec.encode(value))


class Renamed(BaseModel, extra="forbid"):
    first: int = Field(validation_alias="in", serialization_alias="out")
    city: str = Field("", validation_alias=pydantic.AliasPath("stops", 1, "city"))
    password: SecretStr
    note: str = Field("", exclude=True)

    @pydantic.computed_field
    @property
    def double(self) -> int:
        return 2 * self.first


class Packed(BaseModel):
    text: pydantic.Base64Str
    numbers: pydantic.Json[list[int]]


class Price(BaseModel):
    cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]


RENAMED = {"in": 1, "stops": [None, {"city": "Oslo"}], "password": "p", "note": "n"}


@pytest.mark.parametrize(
    "value", [Renamed(**RENAMED), Packed(text="aGk=", numbers="[1]"), pydantic.RootModel[int](1)]
)
def test_a_model_that_is_sent_on_arrives_as_it_is(value):
    codec = codec_for(list[type(value)])
    for sent in (codec.encode_input([value]), codec_for(Any).encode_input([value])):
        jsonschema.validate(sent, codec.schema)
        assert codec.decode(sent) == [value]


def test_a_model_that_its_validators_would_change_again_is_not_sent_on():
    codec = codec_for(Price)
    with pytest.raises(SchemaMismatch, match="as a dict"):
        codec.encode_input(Price(cents=2))
    assert codec.decode(codec.encode_input({"cents": 2})).cents == 200


def test_a_result_that_is_read_back_is_the_same_or_refused():
    class Total(BaseModel):
        sum: int = Field(0, serialization_alias="total")

    def read_back(value):
        @tool
        async def give() -> type(value): ...

        return give.output.decode(give.output.encode(value))

    assert read_back(Line(productId="a")) == Line(productId="a")
    for value in (Total(sum=5), Price(cents=2)):
        with pytest.raises(SchemaMismatch, match="same value"):
            read_back(value)


def test_the_schema_has_an_alias_path_where_pydantic_looks_for_it():
    fields = codec_for(Renamed).schema["properties"]
    assert "city" not in fields
    assert fields["stops"]["prefixItems"][1]["properties"]["city"]["type"] == "string"


@pytest.mark.parametrize(
    ("kind", "sent", "encoded"),
    [
        (Annotated[list[str], pydantic.BeforeValidator(str.split)], "a b", ["a", "b"]),
        (Annotated[int, Field(lt=3), AfterValidator(lambda n: 2 * n)], 2, 4),
        (pydantic.Json[list[int]], "[1]", [1]),
    ],
)
def test_no_validator_runs_on_its_own_output(kind, sent, encoded):
    codec = codec_for(kind)
    assert codec.encode(codec.decode(sent)) == encoded


def test_a_validators_type_error_reaches_the_model():
    with pytest.raises(SchemaMismatch, match="split"):
        codec_for(Annotated[list[str], pydantic.BeforeValidator(str.split)]).decode(["a"])


async def test_rules_can_judge_bytes_that_are_no_text():
    @tool
    async def size(data: pydantic.Base64Bytes) -> int:
        return len(data)

    env = Env.empty().with_policy(Wallet(Card(allow("size"), deny("size", data="x"))))
    assert (await result_of(size, {"data": "/w=="}, env)).value == 1


def test_all_that_a_field_says_of_a_parameter_holds():
    class Options(TypedDict):
        size: NotRequired[Annotated[int, Field(alias="pageSize")]]

    def book(
        options: Options,
        start: int = 3,
        end: int = Field(default_factory=lambda given: given["start"] + 1),
        day: date = Field("2025-01-31", validate_default=True),  # noqa: B008
        guests: int = Field(1, validation_alias=pydantic.AliasChoices("people", "heads")),
    ): ...

    codec = describe(book).arguments
    decoded = codec.decode({"options": {"pageSize": 5}, "heads": 2})
    assert decoded == {"options": {"size": 5}, "end": 4, "day": date(2025, 1, 31), "guests": 2}
    with pytest.raises(SchemaMismatch, match="two of its names"):
        codec.decode({"options": {}, "heads": 2, "people": 3})


async def test_an_excluded_field_of_a_dataclass_stays_out_of_results_and_progress():
    @dataclasses.dataclass
    class User:
        name: Annotated[str, Field(serialization_alias="userName")]
        token: str = Field(exclude=True)

    @pydantic.dataclasses.dataclass
    class Step:
        name: str
        token: str = Field(exclude=True)

    @tool
    async def whoami() -> User:
        return User("Ann", "private")

    assert (await result_of(whoami, {})).value == {"userName": "Ann"}
    assert value_json(Step("one", "private")) == {"name": "one"}


def test_a_lazy_field_is_refused_since_a_rule_would_use_it_up():
    with pytest.raises(UnsupportedType, match="use a list"):
        codec_for(pydantic.create_model("Lazy", items=Iterable[int]))


class Sum(BaseModel):
    kind: Literal["sum"]
    of: "Sum | Negation | int"


class Negation(BaseModel):
    kind: Literal["negation"]
    of: "Sum | Negation | int"


class Tagged(BaseModel):
    kind: Literal["sum"]
    of: "Annotated[Tagged | Cat, Field(discriminator='kind')]"


def test_a_recursive_union_cannot_take_exponential_time():
    def nested(depth, leaf):
        return {"kind": "sum", "of": nested(depth - 1, leaf)} if depth else leaf

    assert codec_for(list[Sum]).decode([nested(8, 1)] * 200)
    assert codec_for(Tagged).decode(nested(50, {"kind": "cat"}))
    with pytest.raises(SchemaMismatch, match="no discriminator"):
        codec_for(Sum).decode(nested(50, 1))


async def test_a_model_arrives_whole_through_a_command_middleware_and_an_answer():
    class Vault(Protocol):
        @command()
        def keep(self, entry: Renamed) -> None: ...

    @Vault.keep.handler
    async def keep(ctx: ToolContext, io: Stdio, entry: Renamed) -> None:
        arrived.append(entry)

    async def note(entry: Renamed) -> None:
        arrived.append(entry)

    async def pass_on(ctx: ToolContext, entry, next):
        return await next(entry)

    arrived, entry = [], Renamed(**RENAMED)
    vault = definition("vault", Vault, version="1")
    await client(vault, vault.implement(keep)).using(Env.empty()).keep(entry)
    typed = Middleware.typed("same", parameters=Renamed, presented=Renamed, handler=pass_on)
    kit = Toolkit.make(Tool.make("note", note, parameters=Renamed)).wrap(typed)
    await kit.call(Env.empty(), "note", RENAMED)
    codec = codec_for(Renamed)
    question = Question("interaction", tool_call("1", "ask"), codec.schema)
    arrived.append(codec.decode(question.answer(entry).value))
    assert arrived == [entry] * 3
