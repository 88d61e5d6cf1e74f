"""Makes text from models, tools and servers safe to show."""

import json
import re

# Controls other than tab and newline, bidi embeddings, overrides and isolates, and surrogates.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """Spell out what a terminal would act on, and drop carriage returns.

    It keeps no state, so it does not matter where a stream was split.
    """
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r", ""))


def one_line(text: str, limit: int | None = None) -> str:
    if limit is not None and len(text) > limit:
        text = text[:limit] + "..."
    return visible(" ".join(text.split()))


def json_line(value: object) -> str:
    """In ASCII, which is the same in every locale and means nothing to a terminal."""
    return json.dumps(value, separators=(",", ":")) + "\n"


def readable_json(value: object, indent: int | None = None) -> str:
    """JSON for people. It is safe to show, and still valid."""
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
