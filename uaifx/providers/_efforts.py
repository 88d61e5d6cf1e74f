"""The reasoning efforts that each server of OpenAI's two protocols takes."""

import functools
import re

from uaifx.llm import Effort, Request
from uaifx.wire import Patch

_NO_MINIMAL: dict[object, Effort] = {"minimal": "low"}
_UP_TO_HIGH: dict[object, Effort] = {"xhigh": "high", "max": "high"}
_OPENAI = r"(openai|azure)(-chat)?:"
# The first pattern that the start of `provider:id` matches says which efforts to replace.
_NEAREST: dict[str, dict[object, Effort]] = {
    rf"{_OPENAI}o\d|groq:|together:": _NO_MINIMAL | _UP_TO_HIGH,
    rf"{_OPENAI}gpt-5(-|$)": _UP_TO_HIGH,
    rf"{_OPENAI}gpt-5\.[2-5]\b|xai(-responses)?:": _NO_MINIMAL | {"max": "xhigh"},
    rf"{_OPENAI}gpt-(5\.\d|6)|deepseek:": _NO_MINIMAL,
    r"ollama:": _NO_MINIMAL | {"xhigh": "high"},
}


@functools.lru_cache(maxsize=256)
def _replacements(model: str) -> dict[object, Effort]:
    return next((found for name, found in _NEAREST.items() if re.match(name, model)), {})


def _nearest_effort(request: Request) -> Request:
    if request.reasoning == "none" and not request.model.capabilities.reasoning:
        return request.evolve(reasoning=None)
    nearest = _replacements(str(request.model)).get(request.reasoning)
    return request.evolve(reasoning=nearest) if nearest else request


NEAREST_EFFORT = Patch.request(
    "compatible.reasoning-effort",
    reason="Not every model has every effort, so it gets the nearest that it has.",
    apply=_nearest_effort,
    when=lambda request: request.reasoning is not None,
)
