"""Errors of tools and toolkits."""

from collections.abc import Mapping


class ToolFailure(Exception):
    """Raise it in a tool to tell the model why the call failed. Other errors stay private."""


class ToolValidationError(ValueError):
    """A call's arguments do not fit its tool. The message names the field."""


class DuplicateToolName(ValueError):
    """Tools share a name. `clashes` maps each such name to where those tools were defined."""

    def __init__(self, clashes: Mapping[str, tuple[str, ...]]) -> None:
        super().__init__(clashes)
        self.clashes = clashes

    def __str__(self) -> str:
        found = "; ".join(f"{name!r} from {' and '.join(at)}" for name, at in self.clashes.items())
        return f"Duplicate tool name: {found}. Rename one, or use toolkit.namespace(...)."


class InvalidRule(ValueError):
    """A permission or approval rule could never do what it says. The message names the rule."""


class ShapeMismatch(TypeError):
    """Typed middleware was installed on a tool whose arguments it does not fit."""
