"""Words for values and amounts. Text from models, tools and servers is made safe to show."""

import json
import math
import re

from uaifx.encoding import RECORDS_VERSION, visible
from uaifx.llm import JsonObject, Usage

_NOT_ASCII = re.compile(r"[^\x00-\x7e]")


def one_line(text: str, limit: int | None = None) -> str:
    if limit is not None and len(text) > limit:
        text = text[:limit] + "..."
    return visible(" ".join(text.split()))


def json_line(value: object) -> str:
    """In ASCII, which is the same in every locale and means nothing to a terminal."""
    return json.dumps(value, separators=(",", ":")) + "\n"


def versioned_line(record: JsonObject) -> str:
    """For a record that no `start` may have preceded."""
    return json_line(record | {"version": RECORDS_VERSION})


def readable_json(value: object, indent: int | None = None, encoding: str = "utf-8") -> str:
    """JSON for people. It is safe to show, and still valid once written in `encoding`."""
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    return _NOT_ASCII.sub(lambda found: _inert(found[0], encoding), text)


def _inert(char: str, encoding: str) -> str:
    is_plain = visible(char) == char and char.encode(encoding, "ignore")
    return char if is_plain else json.dumps(char)[1:-1]


def describe_usage(usage: Usage) -> str:
    sides = [
        (usage.input_tokens, "in", usage.cache_read_tokens, "cached"),
        (usage.output_tokens, "out", usage.reasoning_tokens, "reasoning"),
    ]
    return ", ".join(
        f"{count:,} {side}" + (f" ({share:,} {what})" if share else "")
        for count, side, share, what in sides
        if count is not None
    )


def describe_cost(dollars: float | None) -> str:
    """With at least two digits that count, so that a small cost does not look like none."""
    if not dollars:
        return "unknown" if dollars is None else "$0"
    return f"${dollars:,.{max(2, 1 - math.floor(math.log10(dollars)))}f}"


def describe_seconds(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
