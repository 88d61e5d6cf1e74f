"""Repairs that keep Claude's signed thinking valid, on Anthropic and on Bedrock."""

import itertools
from collections.abc import Callable

from uaifx.llm import JsonObject, Message, Model, Part, Reasoning, Request, user
from uaifx.llm._memo import memoized
from uaifx.wire import Patch

from ._blocks import is_paused, is_signed
from ._claude import claude, thinks_on_a_budget
from ._repairs import part_patch

BINDING_BETA = "thinking-binding-controls-2026-08-01"
_DROP_STALE = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}


def _opens_with_thinking(message: Message) -> bool:
    # A block of the server's own, such as a compaction summary, may stand before the thinking.
    made = (part for part in message.parts if getattr(part, "call_id", None) != "")
    return any(map(is_signed, itertools.islice(made, 1)))


def _keep_apart(request: Request) -> Request:
    messages = request.messages
    thinking = memoized(messages, _opens_with_thinking, _opens_with_thinking)
    joined = [
        index
        for index, thinks in enumerate(thinking)
        if thinks and index and messages[index - 1].role == "assistant"
        if not is_paused(messages[index - 1])
    ]
    apart = [*messages]
    for index in reversed(joined):
        apart.insert(index, user("Continue."))  # what `USER_LAST` sent when that turn was made
    return request.evolve(messages=apart) if joined else request


THINKING_FIRST = Patch.prompt(
    "claude.thinking-first",
    reason="Thinking must open its turn, so that turn cannot be joined to the one before it.",
    apply=_keep_apart,
)


def _start_of_open_turn(messages: tuple[Message, ...]) -> Message | None:
    """To Claude a whole tool loop is one turn, which only a user message without results ends."""
    start, plain_user = None, False
    for message in reversed(messages):
        if message.role != "assistant":
            plain_user = message.role == "user"
        elif plain_user:
            break
        else:
            start = message
    return start


def _think_from_next_turn(request: Request) -> Request:
    start = _start_of_open_turn(request.messages)
    if start is None or _opens_with_thinking(start):
        return request
    return request.evolve(reasoning=None)


THINKING_MID_LOOP = Patch.prompt(
    "claude.thinking-mid-loop",
    reason="Thinking on a budget cannot begin inside a tool loop, so it waits for the next turn.",
    apply=_think_from_next_turn,
    when=lambda request: thinks_on_a_budget(request) and claude(request.model.id) is not None,
)


def _binds(request: Request) -> bool:
    model = claude(request.model.id)
    return model is not None and model.binds_thinking


def _without_reasoning(part: Part, _model: Model) -> Part | None:
    return None if isinstance(part, Reasoning) else part


THINKING_OFF = part_patch(
    "claude.thinking-off",
    reason="With thinking off, the server cannot be told to skip thinking that has gone stale.",
    repair=_without_reasoning,
    when=lambda request: request.reasoning == "none" and _binds(request),
)


def bound_thinking(add: Callable[[Request, JsonObject], Request]) -> Patch:
    """`add` puts a `thinking` field and `BINDING_BETA` into a request, in its provider's way."""

    def apply(request: Request) -> Request:
        model = request.model

        def has_own_thinking(message: Message) -> bool:
            return any(isinstance(p, Reasoning) and model.produced(p.origin) for p in message.parts)

        found = memoized(request.messages, (bound_thinking, str(model)), has_own_thinking)
        return add(request, _DROP_STALE) if any(found) else request

    return Patch.request(
        "claude.bound-thinking",
        reason="After any change to the system prompt, tools or earlier messages, old thinking "
        "is refused unless the server is told to skip it.",
        apply=apply,
        when=lambda request: request.reasoning != "none" and _binds(request),
    )
