"""uaifx and the two agent frameworks.

A contender is an async context manager that yields `run(model, on_text)`, which drives one agent
to its answer. Imports stay inside the functions so that the cold workload can time them.
"""

import itertools
from contextlib import AsyncExitStack, asynccontextmanager

from job import PROMPT, TIMEOUT, TOOLS


@asynccontextmanager
async def uaifx_agent(options):
    """With default settings, or with the one thing added that the contender is named after."""
    from uaifx import Client, Request, TextDelta, Toolkit, agent, model, tool

    variant = options.contender
    provider = {"responses": "openai", "messages": "anthropic"}.get(variant, "openai-chat")
    toolkit = Toolkit.from_iterable(map(tool, TOOLS.values()))

    def request(name):
        target = model(f"{provider}:{name}", base_url=f"{options.url}/v1", api_key="dummy")
        return Request(target, prompt=PROMPT)

    def task_for(name, **extra):
        return agent(request(name), toolkit, max_steps=10_000, **extra)

    async with AsyncExitStack() as stack:
        enter, make, guest = stack.enter_async_context, task_for, None
        if options.loop != "trio":
            from uaifx.integrations.asyncio import open_guest

            guest = await enter(open_guest())
            enter = guest.enter
        client = await enter(Client(ssl_context=options.ssl))
        env = client.env
        if variant == "fallback":
            from uaifx import Fallback

            env = Fallback(client, request("backup").model).env
        elif variant == "throttle":
            from uaifx import Throttle

            env = Throttle(concurrency=1000, requests=10**5, tokens=10**9).wrap(client).env
        elif variant == "traced":
            from uaifx.observe import otlp, traced

            env = await enter(env.provide(otlp(options.url, interval=1, ssl_context=options.ssl)))

            def make(name):
                return task_for(name).pipe(traced())
        elif variant == "journal":
            from tempfile import TemporaryDirectory

            from uaifx.store import open_store

            store = await enter(open_store(f"{stack.enter_context(TemporaryDirectory())}/runs.db"))
            ids = map(str, itertools.count())

            def make(name):
                return task_for(name, journal=store.journal(next(ids)))

        async def run(name, on_text):
            task = make(name)
            async with guest.open(task, env) if guest else task.open(env) as events:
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
