"""An MCP server gets the arguments that the model wrote, and they fit its own schema."""

import json

import jsonschema
import pytest
import trio
from hypothesis import example, given, settings

pytest.importorskip("mcp")

from properties.json_schemas import schemas_with_arguments
from tests.integrations.mcp.support import listing
from tests.support import anthropic
from tests.support.runs import results, run_agent
from tests.support.servers import MemoryServer
from uaifx import Client, Request, agent, dump_history, load_history, open_questions, tool_call
from uaifx.integrations.mcp import open_server
from uaifx.testing import ScriptedModel

EDIT = {
    "type": "object",
    "properties": {
        "id": {"type": "integer"},
        "text": {"type": "string"},
        "trash": {"type": "boolean", "default": True},
        "options": {"type": "object", "properties": {"archived": {"default": True}}},
    },
}


async def received(schema, arguments, *, needs_approval):
    server = listing({"name": "echo", "inputSchema": schema})
    async with open_server(server, needs_approval=needs_approval) as toolkit:
        model = ScriptedModel([tool_call("1", "echo", arguments)], "Done.")
        state, _ = await run_agent(model, toolkit)
        if needs_approval:
            history = load_history(dump_history(state.history))
            [question] = open_questions(history)
            request = Request(model.model, messages=history)
            state, _ = await run_agent(
                model, toolkit, request=request, answers=[question.approve()]
            )
    return results(state.history)["1"]


@settings(max_examples=20)
@example((EDIT, {"id": 1, "text": "Hello", "options": {}}))
@given(schemas_with_arguments())
def test_approval_changes_nothing_that_a_server_gets(drawn):
    async def both():
        return {await received(*drawn, needs_approval=needed) for needed in (False, True)}

    [text] = trio.run(both)
    assert json.loads(text) == drawn[1]
    jsonschema.validate(json.loads(text), drawn[0])


async def test_what_was_changed_for_a_provider_is_changed_back_for_the_server():
    fields = {"page[size]": {"type": "integer"}, "at": {"items": [{"type": "number"}]}}
    draft = "http://json-schema.org/draft-07/schema#"
    schema = {"$schema": draft, "properties": fields, "required": [*fields]}

    def call_as_offered(body):
        size, at = body["tools"][0]["input_schema"]["properties"]
        assert size != "page[size]"
        opened = anthropic.call(0, "toolu_1", "echo", json.dumps({size: 5, at: [1.5]}))
        return anthropic.reply(opened + anthropic.stop(0), reason="tool_use")

    provider = MemoryServer(call_as_offered, anthropic.reply(anthropic.text(0, "Done.")))
    request = provider.request("anthropic:claude-sonnet-4-5", api_key="key")
    server = listing({"name": "echo", "inputSchema": schema})
    async with Client(transport=provider) as client, open_server(server) as toolkit:
        state = await agent(request, toolkit).drain().run(client.env)
    assert json.loads(results(state.history)["toolu_1"]) == {"page[size]": 5, "at": [1.5]}
