"""One finished answer of a model."""

from typing import Literal, TypeAlias, final

import attrs

from uaifx._frozen import frozen

from ._messages import Message
from ._parts import Citation, HostedToolCall, Reasoning, Text, ToolCall
from ._usage import Bill, Price, Usage

Finish: TypeAlias = Literal["stop", "tool_calls", "length", "content_filter", "pause", "other"]


@final
@frozen
class Turn:
    """A model's whole answer. Append `message` to the history to go on."""

    message: Message
    finish: Finish = "stop"
    """Why it ended. `content_filter` covers refusals, and after `pause` the provider wants the
    history sent back. A call that `length` or a filter cut off is left out of the message."""
    usage: Usage = attrs.Factory(Usage)
    model: str | None = attrs.field(default=None, kw_only=True, eq=False)
    """Who answered, as `provider:id`, also after a `Fallback`."""
    price: Price | None = attrs.field(default=None, kw_only=True, eq=False, repr=False)
    """The price that you gave that model, if you did."""
    cache_write_1h_tokens: int = attrs.field(default=0, kw_only=True, eq=False, repr=False)
    """Those of the cache writes that are kept for an hour, which cost more."""

    @property
    def cost(self) -> float | None:
        """In US dollars. None if the price is unknown, or the server reported no usage."""
        return bill_of(self).dollars()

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


def bill_of(turn: Turn) -> Bill:
    searches = sum(call.name == "web_search" for call in turn.hosted_tool_calls)
    return Bill(turn.model, turn.price, turn.usage, searches, turn.cache_write_1h_tokens)
