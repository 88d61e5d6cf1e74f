"""The requests in `fixtures/recording-v1-tools.json`, each of which its server refused."""

from uaifx import Request, assistant, model, tool_call, tool_result, user
from uaifx.llm import ToolDescriptor

MODELS = [
    "anthropic:claude-sonnet-4-5",
    "bedrock:us.anthropic.claude-sonnet-5",
    "gemini:gemini-2.5-flash",
    "groq:qwen/qwen3-32b",
    "mistral:mistral-large-latest",
    "openai:gpt-5",
    "openai-chat:gpt-5",
    "openrouter:anthropic/claude-sonnet-4.5",
]


def request_to(name, prompt="What time is it?"):
    call = tool_call("call12345", "now")
    return Request(
        model(name, api_key="x", base_url="http://127.0.0.1/v1"),
        system="Be brief.",
        messages=[user(prompt), assistant(call), tool_result(call, "noon")],
        tools=[ToolDescriptor("now", "The time.", {"type": "object"})],
    )
