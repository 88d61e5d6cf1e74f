"""For protocols that are strict about the order of roles."""

import itertools
from collections.abc import Callable, Hashable

from uaifx.llm import Json, JsonObject, Message, Model, Request, user
from uaifx.llm._memo import memoized, quick_key
from uaifx.wire import Patch, encoded_once
from uaifx.wire._adapting._patch import message_patch


def _hoist_system(request: Request) -> Request:
    leading = [*itertools.takewhile(lambda message: message.role == "system", request.messages)]
    if not leading:
        return request
    parts = [*request.system, *(part for message in leading for part in message.parts)]
    return request.evolve(
        system=Message("system", parts), messages=request.messages[len(leading) :]
    )


LEADING_SYSTEM = Patch.prompt(
    "leading-system",
    reason="Instructions go in the request's own system field.",
    apply=_hoist_system,
)


def _system_as_user(message: Message, _model: Model) -> list[Message]:
    return [Message("user", message.parts) if message.role == "system" else message]


LATER_SYSTEM = message_patch(
    "later-system",
    reason="There is no system role inside the conversation, so the user gives the instruction.",
    repair=_system_as_user,
)


def _user_first(request: Request) -> Request:
    if not request.messages or request.messages[0].role != "assistant":
        return request
    return request.evolve(messages=[user("(The conversation began earlier.)"), *request.messages])


USER_FIRST = Patch.prompt(
    "user-first", reason="The conversation must open with a user message.", apply=_user_first
)


def _user_last(request: Request) -> Request:
    if not request.messages or request.messages[-1].role != "assistant":
        return request
    return request.evolve(prompt="Continue.")


USER_LAST = Patch.prompt(
    "user-last", reason="The conversation must not end on the model's turn.", apply=_user_last
)


def alternating(
    messages: tuple[Message, ...], key: Hashable, lower: Callable[[Message], list[Json]]
) -> list[JsonObject]:
    """Native messages, each with the blocks of all the neighbours on one side.

    `lower` gives one message's blocks, and is cached as by `encoded_once`.
    """

    def sided(message: Message) -> tuple[str, list[Json]]:
        return "assistant" if message.role == "assistant" else "user", encoded_once(
            [message], key, lower
        )

    runs: list[JsonObject] = []
    for role, blocks in memoized(messages, quick_key(alternating, key), sided):
        if runs and runs[-1]["role"] == role:
            runs[-1]["content"] += blocks
        else:
            runs.append({"role": role, "content": [*blocks]})
    return runs
