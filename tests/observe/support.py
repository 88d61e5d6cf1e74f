"""A model with timed replies."""

from contextlib import asynccontextmanager

import trio

from uaifx import Turn, TurnComplete, Usage, assistant, tool
from uaifx.llm import BaseLanguageModel


def done(*parts, tokens=(10, 6)):
    message = assistant(*parts)
    finish = "tool_calls" if message.tool_calls else "stop"
    return TurnComplete(Turn(message, finish, Usage(*tokens)))


class Timed(BaseLanguageModel):
    """Each reply is a list of steps: seconds to wait, an event to give or an error to raise."""

    def __init__(self, *replies):
        self._replies = iter(replies)

    @asynccontextmanager
    async def stream(self, request):
        yield _Steps(next(self._replies))


class _Steps:
    def __init__(self, steps):
        self._steps = iter(steps)

    def __aiter__(self):
        return self

    async def __anext__(self):
        await trio.lowlevel.checkpoint()
        for step in self._steps:
            if isinstance(step, Exception):
                raise step
            if not isinstance(step, int | float):
                return step
            await trio.sleep(step)
        raise StopAsyncIteration


@tool
async def wait(seconds: float) -> str:
    """Waits."""
    await trio.sleep(seconds)
    return "waited"


async def read(stream, env, pause=0):
    events = []
    async with stream.open(env) as opened:
        async for event in opened:
            events.append(event)
            if pause:
                await trio.sleep(pause)
    return events
