"""Shorthand for tests of agents."""

from uaifx import Failure, Request, agent
from uaifx.testing import ScriptedModel


def ask(prompt="Go.", **options):
    return Request(ScriptedModel.model, prompt=prompt, **options)


async def run_agent(scripted, *toolkit, request=None, env=None, **options):
    """Read a run to its end; gives its state and events."""
    async with agent(request or ask(), *toolkit, **options).open(env or scripted.env) as run:
        events = [event async for event in run]
    return run.state, events


def results(history):
    """Each result in a history, by call id: its value, or its kind of failure."""
    return {
        result.call_id: result.kind if isinstance(result, Failure) else result.value
        for message in history
        for result in message.tool_results
    }


def roles(history):
    return [message.role for message in history]
