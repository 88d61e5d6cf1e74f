"""uaifx and the two agent frameworks.

A contender is an async context manager that yields `run(model, on_text)`, which drives one agent
to its answer. Imports stay inside the functions so that the cold workload can time them.
"""

from contextlib import asynccontextmanager

from job import PROMPT, TIMEOUT, TOOLS


@asynccontextmanager
async def uaifx_agent(options):
    from uaifx import Client, Request, TextDelta, Toolkit, agent, model, tool

    toolkit = Toolkit.from_iterable(map(tool, TOOLS.values()))
    async with Client(ssl_context=options.ssl) as client:

        async def run(name, on_text):
            target = model(f"openai-chat:{name}", base_url=f"{options.url}/v1")
            task = agent(Request(target, prompt=PROMPT), toolkit, max_steps=10_000)
            async with task.open(client.env) as events:
                async for event in events:
                    if isinstance(event, TextDelta):
                        await on_text(event.text)
            return events.state.text

        yield run


def openai_client(options):
    import openai

    extra = {}
    if options.ssl:
        extra["http_client"] = openai.DefaultAsyncHttpxClient(verify=options.ssl)
    return openai.AsyncOpenAI(base_url=f"{options.url}/v1", max_retries=0, timeout=TIMEOUT, **extra)


@asynccontextmanager
async def pydantic_ai_peer(options):
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.messages import PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async with openai_client(options) as client:
        provider = OpenAIProvider(openai_client=client)
        agent = Agent(tools=list(TOOLS.values()))
        models = {}

        async def run(model, on_text):
            async def handler(_context, events):
                async for event in events:
                    if isinstance(event, PartDeltaEvent):
                        if isinstance(event.delta, TextPartDelta):
                            await on_text(event.delta.content_delta)
                    elif isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                        await on_text(event.part.content)

            if model not in models:
                models[model] = OpenAIChatModel(model, provider=provider)
            result = await agent.run(
                PROMPT,
                model=models[model],
                event_stream_handler=handler,
                usage_limits=UsageLimits(request_limit=None),
            )
            return result.output

        yield run


@asynccontextmanager
async def openai_agents_peer(options):
    from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool

    async with openai_client(options) as client:
        tools = [function_tool(tool) for tool in TOOLS.values()]
        agents = {}

        async def run(model, on_text):
            if model not in agents:
                chat = OpenAIChatCompletionsModel(model, client)
                agents[model] = Agent(name="bench", model=chat, tools=tools)
            result = Runner.run_streamed(agents[model], PROMPT, max_turns=10_000)
            async for event in result.stream_events():
                if (
                    event.type == "raw_response_event"
                    and event.data.type == "response.output_text.delta"
                ):
                    await on_text(event.data.delta)
            return result.final_output

        yield run
