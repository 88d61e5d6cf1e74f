"""What a run does next, as pure functions. Every loop of ours decides with these."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from uaifx.effect import Env
from uaifx.llm import (
    Failure,
    Finish,
    ForceTool,
    Message,
    Ok,
    Request,
    ToolCall,
    ToolChoice,
    ToolResult,
    Turn,
    TurnComplete,
)
from uaifx.tools import Toolkit, ToolProgress

from ._budget import Budget
from ._state import Outcome

_CUT_SHORT: dict[Finish, Outcome] = {
    "length": "truncated",
    "other": "truncated",
    "content_filter": "filtered",
}

Kinds = Mapping[str, str]
"""The kind of each tool, by name."""


def budgets_of(env: Env[Any]) -> list[Budget]:
    return [*dict.fromkeys(env.policies(Budget))]


def any_spent(budgets: Iterable[Budget]) -> bool:
    return any(budget.spent for budget in budgets)


def request_for_step(
    request: Request,
    toolkit: Toolkit[Any],
    env: Env[Any],
    history: Sequence[Message],
    steps_taken: int,
) -> Request:
    choice = _choice(request.tool_choice, steps_taken, toolkit.kinds)
    return request.evolve(messages=history, tools=toolkit.offered(env), tool_choice=choice)


def _choice(choice: ToolChoice | None, steps_taken: int, kinds: Kinds) -> ToolChoice | None:
    """Forcing a call on every turn would never let the run end, unless a signal can."""
    if not steps_taken or not (choice == "required" or isinstance(choice, ForceTool)):
        return choice
    return choice if choice == "required" and "signal" in kinds.values() else None


def outcome_of_turn(turn: Turn) -> Outcome | None:
    """With an outcome the run is over, and the turn's calls, if any, must not run."""
    goes_on = turn.finish == "pause" or bool(turn.tool_calls)
    return _CUT_SHORT.get(turn.finish, None if goes_on else "finished")


def signalled(
    calls: Sequence[ToolCall], results: Sequence[ToolResult], kinds: Kinds
) -> list[ToolCall]:
    pairs = zip(calls, results, strict=True)
    return [c for c, result in pairs if isinstance(result, Ok) and kinds.get(c.name) == "signal"]


def outcome_of_calls(
    calls: Sequence[ToolCall], results: Sequence[ToolResult], kinds: Kinds, steps_left: int
) -> Outcome | None:
    if any(map(is_pending, results)):
        return "suspended"
    if signalled(calls, results, kinds):
        return "signalled"
    return None if steps_left > 0 else "step_limit"


def turn_within(event: object) -> Turn | None:
    """A sub-agent's turn, at any depth, if this tool event tells of one."""
    while isinstance(event, ToolProgress):
        event = event.event
    return event.turn if isinstance(event, TurnComplete) else None


def suspended_round(
    history: Sequence[Message],
) -> tuple[tuple[ToolCall, ...], tuple[ToolResult, ...]] | None:
    """The calls and results that a history ends in, if some of them are pending."""
    if len(history) < 2:
        return None
    calls, results = history[-2].tool_calls, history[-1].tool_results
    paired = [call.id for call in calls] == [result.call_id for result in results]
    return (calls, results) if paired and any(map(is_pending, results)) else None


def is_pending(result: ToolResult) -> bool:
    return isinstance(result, Failure) and result.kind == "pending"
