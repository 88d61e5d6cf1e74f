"""The tools of GitHub's, Notion's and Playwright's MCP servers, before every provider's judge,
and odd schemas before llama.cpp itself."""

import importlib
import os
from pathlib import Path

import attrs
import pytest

from properties.test_provider_schemas import PROVIDERS
from uaifx import Client, InvalidRequestError, Request, ToolDescriptor, model
from uaifx.integrations.mcp import StdioServer, open_server

pytestmark = pytest.mark.real_server


@pytest.fixture(params=["mcp-server-github", "notion-mcp-server", "playwright-mcp"])
def path(request):
    program = request.param
    path = Path(os.environ.get("UAIFX_MCP_SERVERS", "")).absolute() / "node_modules/.bin" / program
    if not path.exists():
        pytest.skip(f"needs {program} in the npm prefix that UAIFX_MCP_SERVERS names")
    return path


async def test_every_provider_takes_all_the_tools(path):
    skipped = []
    async with open_server(StdioServer(path), on_skipped=skipped.append) as toolkit:
        listed = toolkit.descriptors()
    assert len(listed) > 10
    assert skipped == []

    for provider in PROVIDERS:
        for strict in (False, True):
            tools = [attrs.evolve(tool, strict=strict) for tool in listed]
            prepared = Client().prepare(Request(model(provider.model), prompt="Go.", tools=tools))
            judge = importlib.import_module(f"tests.providers.judges.{provider.judge}").judge
            judge(prepared.target, prepared.url)
            for given, sent in zip(listed, prepared.request.tools, strict=True):
                assert len(sent.parameters["properties"]) >= len(given.parameters["properties"])


@pytest.mark.parametrize("provider", ["openai-compatible", "responses-compatible", "anthropic"])
async def test_llama_cpp_compiles_what_it_is_sent(llama_server, provider):
    properties = {"word": {"type": "string", "pattern": "^a"}, "again": {"$ref": "#"}}
    tool = ToolDescriptor("odd", "", {"type": "object", "properties": properties})
    served = model(f"{provider}:smollm2", base_url=llama_server, api_key="unused")
    request = Request(served, prompt="Hi", tools=[tool], max_tokens=1)

    async with Client(without_patches=["tool-schema.llama-cpp.grammar"]) as client:
        with pytest.raises(InvalidRequestError, match="JSON schema conversion failed"):
            await client.generate(request)
    async with Client() as client:
        assert (await client.generate(request)).usage.output_tokens == 1
