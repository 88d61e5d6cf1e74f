"""Tool names that every provider accepts."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection
from typing import TypeAlias

MAX_NAME = 64

Listed: TypeAlias = tuple[str, str]
"""A namespace, which may be empty, and the server's own name for a tool."""


def legal_names(tools: Collection[Listed]) -> dict[Listed, str]:
    """A distinct name for each tool, whatever their order. One that is legal already is kept."""
    written = {tool: "__".join(filter(None, tool)) for tool in tools}
    cleaned = {tool: _cleaned(name) for tool, name in written.items()}
    as_written, as_cleaned = Counter(written.values()), Counter(cleaned.values())
    names = {
        tool: name
        for tool, name in cleaned.items()
        if len(name) <= MAX_NAME
        and (as_written if name == written[tool] else as_cleaned)[name] == 1
    }
    taken = set(names.values())
    for tool in sorted(cleaned.keys() - names.keys()):
        digest = hashlib.sha256(ascii(tool).encode())
        while (name := f"{_shortened(tool)}_{digest.hexdigest()[:8]}") in taken:
            digest.update(b"again")
        taken.add(name)
        names[tool] = name
    return names


def _shortened(tool: Listed) -> str:
    """A long namespace gives way first, since it is the tool's own name that guides a model."""
    namespace, name = tool
    room = MAX_NAME - len("_01234567")
    namespace = namespace[: max(24, room - len(name) - len("__"))]
    return _cleaned("__".join(filter(None, (namespace, name))))[:room]


def _cleaned(name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return name if re.match("[A-Za-z_]", name) else f"_{name}"
