"""One finished answer of a model."""

from typing import Literal, TypeAlias

import attrs

from ._messages import Message
from ._parts import Citation, HostedToolCall, Reasoning, Text, ToolCall

Finish: TypeAlias = Literal["stop", "tool_calls", "length", "content_filter", "pause", "other"]


@attrs.frozen
class Usage:
    """Token counts; None where the provider did not say. They add up with `+`.

    `input_tokens` includes cache reads and writes, and `output_tokens` includes reasoning.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            _add(self.input_tokens, other.input_tokens),
            _add(self.output_tokens, other.output_tokens),
            _add(self.cache_read_tokens, other.cache_read_tokens),
            _add(self.cache_write_tokens, other.cache_write_tokens),
            _add(self.reasoning_tokens, other.reasoning_tokens),
        )


def _add(a: int | None, b: int | None) -> int | None:
    return b if a is None else a + (b or 0)


@attrs.frozen
class Turn:
    """A model's whole answer. Append `message` to the history to go on."""

    message: Message
    finish: Finish = "stop"
    usage: Usage = Usage()

    @property
    def text(self) -> str:
        return self.message.text

    @property
    def reasoning(self) -> str:
        return "".join(part.text for part in self.message.parts if isinstance(part, Reasoning))

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return self.message.tool_calls

    @property
    def hosted_tool_calls(self) -> tuple[HostedToolCall, ...]:
        return tuple(part for part in self.message.parts if isinstance(part, HostedToolCall))

    @property
    def citations(self) -> tuple[Citation, ...]:
        texts = (part for part in self.message.parts if isinstance(part, Text))
        return tuple(citation for text in texts for citation in text.citations)
