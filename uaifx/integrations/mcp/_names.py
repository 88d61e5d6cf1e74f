"""Which of a server's tools are offered, and under which names."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import TypeAlias

from ._servers import Server

MAX_NAME = 64

Listed: TypeAlias = tuple[str, str]
"""A namespace, which may be empty, and the server's own name for a tool."""


def is_offered(server: Server, tool: Listed) -> bool:
    included = server.tools is None or any(includes(one, tool) for one in server.tools)
    return included and not any(excludes(one, tool) for one in server.exclude_tools)


def includes(pattern: str, tool: Listed) -> bool:
    """A prefix counts only if it is written out: `git*` is not all of the server `git`."""
    return fnmatchcase(tool[1], pattern) or any(
        pattern.startswith(prefix) and fnmatchcase(tool[1], pattern.removeprefix(prefix))
        for prefix in _prefixes(tool[0])
    )


def excludes(pattern: str, tool: Listed) -> bool:
    """By any reading of `pattern`, since to exclude too much is the smaller harm."""
    namespace, name = tool[0].lower(), tool[1].lower()
    patterns = {pattern.lower(), pattern.lower().replace(".*", "*")}
    return any(includes(one, (namespace, it)) for one in patterns for it in (name, _cleaned(name)))


def _prefixes(namespace: str) -> list[str]:
    """What hosts put before the name of a server's tool."""
    forms = ("{}__", "{}_", "{}/", "@{}/", "mcp__{}__")
    return [form.format(namespace) for form in forms if namespace]


def legal_names(tools: Collection[Listed], earlier: Mapping[Listed, str]) -> dict[Listed, str]:
    """A distinct name for each tool, whatever their order. One that is legal already is kept.

    A tool keeps its `earlier` name, which rules may speak of, whatever tools have come since.
    """
    kept = {tool: earlier[tool] for tool in tools if tool in earlier}
    taken = set(earlier.values())
    written = {tool: "__".join(filter(None, tool)) for tool in tools if tool not in kept}
    cleaned = {tool: _cleaned(name) for tool, name in written.items()}
    as_written, as_cleaned = Counter(written.values()), Counter(cleaned.values())
    names = {
        tool: name
        for tool, name in cleaned.items()
        if len(name) <= MAX_NAME
        and name not in taken
        and (as_written if name == written[tool] else as_cleaned)[name] == 1
    }
    taken |= set(names.values())
    for tool in sorted(cleaned.keys() - names.keys()):
        digest = hashlib.sha256(ascii(tool).encode())
        while (name := f"{_shortened(tool)}_{digest.hexdigest()[:8]}") in taken:
            digest.update(b"again")
        taken.add(name)
        names[tool] = name
    return kept | names


def _shortened(tool: Listed) -> str:
    """A long namespace gives way first, since it is the tool's own name that guides a model."""
    namespace, name = tool
    room = MAX_NAME - len("_01234567")
    namespace = namespace[: max(24, room - len(name) - len("__"))]
    return _cleaned("__".join(filter(None, (namespace, name))))[:room]


def _cleaned(name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return name if re.match("[A-Za-z_]", name) else f"_{name}"
