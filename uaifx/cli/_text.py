"""Makes text from models, tools and servers safe to show."""

import json
import re

from uaifx.encoding import RECORDS_VERSION, visible
from uaifx.llm import JsonObject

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
