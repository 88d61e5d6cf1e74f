"""An agent as another agent's tool."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Never, cast

from typing_extensions import TypeVar

from uaifx.effect import Env
from uaifx.llm import Failure, LanguageModel, Message, ModelError, Ok, Request, from_json, to_json
from uaifx.tools import Card, LocalTool, Tool, ToolContext, ToolFailure, Toolkit, Wallet

from ._agent import DEFAULT_MAX_STEPS, NO_TOOLS, agent
from ._events import AgentEvent
from ._round import open_questions

R = TypeVar("R", default=Never)

_RAN = ("execution_error", "output_validation_error", "interrupted", "timeout")
_Prompt = Annotated[str, "The whole task. The agent sees nothing else of this conversation."]


def agent_tool(
    name: str,
    request: Request,
    toolkit: Toolkit[R] = NO_TOOLS,
    *,
    description: str,
    max_steps: int = DEFAULT_MAX_STEPS,
    timeout: float | None = None,
    cards: Sequence[Card] | None = None,
) -> LocalTool[R | LanguageModel]:
    """A tool that adds its `prompt` argument to `request`, runs an agent, and gives its answer.

    The sub-agent obeys its caller's policies, and is cancelled with its call. Its events arrive
    as `ToolProgress`, and its tokens count as its caller's. If it suspends, so does its caller.
    Any other outcome but `finished`, or an error of its model, is a `Failure` that names it.

    Args:
        name: The tool's name.
        request: The sub-agent's model and instructions.
        toolkit: Its tools. The new tool requires the services that they do.
        description: Tells the caller's model what the sub-agent is for.
        max_steps: The most model turns of one call, however often it is suspended.
        timeout: The most seconds of one call.
        cards: Narrow its permissions further, as a `Wallet` of them would.
    """
    wallet = None if cards is None else Wallet(*cards)

    async def delegate(
        ctx: ToolContext[LanguageModel, AgentEvent], prompt: _Prompt
    ) -> str | Failure:
        if (resumed := ctx.resumed) is None:
            steps, task = 0, agent(request.evolve(prompt=prompt), toolkit, max_steps=max_steps)
        else:
            steps = resumed.state["steps"]
            task = agent(
                request.evolve(messages=from_json(resumed.state["history"], tuple[Message, ...])),
                toolkit,
                max_steps=max(0, max_steps - steps),
                answers=resumed.answers,
            )
        env = cast(Env[Any], ctx)
        try:
            async with task.open(env if wallet is None else env.with_policy(wallet)) as run:
                async for event in run:
                    await ctx.emit(event)
        except ModelError as error:
            if done := _work_in(run.state.history[len(request.messages) :]):
                raise ToolFailure(f"The agent's model failed ({error.kind}).{done}") from error
            raise
        state = run.state
        if state.outcome == "suspended":
            # Stored with the pending call, so its form is part of the history format.
            saved = {"history": [*map(to_json, state.history)], "steps": steps + state.steps}
            return ctx.suspend(open_questions(state.history), saved)
        if state.outcome != "finished":
            said = f" Its last words: {state.text}" if state.text else ""
            done = _work_in(state.history[len(request.messages) :])
            raise ToolFailure(f"The agent did not finish ({state.outcome}).{done}{said}")
        return state.text

    requires = agent(request, toolkit, max_steps=max_steps).requires
    # It may be silent for long behind a throttle, and its model and calls have their own limits.
    seconds = math.inf if timeout is None else timeout
    return Tool.make(
        name, delegate, description=description, timeout=seconds, requires=requires, inner=toolkit
    )


def _work_in(history: Sequence[Message]) -> str:
    """Without these words, the caller would take a failure to mean that nothing was done."""
    names = dict.fromkeys(
        result.name
        for message in history
        for result in message.tool_results
        if isinstance(result, Ok) or result.kind in _RAN
    )
    return (
        f" It had already called {', '.join(names)}, which may have taken effect." if names else ""
    )
