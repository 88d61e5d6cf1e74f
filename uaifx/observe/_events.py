"""Measurements as events. Times are seconds on Trio's clock; turns count from 1."""

import math
import re
from collections.abc import Mapping
from typing import Literal, TypeAlias, get_args

import attrs
from typing_extensions import TypeIs

from uaifx.llm import Usage

MetricKind: TypeAlias = Literal["histogram", "counter", "gauge"]
Label: TypeAlias = str | bool | int | float

# OpenTelemetry's rules, so that a bad event fails where it is made and not in the run that has it.
_NAME = re.compile(r"[A-Za-z][-_./A-Za-z0-9]{0,254}")
_UNIT = re.compile(r"[ -~]{0,63}")


@attrs.frozen(kw_only=True)
class _OfTurn:
    turn: int
    model: str
    """As `provider:id`: the model that answered, or the request's until that is known."""


@attrs.frozen
class TimeToFirstToken(_OfTurn):
    """The wait for text, reasoning or a call: from the request, or from the last `TurnReset`."""

    seconds: float
    attempt: int = 1


@attrs.frozen
class Throughput(_OfTurn):
    """Output tokens over the whole of the attempt that succeeded, its first wait included."""

    tokens_per_second: float
    tokens: int
    seconds: float


@attrs.frozen
class TokenTotals(_OfTurn):
    """The tokens used, as of the end of a turn."""

    usage: Usage
    """Of this turn."""
    total: Usage
    """Of the stream's own turns so far, this one included."""
    delegated: Usage
    """Of the sub-agents' turns so far."""
    cost: float | None = None
    """Of this turn in US dollars, or None if that is unknown."""
    total_cost: float | None = None
    """Of all turns so far, those of sub-agents included. None if any is unknown."""


@attrs.frozen
class TimeToCompletion(_OfTurn):
    """The model's time for a turn, over all its attempts."""

    seconds: float
    held: float = 0.0
    """How long a slow reader kept the turn waiting. Unless it is 0, `seconds` is an estimate."""


@attrs.frozen
class CustomMetric:
    """Made by `make_event`."""

    name: str
    value: float
    unit: str = ""
    kind: MetricKind = "histogram"
    attributes: Mapping[str, Label] = attrs.field(factory=dict, hash=False)

    def __attrs_post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise ValueError(f"A metric's name is a word such as app.cost, not {self.name!r}.")
        if not _UNIT.fullmatch(self.unit):
            raise ValueError(f"A unit is up to 63 ASCII characters, not {self.unit!r}.")
        if self.kind not in get_args(MetricKind):
            raise ValueError(f"kind is histogram, counter or gauge, not {self.kind!r}.")
        if not isinstance(self.value, int | float) or not math.isfinite(self.value):
            raise ValueError(f"A metric's value is a finite number, not {self.value!r}.")
        if self.value < 0 and self.kind != "gauge":
            raise ValueError('Only a metric of kind="gauge" can be negative.')
        for key, label in self.attributes.items():
            if not (isinstance(key, str) and isinstance(label, Label)):
                raise TypeError(f"The attribute {key!r} must be text, a number or a bool.")


TurnMetric: TypeAlias = TimeToFirstToken | Throughput | TokenTotals | TimeToCompletion
MetricEvent: TypeAlias = TurnMetric | CustomMetric


def is_metric_event(event: object) -> TypeIs[MetricEvent]:
    """Whether `event` is a measurement, built in or from `make_event`."""
    return isinstance(event, (_OfTurn, CustomMetric))


def make_event(
    name: str,
    value: float,
    *,
    unit: str = "",
    kind: MetricKind = "histogram",
    attributes: Mapping[str, Label] | None = None,
) -> CustomMetric:
    """A measurement of your own, for an operator to add or a tool to `emit`."""
    return CustomMetric(name, value, unit, kind, dict(attributes or {}))
