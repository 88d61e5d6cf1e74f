"""Values that travel as strings: dates and times, UUIDs, decimals and paths."""

import math
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec

from uaifx.llm import Json, JsonObject

from ._errors import WrongKind, misfit, show
from ._node import Definitions, Family, Node, Walk
from ._scalars import STRING, from_numpy

_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_TIME = r"[0-9]{2}:[0-9]{2}.*"
_MAX_DIGITS = 4300


class Formatted(Node):
    """`shape` keeps out what `parse` would guess at, such as a bare date for a datetime."""

    def __init__(
        self,
        cls: type,
        expected: str,
        keywords: JsonObject,
        parse: Callable[[str], Any],
        write: Callable[[Any], str] = str,
        *,
        shape: str = "(?s).*",
        family: Family | None = None,
    ) -> None:
        self.cls = cls
        self.expected = expected
        self.keywords = keywords
        self.parse = parse
        self.write = write
        self.shape = shape
        self.family = family

    def schema(self, definitions: Definitions) -> JsonObject:
        return {"type": "string", **self.keywords}

    def decode(self, value: Json, walk: Walk, depth: int) -> Any:
        text = value
        if self.cls is Decimal and walk.tolerant and type(value) in (int, float):
            text = str(Decimal(value)) if type(value) is int else repr(value)
            if type(value) is float and float(f"{value:.15g}") != value and math.isfinite(value):
                raise misfit(f"{show(value)} may have been rounded: write it as a string")
        if type(text) is not str or not re.fullmatch(self.shape, text):
            raise WrongKind(self.expected, value)
        try:
            return self.parse(text)
        except (ValueError, ArithmeticError) as error:
            raise misfit(f"expected {self.expected}, got {show(value)} ({error})") from None

    def encode(self, value: Any, walk: Walk, depth: int) -> Json:
        value = from_numpy(value)
        # A datetime is a date to Python, but writing it as one would drop its time.
        if not isinstance(value, self.cls) or (self.cls is date and isinstance(value, datetime)):
            raise WrongKind(f"a Python {self.cls.__name__}", value)
        return STRING.encode(self.write(value), walk, depth)


def _parse_duration(text: str) -> timedelta:
    if weeks := re.fullmatch(r"(-?)P([0-9]+)W", text):
        return timedelta(weeks=int(weeks[1] + weeks[2]))
    return msgspec.convert(text, timedelta)


def _write_duration(value: timedelta) -> str:
    return str(msgspec.to_builtins(timedelta(value.days, value.seconds, value.microseconds)))


def _write_decimal(value: Decimal) -> str:
    if not value.is_finite() or abs(value.adjusted()) > _MAX_DIGITS:
        raise misfit(f"the decimal {value:.3} cannot be written in digits")
    return format(value, "f")


_FORMATS = {
    node.cls: node
    for node in (
        Formatted(
            datetime,
            'a date and time such as "2025-01-31T14:30:00Z"',
            {"format": "date-time"},
            lambda text: datetime.fromisoformat(text.upper()),
            datetime.isoformat,
            shape=f"{_DATE}[Tt ]{_TIME}",
            family="ordered",
        ),
        Formatted(
            date,
            'a date such as "2025-01-31"',
            {"format": "date"},
            date.fromisoformat,
            date.isoformat,
            shape=_DATE,
            family="ordered",
        ),
        Formatted(
            time,
            'a time such as "14:30:00"',
            {"format": "time"},
            lambda text: time.fromisoformat(text.upper()),
            time.isoformat,
            shape=_TIME,
            family="ordered",
        ),
        Formatted(
            timedelta,
            'an ISO 8601 duration such as "P1DT2H30M"',
            {"format": "duration"},
            _parse_duration,
            _write_duration,
            shape="-?P.+",
            family="ordered",
        ),
        Formatted(UUID, "a UUID", {"format": "uuid"}, UUID, shape="[-0-9a-fA-F]{32,36}"),
        Formatted(
            Decimal,
            'a decimal number such as "12.50"',
            {"pattern": r"^-?[0-9]+(\.[0-9]+)?$"},
            Decimal,
            _write_decimal,
            shape=r"\s*-?[0-9]{1,3000}(\.[0-9]{1,3000})?([eE][-+]?[0-9]{1,3})?\s*",
            family="ordered",
        ),
    )
}

FORMATTED_TYPES = (*_FORMATS, PurePath)
"""Subclasses come before their bases."""


def formatted(cls: type) -> Formatted | None:
    if issubclass(cls, PurePath):
        return Formatted(cls, "a path", {}, cls)
    return _FORMATS.get(cls)
