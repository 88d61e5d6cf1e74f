"""Text from a model or a tool, for a terminal."""

import re

# Controls other than tab and newline, bidi embeddings, overrides and isolates, and surrogates.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """Spell out what a terminal would act on, and drop carriage returns.

    It keeps no state, so it does not matter where a stream was split.
    """
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r", ""))
