"""What each generation of Claude accepts, whether Anthropic or Bedrock serves it."""

import functools
import re
from typing import NamedTuple

from uaifx.llm import ForceTool, JsonObject, Request, UnsupportedError

from ._content import without_none

_NAME = re.compile(r"claude-(?:([a-z]+)-)?v?(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)(?:-([a-z]+))?")
_MIN_BUDGET = 1024
_BUDGETS = {
    "minimal": _MIN_BUDGET,
    "low": 2048,
    "medium": 8192,
    "high": 16384,
    "xhigh": 24576,
    "max": 28672,
}


class Claude(NamedTuple):
    """A later version is taken to behave like the latest known one."""

    family: str
    version: tuple[int, int]

    @property
    def max_output(self) -> int:
        if self.version < (3, 7):
            return 8192 if self.version == (3, 5) else 4096
        if self.version < (4, 6):
            return 32_000 if self.family == "opus" and self.version < (4, 5) else 64_000
        return 128_000

    @property
    def binds_thinking(self) -> bool:
        """Whether a thinking block is valid only after the very prompt that led to it."""
        return self.version > (5, 0)

    @property
    def can_be_forced(self) -> bool:
        return self.version <= (5, 0) or self.family == "haiku"

    @property
    def thinking_off(self) -> str | None:
        """The type of `thinking` that turns it off, if there is one."""
        if self.family in ("fable", "mythos"):
            return None
        if self.version <= (5, 0) or self.family == "haiku":
            return "disabled"
        return "between_tools" if self == Claude("sonnet", (5, 5)) else None


@functools.lru_cache(maxsize=256)
def claude(model_id: str) -> Claude | None:
    """The Claude that an id, inference profile or ARN names."""
    if found := _NAME.search(model_id.lower()):
        return Claude(found[1] or found[4] or "", (int(found[2]), int(found[3] or 0)))
    # An alias without a version gets the generation that accepts the most.
    return Claude("", (4, 6)) if "claude" in model_id.lower() else None


def forces_a_call(request: Request) -> bool:
    return request.tool_choice == "required" or isinstance(request.tool_choice, ForceTool)


def thinks_on_a_budget(request: Request) -> bool:
    """Other models behind the Messages API know only this older kind of thinking."""
    if request.reasoning in (None, "none"):
        return False
    model = claude(request.model.id)
    return isinstance(request.reasoning, int) or model is None or model.version < (4, 6)


def check_settings(request: Request) -> None:
    if (problem := _thinking_problem(request) or _sampling_problem(request)) is not None:
        raise UnsupportedError(f"{request.model} {problem}.")


def _thinking_problem(request: Request) -> str | None:
    model, reasoning = claude(request.model.id), request.reasoning
    if model is not None:
        if forces_a_call(request) and not model.can_be_forced:
            return 'cannot be forced to call a tool. Use tool_choice="auto"'
        if reasoning == "none" and model.thinking_off is None:
            return 'always thinks. Use reasoning="low" for the least'
        if reasoning not in (None, "none") and model.version < (3, 7):
            return "does not support reasoning"
        if isinstance(reasoning, int) and model.version > (4, 6):
            return 'takes a reasoning effort such as "low", not a token budget'
    if not thinks_on_a_budget(request):
        return None
    if forces_a_call(request):
        return "cannot think on a budget and be forced to call a tool. Drop one of the two"
    budget, limit = _budget(request), max_tokens(request)
    if budget < _MIN_BUDGET:
        return f"needs a reasoning budget of at least {_MIN_BUDGET} tokens"
    if budget >= limit:
        return f"counts reasoning as output, so max_tokens ({limit}) must be above {budget}"
    return None


def _sampling_problem(request: Request) -> str | None:
    temperature, top_p = request.temperature, request.top_p
    if (model := claude(request.model.id)) is None:
        return None
    if not all(text.strip() for text in request.stop):
        return "takes no stop sequence that is only white space"
    if model.version > (4, 6) and (temperature not in (None, 1) or top_p not in (None, 1)):
        return "takes neither temperature nor top_p"
    if temperature is not None and not 0 <= temperature <= 1:
        return "takes a temperature from 0 to 1"
    if model.version > (4, 0) and temperature is not None and top_p is not None:
        return "takes temperature or top_p, but not both"
    altered = temperature not in (None, 1) or (top_p is not None and top_p < 0.95)
    if altered and request.reasoning not in (None, "none"):
        return "takes no temperature, and no top_p below 0.95, while it thinks"
    return None


def _budget(request: Request) -> int:
    if isinstance(request.reasoning, int):
        return request.reasoning
    budget = _BUDGETS[str(request.reasoning)]
    if request.max_tokens is None:
        return budget
    return max(_MIN_BUDGET, min(budget, request.max_tokens // 2))  # leave room for the answer


def max_tokens(request: Request) -> int:
    """The request's own limit, or room for a long answer after any thinking."""
    if request.max_tokens is not None:
        return request.max_tokens
    model = claude(request.model.id)
    budget = _budget(request) if thinks_on_a_budget(request) else 0
    if model is None:
        return budget + 8192
    if not budget and model.version >= (4, 6):
        return 64_000  # adaptive thinking has no budget, and draws on this limit
    return min(budget + 16_384, model.max_output)


def thinking_fields(request: Request) -> JsonObject:
    """`thinking` and `output_config`, as the Messages API names them."""
    model, effort = claude(request.model.id), request.reasoning
    if effort is None:
        return {}
    if thinks_on_a_budget(request):
        return {"thinking": {"type": "enabled", "budget_tokens": _budget(request)}}
    if model is None or effort == "none":
        if model is not None and model.version < (3, 7):
            return {}
        return {"thinking": {"type": model.thinking_off if model else "disabled"}}
    recent = model.version > (4, 6)
    if effort == "minimal" or (effort == "xhigh" and not recent):
        effort = "low" if effort == "minimal" else "high"
    # Recent models show none of their thinking unless asked to.
    thinking = without_none(type="adaptive", display="summarized" if recent else None)
    return {"thinking": thinking, "output_config": {"effort": effort}}


def tool_choice(request: Request) -> JsonObject | None:
    """As the Messages API writes it."""
    choice, serial = request.tool_choice, request.parallel_tool_calls is False
    if not request.tools or (choice is None and not serial):
        return None
    if choice == "none":
        return {"type": "none"}
    name = choice.name if isinstance(choice, ForceTool) else None
    kind = "tool" if name else "any" if choice == "required" else "auto"
    return without_none(type=kind, name=name, disable_parallel_tool_use=serial or None)
