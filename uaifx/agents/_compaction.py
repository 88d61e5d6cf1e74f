"""Keeps a run inside its model's window, by sending a summary in place of older messages.

`Window` decides, with no I/O, and `summarise` asks the model. All sizes are estimated tokens. What
is left of the limit beside the system prompt and the tools is the *room*. After a compaction the
summary fills at most a quarter of it, the user's last request an eighth, and recent messages a
quarter, or half if the last round needs that. So the next compaction is some turns away, and until
then each request begins with the one before.

A prompt that has no answer yet is summarised only as a last resort, since the task is often in its
very words. It may take all of the room, and the summary before it is then shorter.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, final

import attrs
from attrs.validators import ge, instance_of, optional

from uaifx._frozen import frozen
from uaifx.effect import Env, Policy, service
from uaifx.llm import (
    ContextLengthError,
    Document,
    Failure,
    HostedToolCall,
    HostedToolResult,
    Image,
    IncompleteError,
    LanguageModel,
    Message,
    Model,
    Ok,
    Part,
    Request,
    Text,
    ToolCall,
    Turn,
    encode_json,
    estimate_tokens,
)
from uaifx.llm._estimate import BYTES_PER_TOKEN
from uaifx.llm._messages import summarised
from uaifx.llm._relay import Relay

from ._decisions import is_correction

_INSTRUCTIONS = (
    "Summarise the conversation above for the assistant that will go on with it. Keep what the "
    "user wants, the facts found and decisions made, with exact names and numbers, what tool calls "
    "have already done, and what is still to do."
)
_FULL = 0.9
_AFTER_REFUSAL = 0.6
_LEAST_ROOM = 120
_MOST_OVERESTIMATED = 1.5
_LONGEST_SUMMARY = 4096


@final
@frozen(kw_only=True)
class Compaction(Policy):
    """Lets runs outgrow the model's window: `env.with_policy(Compaction())`.

    Before the window is full, or when the provider says that it is, the older messages are
    summarised, and from then on the summary is sent in their place. The history keeps both.
    Sub-agents are compacted too. Of several such policies, the last one counts.

    Args:
        window: The window in tokens. By default it is the model's `limits.context_tokens`.
        model: Writes the summaries. By default it is the run's own.
        instructions: What to ask of that model, after it has been shown the older messages.
    """

    window: int | None = attrs.field(default=None, validator=optional(ge(256)))
    model: Model | None = attrs.field(default=None, validator=optional(instance_of(Model)))
    instructions: str = attrs.field(default=_INSTRUCTIONS, repr=False)


class Plan(NamedTuple):
    older: Sequence[Message]
    """What to summarise. It starts with the summary before, if there is one."""
    keeps: int
    prompt: str
    """The user's last request, if it is among the older messages and short enough to repeat."""
    length: int
    """The most that the summary may take."""


