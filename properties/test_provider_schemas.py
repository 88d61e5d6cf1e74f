"""Any valid schema reaches each provider in a form that it takes, and its arguments come back."""

import importlib
import json

import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for

from properties import native_turns as native
from properties.json_schemas import schemas_with_arguments
from properties.test_decoding_laws import JSON
from tests.support.servers import MemoryServer
from uaifx import Client, Request, ToolCallDelta, ToolDescriptor, model, tool_result

KIMI = native.Protocol("groq:moonshotai/kimi-k2", "openai_chat", native.chat)
LLAMA_CPP = native.Protocol("openai-chat:qwen3.gguf", "openai_chat", native.chat)
PROVIDERS = [*native.PROTOCOLS.values(), KIMI, LLAMA_CPP]
KEYWORDS = st.sampled_from(
    [
        *("type", "properties", "required", "items", "prefixItems", "anyOf", "allOf", "not"),
        *("enum", "pattern", "minItems", "description", "$ref", "$id", "$defs", "$anchor"),
        *("additionalProperties", "dependencies", "exclusiveMinimum", "format", "a"),
    ]
)
WORDS = st.sampled_from(["#", "#/$defs/a", "#/properties/a/0", "http://[", "object", "array"])
JUNK = st.recursive(
    JSON | WORDS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYWORDS, inner)
)


def judged(provider, prepared):
    judge = importlib.import_module(f"tests.providers.judges.{provider.judge}").judge
    judge(prepared.target, prepared.url)
    return prepared.request.tools[0]


async def exchange(provider, request, arguments):
    """The events of a turn in which the model calls the tool."""
    call = native.Call("Ab3dE6gH9", "odd", json.dumps(arguments))
    async with (
        Client(transport=MemoryServer(provider.stream([call], False))) as client,
        client.stream(request) as events,
    ):
        return [event async for event in events]


def as_the_model_names_them(arguments, sent):
    """It knows only the schema that was sent."""
    names = {}
    for name, schema in sent.get("properties", {}).items():
        said = json.dumps(schema.get("description") or schema.get("anyOf"))
        for original in arguments:
            note = f"Stands for {json.dumps(original, ensure_ascii=False)}."
            if json.dumps(note)[1:-1] in said:
                names[original] = name
    return {names.get(name, name): value for name, value in arguments.items()}


@given(schemas_with_arguments(), st.booleans())
def test_any_valid_schema_is_accepted_and_gets_its_arguments(example, strict):
    schema, arguments = example
    validator = validator_for(schema, default=Draft202012Validator)
    validator.check_schema(schema)
    validator(schema).validate(arguments)
    tool, untouched = ToolDescriptor("odd", "", schema, strict=strict), json.dumps(schema)

    for provider in PROVIDERS:
        request = Request(model(provider.model, api_key="key"), prompt="Go.", tools=[tool])
        sent = judged(provider, Client().prepare(request))
        written = as_the_model_names_them(arguments, sent.parameters)
        *events, last = trio.run(exchange, provider, request, written)

        [call] = last.turn.tool_calls
        assert call.input == arguments
        pieces = [event.arguments for event in events if isinstance(event, ToolCallDelta)]
        assert json.loads("".join(pieces)) == arguments
        history = [*request.messages, last.turn.message, tool_result(call, "Done.")]
        replayed = Client().prepare(request.evolve(messages=history))
        assert judged(provider, replayed) == sent
        assert replayed.request.messages[1].tool_calls[0].input == written
    assert json.dumps(schema) == untouched


@settings(max_examples=2 * settings().max_examples)
@given(schemas_with_arguments())
def test_the_schema_that_is_sent_allows_the_arguments(example):
    schema, arguments = example
    for provider in PROVIDERS:
        request = Request(
            model(provider.model), prompt="Go.", tools=[ToolDescriptor("t", "", schema)]
        )
        sent = Client().prepare(request).request.tools[0].parameters
        Draft202012Validator(sent).validate(as_the_model_names_them(arguments, sent))


@given(st.dictionaries(KEYWORDS, JUNK, max_size=4), st.booleans())
def test_no_tool_makes_a_request_fail(schema, strict):
    tools = [ToolDescriptor("odd", "", schema, strict=strict)]
    for provider in PROVIDERS:
        if provider.judge != "mistral":  # whose package also compiles each pattern
            judged(
                provider,
                Client().prepare(Request(model(provider.model), prompt="Go.", tools=tools)),
            )
