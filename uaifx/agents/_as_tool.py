"""An agent as another agent's tool."""

from typing import Annotated, Any, Never, cast

from typing_extensions import TypeVar

from uaifx.llm import LanguageModel, Request
from uaifx.tools import LocalTool, Tool, ToolContext, ToolFailure, Toolkit

from ._loop import _NO_TOOLS, DEFAULT_MAX_STEPS, AgentEvent, agent

R = TypeVar("R", default=Never)

_Prompt = Annotated[str, "The whole task. The agent sees nothing else of this conversation."]


def agent_tool(
    name: str,
    request: Request,
    toolkit: Toolkit[R] = _NO_TOOLS,
    *,
    description: str,
    max_steps: int = DEFAULT_MAX_STEPS,
    timeout: float | None = None,
) -> LocalTool[R | LanguageModel]:
    """A tool that adds its `prompt` argument to `request`, runs an agent, and gives its answer.

    The sub-agent's events arrive as `ToolProgress`, and it is cancelled with its call.
    """

    async def delegate(ctx: ToolContext[LanguageModel, AgentEvent], prompt: _Prompt) -> str:
        task = agent(request.evolve(prompt=prompt), toolkit, max_steps=max_steps)
        async with task.open(cast(ToolContext[Any], ctx)) as run:
            async for event in run:
                await ctx.emit(event)
        if run.state.outcome != "finished":
            said = f" Its last words: {run.state.text}" if run.state.text else ""
            raise ToolFailure(f"The agent did not finish ({run.state.outcome}).{said}")
        return run.state.text

    requires = agent(request, toolkit, max_steps=max_steps).requires
    return Tool.make(name, delegate, description=description, timeout=timeout, requires=requires)