@attrs.define
class Window:
    """What one run knows of how large a request may be."""

    policy: Compaction
    limit: float = math.inf
    missed: int = 0
    """How far the last estimate fell short of the provider's count."""
    has_refused: bool = False

    @staticmethod
    def of(env: Env, request: Request) -> "Window | None":
        if not (policies := env.policies(Compaction)):
            return None
        limits = request.model.limits
        if (size := policies[-1].window or limits.context_tokens) is None:
            return Window(policies[-1])
        answer = request.max_tokens or limits.output_tokens or min(size // 8, 32_768)
        if policies[-1].window is None:  # OpenAI holds back the longest answer, asked for or not
            answer = max(answer, limits.max_output_tokens or 0)
        return Window(policies[-1], _FULL * (size - min(answer, size // 2)))

    def answered(self, request: Request, turn: Turn) -> None:
        if not turn.hosted_tool_calls:  # their input is counted, and never sent again
            self.missed = max(0, (turn.usage.input_tokens or 0) - estimate_tokens(request))

    def refused(self, request: Request) -> None:
        self.limit = min(self.limit, _AFTER_REFUSAL * estimate_tokens(request))
        self.has_refused = True

    def plan(self, request: Request, history: Sequence[Message]) -> Plan | None:
        """What to summarise before `request` is sent. None if it fits, or no summary can help."""
        size = estimate_tokens(request)
        if size + self.missed <= self.limit:
            return None
        movable = sum(estimate_tokens(m) for m in request.messages if m.role != "system")
        room = int(self.limit * size / (size + self.missed)) - (size - movable)
        if room < _LEAST_ROOM:
            return None
        start, length = _start_of_recent(history, room), room // 4
        if start == len(history) and (last := history[-1]).role == "user" and last.keeps is None:
            # If the limit is only ours to guess, the provider is the better judge.
            doubt = 1 if self.has_refused or self.policy.window else _MOST_OVERESTIMATED
            if (taken := estimate_tokens(last)) <= room * doubt:
                start, length = start - 1, max(room // 16, min(length, room - taken))
        sent, keeps = summarised(history), len(history) - start
        older = [message for message in sent[: len(sent) - keeps] if message.role != "system"]
        prompt = _last_prompt(history, start, room // 8)
        return Plan(older, keeps, prompt, length) if older else None


def _start_of_recent(history: Sequence[Message], room: int) -> int:
    """Where the messages that stay begin. It never parts a call from its result."""
    start, size, unasked = len(history), 0, set[str]()
    for at in range(len(history) - 1, 0, -1):
        message = history[at]
        if message.keeps is not None:
            # What it stands for must not come back. Its own recent messages are old by now.
            break
        size += estimate_tokens(message)
        if size > room // (2 if start == len(history) else 4):
            break
        for part in reversed(message.parts):
            if isinstance(part, Ok | Failure | HostedToolResult):
                unasked.add(part.call_id)
            elif isinstance(part, ToolCall | HostedToolCall):
                unasked.discard(part.id)
        goes_on_a_paused_turn = message.role == history[at - 1].role == "assistant"
        if not unasked and not goes_on_a_paused_turn:
            start = at
    return start


def _last_prompt(history: Sequence[Message], start: int, limit: int) -> str:
    for at in range(len(history) - 1, -1, -1):
        message = history[at]
        if message.role == "user" and message.keeps is None and not is_correction(message):
            return message.text if at < start and estimate_tokens(message) <= limit else ""
    return ""


async def summarise(
    env: Env[LanguageModel],
    request: Request,
    window: Window,
    plan: Plan,
    count: Callable[[Turn], None],
) -> Message:
    """The summary to add to the history. `count` is given each turn that it took.

    The older messages are shown as text, which any model can take. What does not fit one request
    is read piece by piece, each after the summary of those before it.
    """
    policy = window.policy
    model = policy.model or request.model
    limit = min(window.limit, _FULL * (model.limits.context_tokens or math.inf))
    same_server = model.base_url == request.model.base_url
    asking = Request(
        model,
        provider_options=request.provider_options,
        headers=request.headers if same_server else {},
    )
    unread, summary = memoryview("\n\n".join(_lines(plan.older)).encode(errors="replace")), ""
    asks_again = False
    while unread:
        length = int(min(plan.length, limit / 4, _LONGEST_SUMMARY))
        words = length // (8 if asks_again else 4)
        lead = "<conversation>\n"
        if summary:
            lead += f"Summary of the earlier part:\n{_start_of(summary, length)}\n\n"
        ask = f"\n</conversation>\n\n{policy.instructions} Write at most {words} words."
        space = int(limit - length) * BYTES_PER_TOKEN - len(f"{lead}{ask}".encode())
        piece = str(unread[: max(space, _LEAST_ROOM)], "utf-8", "ignore")
        # A reasoning model needs more than the summary's length, and a large window has it.
        most = length if length < _LONGEST_SUMMARY else None
        question = asking.evolve(prompt=f"{lead}{piece}{ask}", max_tokens=most)
        try:
            turn = await Relay().ask(service(env, LanguageModel).stream(question))
        except ContextLengthError:
            limit = _AFTER_REFUSAL * min(limit, estimate_tokens(question) + length)
            if limit < _LEAST_ROOM:
                raise
            if model == request.model:
                window.limit = limit
            continue
        count(turn)
        text = "" if turn.finish == "content_filter" else turn.text.strip()
        is_whole = turn.finish == "stop" and text == _start_of(text, length)
        if not (text and is_whole) and not asks_again:
            asks_again = True
            continue
        if not text:
            raise IncompleteError(f"{model} gave no summary of the older messages ({turn.finish}).")
        summary = text if is_whole else f"{_start_of(text, length)} [The summary was cut here.]"
        unread, asks_again = unread[len(piece.encode()) :], False
    window.missed = 0
    text = f"A summary of the conversation so far:\n\n{summary}"
    if plan.prompt:
        text += f"\n\nThe user's last request, word for word:\n\n{plan.prompt}"
    return Message("user", [text], keeps=plan.keeps)


def _start_of(text: str, tokens: int) -> str:
    return text.encode(errors="replace")[: tokens * BYTES_PER_TOKEN].decode(errors="ignore")


def _lines(messages: Sequence[Message]) -> Iterator[str]:
    for message in messages:
        for part in message.parts:
            if words := _words_for(part):
                yield f"{message.role.capitalize()}: {words}"


def _words_for(part: Part) -> str:
    match part:
        case Text(text):
            return text
        case ToolCall(_, name, input) | HostedToolCall(_, name, input):
            return f"(calls {name} with {encode_json(input).decode()})"
        case Ok(value):
            files = map(_words_for, part.attachments)
            return " ".join([f"{part.name} gave {encode_json(value).decode()}", *files])
        case Failure(kind, reason):
            return f"{part.name} failed ({kind}): {reason}"
        case Document(bytes(data), str(media_type)) if media_type.startswith("text/"):
            return data.decode(errors="replace")
        case Image() | Document():
            return f"({type(part).__name__.lower()} {part.name or part.media_type or 'by link'})"
    return ""
