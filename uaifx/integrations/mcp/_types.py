"""The values that users get back from the integration."""

from collections.abc import Mapping
from typing import final

import attrs


class McpError(Exception):
    """A file, server or toolkit cannot be used. The message is one line, and safe to print."""

    def __init__(self, message: str) -> None:
        super().__init__(one_line(message))


@final
@attrs.frozen
class McpProgress:
    """The `event` of an imported tool's `ToolProgress`. A served tool may emit it too.

    All calls to a server share one connection, so a slow reader cannot slow the server down.
    Instead, a call keeps only its latest 256 events.
    """

    progress: float
    total: float | None = None
    message: str | None = None


@final
@attrs.frozen
class SkippedTool:
    """A tool that is left out of the toolkit, and why.

    Its schema may be invalid, too large, or refer outside itself; it may run only as an MCP task;
    or the server's `tools=` may name it although the server does not list it.
    """

    server: str
    tool: str
    reason: str

    def __str__(self) -> str:
        return one_line(f"Skipped the tool {self.tool!r} of {self.server}: {self.reason}")


@final
@attrs.frozen
class Resource:
    """Data that a server offers. Read it with `Connections.read_resource`."""

    uri: str
    name: str
    description: str = ""
    media_type: str | None = None
    is_template: bool = False
    """Whether `uri` has parts to fill in first, as in `note://{id}` (RFC 6570)."""


@final
@attrs.frozen
class Prompt:
    """Messages that a server writes on request. Get them with `Connections.read_prompt`."""

    name: str
    description: str = ""
    arguments: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    """The description of each argument, by name."""
    required: tuple[str, ...] = ()
    """The arguments that must be given."""


def one_line(text: str, limit: int = 1000) -> str:
    """Text with nothing left in it that a terminal would act on."""
    words = " ".join(text[:limit].split()) + ("..." if len(text) > limit else "")
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in words)
