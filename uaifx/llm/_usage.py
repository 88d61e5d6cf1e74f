"""Tokens and what they cost: by the user's own `Price`, or by the list in the `prices` extra."""

import math
from typing import Any, final

import attrs

from uaifx._frozen import frozen

# Our names for providers, where the list has another. A server of your own is never in it.
_LISTED_AS = {
    "anthropic": "anthropic",
    "azure": "azure",
    "azure-chat": "azure",
    "bedrock": "aws",
    "deepseek": "deepseek",
    "gemini": "google",
    "groq": "groq",
    "mistral": "mistral",
    "openai": "openai",
    "openai-chat": "openai",
    "openrouter": "openrouter",
    "together": "together",
    "xai": "x-ai",
    "xai-responses": "x-ai",
}


@frozen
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


def _check_rate(_price: object, field: "attrs.Attribute[Any]", rate: float | None) -> None:
    if rate is not None and not 0 <= rate < math.inf:
        raise ValueError(f"{field.name} is dollars for a million tokens, from 0 up; not {rate}.")


@final
@frozen(kw_only=True)
class Price:
    """US dollars for a million tokens, as in `model(name, price=Price(input=3, output=15))`.

    It takes the place of the list price. A cache rate that is left out is that of `input`, and
    `cache_write_1h` is that of `cache_write`. A free model has `Price(input=0, output=0)`.
    """

    input: float = attrs.field(validator=_check_rate)
    output: float = attrs.field(validator=_check_rate)
    cache_read: float | None = attrs.field(default=None, validator=_check_rate)
    cache_write: float | None = attrs.field(default=None, validator=_check_rate)
    cache_write_1h: float | None = attrs.field(default=None, validator=_check_rate)


@frozen
class Bill:
    """What one request used, with all that pricing it takes."""

    model: str | None
    price: Price | None
    usage: Usage
    web_searches: int = 0
    cache_write_1h_tokens: int = 0
    estimated: bool = False

    @property
    def tokens(self) -> int:
        return (self.usage.input_tokens or 0) + (self.usage.output_tokens or 0)

    @property
    def reported(self) -> bool:
        """Whether both counts are there. Servers that do not count send nothing, or zeros."""
        return bool(self.usage.input_tokens) and self.usage.output_tokens is not None

    def dollars(self) -> float | None:
        """None if the price or the usage is unknown."""
        if not self.reported:
            return None
        usage = self.usage
        # A server's counts may contradict each other, and must not make a negative bill.
        input, output = max(0, usage.input_tokens or 0), max(0, usage.output_tokens or 0)
        read = _within(usage.cache_read_tokens, input)
        written = _within(usage.cache_write_tokens, input - read)
        for_an_hour = _within(self.cache_write_1h_tokens, written)
        if (price := self.price) is None:
            return _listed(
                self.model or "",
                input_tokens=input,
                output_tokens=output,
                cache_read_tokens=read,
                cache_write_tokens=written,
                cache_write_1h_tokens=for_an_hour,
                web_searches=self.web_searches,
            )
        write_rate = _rate(price.cache_write, price.input)
        return (
            (input - read - written) * price.input
            + read * _rate(price.cache_read, price.input)
            + (written - for_an_hour) * write_rate
            + for_an_hour * _rate(price.cache_write_1h, write_rate)
            + output * price.output
        ) / 1e6


def _within(part: int | None, whole: int) -> int:
    return max(0, min(part or 0, whole))


def _rate(rate: float | None, default: float) -> float:
    return default if rate is None else rate


def _listed(model: str, **counts: int) -> float | None:
    provider, _, id = model.partition(":")
    if provider not in _LISTED_AS:
        return None
    try:
        import genai_prices

        found = genai_prices.calc_price(
            genai_prices.Usage(**counts), id, provider_id=_LISTED_AS[provider]
        )
    except (ImportError, LookupError):
        return None
    # The list has models without any price. Only OpenRouter's suffix says that one is free.
    return float(found.total_price) if found.total_price or id.endswith(":free") else None


class Tally:
    """Adds up bills. Pricing is slow, so it waits until somebody asks for the cost."""

    __slots__ = ("_dollars", "_unpriced", "usage")

    def __init__(self) -> None:
        self.usage = Usage()
        self._dollars: float | None = 0.0
        self._unpriced: list[Bill] = []

    def add(self, bill: Bill) -> None:
        self.usage += bill.usage
        self._unpriced.append(bill)

    @property
    def cost(self) -> float | None:
        """In dollars, or None if that of any bill is unknown."""
        while self._unpriced and self._dollars is not None:
            dollars = self._unpriced.pop().dollars()
            self._dollars = None if dollars is None else self._dollars + dollars
        self._unpriced.clear()
        return self._dollars
