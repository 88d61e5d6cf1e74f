"""What a run does next, as pure functions. Every loop of ours decides with these."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from uaifx._frozen import frozen
from uaifx.effect import Env
from uaifx.llm import (
    Document,
    Failure,
    Finish,
    ForceTool,
    Image,
    Message,
    Ok,
    Request,
    ToolCall,
    ToolChoice,
    ToolResult,
    Turn,
    user,
)
from uaifx.llm._messages import answering, summarised
from uaifx.structured._generate import DEFAULT_REPAIRS
from uaifx.structured._shape import Shape, ways_to_ask
from uaifx.tools import Toolkit
from uaifx.tools._run._call import not_started
from uaifx.tools.schema import SchemaMismatch

from ._budget import Budget
from ._round import is_pending
from ._state import Outcome
from ._text_calls import call_written_in, says_nothing

# Histories hold these words, and they are all that tells a correction from a person's message.
_REJECTED = "That reply was not accepted:"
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
    messages, tools = summarised(history), toolkit.offered(env)
    return request.evolve(messages=messages, tools=tools, tool_choice=choice)


def _choice(choice: ToolChoice | None, steps_taken: int, kinds: Kinds) -> ToolChoice | None:
    """Forcing a call on every turn would never let the run end, unless a signal can."""
    if not steps_taken or not (choice == "required" or isinstance(choice, ForceTool)):
        return choice
    return choice if choice == "required" and "signal" in kinds.values() else None


def outcome_of_turn(turn: Turn) -> Outcome | None:
    """With an outcome the run is over, and the turn's calls, if any, must not run."""
    goes_on = turn.finish == "pause" or bool(turn.tool_calls)
    return _CUT_SHORT.get(turn.finish, None if goes_on else "finished")


@frozen
class Verdict:
    """What a turn means for its run. `Verdict()` stands for the start of a run."""

    outcome: Outcome | None = None
    results: Mapping[int, ToolResult] = attrs.Factory(dict)
    """By position, those of the calls that must not run. They follow the turn at once."""
    correction: Message | None = None
    """Follows the turn in the history, to tell the model what to do instead."""
    output: Any = None
    rejections: int = 0
    """How many turns in a row were no answer."""
    insists: bool = False
    """Whether the model has tried to answer, so that its next turn must be the typed answer."""


def judge_turn(turn: Turn, kinds: Kinds, shape: Shape | None, before: Verdict) -> Verdict:
    """`shape` is that of the typed answer, if one is wanted. `before` is the last verdict."""
    calls, outcome = turn.tool_calls, outcome_of_turn(turn)
    if outcome not in (None, "finished"):
        return Verdict(outcome, dict(enumerate(map(not_started, calls))))
    answers = {at: call for at, call in enumerate(calls) if shape and call.name == shape.name}
    if len(answers) < len(calls):
        early = Failure("cancelled", "Wait for the results of your other calls, then answer.")
        return Verdict(results=_each(answers, early))
    if outcome is None and not calls:  # the provider paused the turn
        return Verdict(rejections=before.rejections, insists=before.insists)
    # Before the type is tried, since a lenient one would take a call for its value.
    fields = () if shape is None else shape.fields
    if not calls and kinds and (name := call_written_in(turn.text, kinds, fields)):
        advice = "Make a real tool call instead, or give your answer."
        return _rejected(f"it calls {name} in its text, so nothing ran. {advice}", before)
    if shape is not None:
        try:
            return Verdict("finished", _each(answers, Ok("Received.")), output=shape.value_in(turn))
        except SchemaMismatch as mismatch:
            problem = f"{mismatch}. {shape.advice('native')}"  # which fits a tool's input too
            return _rejected(problem, before, answers, insists=bool(calls or turn.text.strip()))
    has_files = any(isinstance(part, Image | Document) for part in turn.message.parts)
    if has_files or not says_nothing(turn.text):
        return Verdict("finished")
    return _rejected("it was empty. Give your answer now.", before)


def _rejected(
    problem: str,
    before: Verdict,
    answers: Mapping[int, ToolCall] | None = None,
    *,
    insists: bool = False,
) -> Verdict:
    words, rejections = f"{_REJECTED} {problem}", before.rejections + 1
    results = _each(answers or {}, Failure("input_validation_error", words))
    if rejections > DEFAULT_REPAIRS:
        return Verdict("no_answer", results)
    correction = None if results else user(words)
    return Verdict(None, results, correction, rejections=rejections, insists=insists)


def _each(calls: Mapping[int, ToolCall], result: ToolResult) -> dict[int, ToolResult]:
    return {at: answering(call.id, call.name, result) for at, call in calls.items()}


def is_correction(message: Message) -> bool:
    return message.role == "user" and message.text.startswith(_REJECTED)


def phrasings(request: Request, shape: Shape | None, last: Verdict) -> list[Request]:
    """How to ask for the next turn. Take the first that raises no `UnsupportedError`."""
    if shape is None:
        return [request]
    hosted = [tool for tool in request.tools if tool.provider]
    if last.insists or request.tool_choice == "none":
        request = request.evolve(tools=None, tool_choice=None)
    elif len(hosted) < len(request.tools):
        # A native schema keeps many models from calling tools, and some servers refuse the pair.
        return [request.evolve(tools=(*request.tools, shape.tool))]
    return [shape.phrased(request, way) for way in ways_to_ask(request, "auto")]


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
