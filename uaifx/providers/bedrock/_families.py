"""What the models behind Converse accept. They share its format, but few of its features."""

import functools
import re

from uaifx._frozen import frozen
from uaifx.llm import JsonObject, Request, UnsupportedError

from .._claude import Claude, claude, thinking_fields

_NATIVE_SCHEMA = (
    r"qwen\.qwen3|zai\.|moonshot(ai)?\.|minimax\.minimax-m2|nvidia\.nemotron-nano|openai\.gpt-oss"
    r"|google\.gemma-3-(12|27)b|mistral\.(magistral|ministral-3|mistral-large-3|voxtral)"
)
_NO_STOP = (
    r"(openai|xai|qwen|google|zai|moonshot(ai)?|minimax|nvidia)\.|deepseek\.v3\.2"
    r"|mistral\.(devstral|magistral|ministral-3|mistral-large-3|voxtral)"
)
_NO_STREAMED_CALLS = (
    r"meta\.llama[34]|mistral\.(mistral-(large|small)-24|pixtral)|writer\.palmyra-x"
)
_THREE_LEVELS = {"minimal": "low", "xhigh": "high", "max": "high"}


@frozen(eq=False)
class Family:
    """An id that names no maker, such as an application profile's ARN, gets plain Converse."""

    claude: Claude | None
    nova: bool
    mistral: bool
    caches: bool
    caches_for_an_hour: bool
    cites: bool
    has_schema_mode: bool
    can_be_forced: bool
    streams_calls: bool
    takes_stop: bool
    result_images: bool
    result_documents: bool
    results_stand_alone: bool


@functools.lru_cache(maxsize=256)
def family(model_id: str) -> Family:
    def named(pattern: str) -> bool:
        return re.search(rf"(^|[./])({pattern})", model_id) is not None

    model, nova = claude(model_id), named(r"amazon\.nova")
    version = model.version if model else (0, 0)
    opaque = not named(r"[a-z0-9]+\.[a-z]")
    return Family(
        claude=model,
        nova=nova,
        mistral=named(r"mistral\."),
        caches=nova or version >= (3, 7) or model == Claude("haiku", (3, 5)),
        caches_for_an_hour=version >= (4, 5),
        cites=version >= (3, 7),
        has_schema_mode=(4, 5) <= version <= (4, 6) or named(_NATIVE_SCHEMA),
        can_be_forced=not named(r"(meta|cohere|ai21)\.|amazon\.titan|deepseek\.r1"),
        streams_calls=not named(_NO_STREAMED_CALLS),
        takes_stop=not named(_NO_STOP),
        result_images=bool(model) or nova or opaque,
        result_documents=bool(model) or opaque,
        results_stand_alone=named(r"(meta|mistral|writer)\."),
    )


def reasoning_fields(request: Request) -> JsonObject:
    """The model's own fields for `reasoning`. Every maker names them differently."""
    id, effort = request.model.id, request.reasoning
    if effort is None or claude(id):
        return thinking_fields(request)
    if isinstance(effort, int):
        raise UnsupportedError(f"{request.model} takes no reasoning budget. Only Claude does.")
    level = _THREE_LEVELS.get(effort, effort)
    if effort == "none" and re.search(r"gpt-oss|xai\.|deepseek\.r1|thinking|glm-5\.3", id):
        raise UnsupportedError(f"{request.model} always thinks.")
    if re.search(r"openai\.gpt-\d|xai\.", id):
        return {"reasoning": {"effort": "xhigh" if effort in ("xhigh", "max") else level}}
    if effort == "none":
        return {}
    if "amazon.nova-2" in id:
        return {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": level}}
    if re.search(r"gpt-oss|glm-5\.3", id):
        return {"reasoning_effort": level}
    if re.search(r"deepseek\.v3\.2|zai\.", id):
        return {"reasoning_effort": "high"}  # the only level that turns it on
    if re.search(r"qwen\.qwen3(?!-coder)", id):
        return {"reasoning_config": level}
    raise UnsupportedError(
        f"No reasoning setting is known for {request.model}. If it has one, pass it in "
        'provider_options={"bedrock": {"additionalModelRequestFields": ...}}.'
    )
