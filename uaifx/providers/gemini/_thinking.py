"""Gemini 2.5 thinks within a budget of tokens, and later generations at a level."""

from uaifx.llm import Effort, JsonObject, Model, Request, UnsupportedError
from uaifx.wire import Patch

from ._models import generation

_BUDGETS = {"minimal": 512, "low": 1024, "medium": 8192, "high": 24576}
_DYNAMIC = -1


def thinking_config(request: Request) -> JsonObject | None:
    model, reasoning = request.model, request.reasoning
    if reasoning is None:
        return None
    off = reasoning in ("none", 0)
    if _is_gemma_4(model) and isinstance(reasoning, int):
        raise UnsupportedError(f'{model} takes reasoning="minimal" or "high", not a token budget.')
    if generation(model) < 2.5:
        if off:
            return None
        raise UnsupportedError(f"{model} does not think. Leave out reasoning=.")
    if off:
        if generation(model) >= 3 or "-pro" in model.id:
            raise UnsupportedError(f'{model} always thinks. The least is reasoning="minimal".')
        return {"thinkingBudget": 0}
    if generation(model) < 3:
        reasoning = _budget(model, reasoning)
    if isinstance(reasoning, int):
        return {"thinkingBudget": reasoning, "includeThoughts": True}
    return {"thinkingLevel": reasoning.upper(), "includeThoughts": True}


def _is_gemma_4(model: Model) -> bool:
    return "gemma-4" in model.id


def _budget(model: Model, reasoning: Effort | int) -> int:
    least, most = (128, 32768) if "-pro" in model.id else (512 if "-lite" in model.id else 1, 24576)
    if isinstance(reasoning, str):
        return _BUDGETS.get(reasoning, most)
    if reasoning != _DYNAMIC and not least <= reasoning <= most:
        raise UnsupportedError(f"{model} takes a reasoning budget of {least} to {most} tokens.")
    return reasoning


def _nearest_level(request: Request) -> Request:
    name, number = request.model.id, generation(request.model)
    match request.reasoning:
        case "none" | "minimal" | "low" if _is_gemma_4(request.model):
            return request.evolve(reasoning="minimal")  # at which it does not think at all
        case "medium" if _is_gemma_4(request.model):
            return request.evolve(reasoning="high")
        case "xhigh" | "max":
            return request.evolve(reasoning="high")
        case "medium" if number == 3 and "-pro" in name:
            return request.evolve(reasoning="high")
        case "minimal" if "-pro" in name or (number >= 3.7 and "-lite" not in name):
            return request.evolve(reasoning="low")
    return request


THINKING_LEVEL = Patch.request(
    "gemini.thinking-level",
    reason="Not every model has every thinking level, so it gets the nearest that it has.",
    apply=_nearest_level,
    when=lambda request: request.reasoning is not None and generation(request.model) >= 3,
)
