"""Named changes to what is sent and received. Each quirk of a provider is one of these."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias, TypeVar

import attrs

from uaifx.llm import (
    Json,
    JsonObject,
    ModelEvent,
    Request,
    ToolDescriptor,
    decode_json,
    encode_json,
)

T = TypeVar("T")

Phase: TypeAlias = Literal["request", "prompt", "tool-schema", "target", "stream", "reply"]
EventReader: TypeAlias = Callable[[list[ModelEvent]], list[ModelEvent]]
When: TypeAlias = Callable[[Request], bool] | None


@attrs.frozen
class Patch:
    """A deterministic change with a name and a reason. Make one by its phase, in their order.

    `apply` returns the new value. `when` limits a patch to some requests.
    """

    phase: Phase
    name: str
    reason: str
    apply: Callable[[Any], Any] = attrs.field(repr=False)
    when: When = attrs.field(default=None, repr=False)

    @property
    def id(self) -> str:
        return f"{self.phase}.{self.name}"

    @staticmethod
    def request(
        name: str, *, reason: str, apply: Callable[[Request], Request], when: When = None
    ) -> "Patch":
        """Change the neutral request's settings."""
        return Patch("request", name, reason, apply, when)

    @staticmethod
    def prompt(
        name: str, *, reason: str, apply: Callable[[Request], Request], when: When = None
    ) -> "Patch":
        """Change the outgoing copy of the request's `system` and `messages`."""
        return Patch("prompt", name, reason, apply, when)

    @staticmethod
    def tool_schema(
        name: str,
        *,
        reason: str,
        apply: Callable[[ToolDescriptor], ToolDescriptor],
        when: When = None,
    ) -> "Patch":
        """Change how each of our tools is described. Its calls are still checked as before.

        `apply` gets a copy, whose `parameters` it may edit.
        """

        def on_copy(tool: ToolDescriptor) -> ToolDescriptor:
            return apply(attrs.evolve(tool, parameters=decode_json(encode_json(tool.parameters))))

        return Patch("tool-schema", name, reason, on_copy, when)

    @staticmethod
    def target(
        name: str, *, reason: str, apply: Callable[[JsonObject], JsonObject], when: When = None
    ) -> "Patch":
        """Change the provider's native request. `apply` gets a copy that it may edit."""
        return Patch("target", name, reason, apply, when)

    @staticmethod
    def stream(
        name: str, *, reason: str, apply: Callable[[Json], Json], when: When = None
    ) -> "Patch":
        """Change each native chunk of the reply, or drop it by returning None."""
        return Patch("stream", name, reason, apply, when)

    @staticmethod
    def reply(
        name: str, *, reason: str, apply: Callable[[Request], EventReader], when: When = None
    ) -> "Patch":
        """Change the neutral events of the reply, where that takes a memory of earlier ones.

        `apply` is called for each attempt, and gives a function from one batch of events to those
        that take their place. That returns the same list if nothing changes. It may hold events
        back for a later batch, but never `TurnComplete`.
        """
        return Patch("reply", name, reason, apply, when)


class PatchRun:
    """Applies patches for one request, and traces those that changed something."""

    __slots__ = ("_patches", "trace")

    def __init__(self, patches: Iterable[Patch]) -> None:
        self._patches = tuple(patches)
        self.trace: dict[str, str] = {}

    def active(self, phase: Phase, request: Request) -> list[Patch]:
        return [
            patch
            for patch in self._patches
            if patch.phase == phase and (patch.when is None or patch.when(request))
        ]

    def on_value(self, patches: Iterable[Patch], value: T) -> T:
        """For immutable values."""
        for patch in patches:
            patched = patch.apply(value)
            if patched is not value:
                _check_type(patch, patched, type(value))
                if _differs(patched, value):
                    self.trace[patch.id] = patch.reason
                    value = patched
        return value

    def on_json(self, patches: Iterable[Patch], value: Json) -> Json:
        """For JSON, which patches may edit in place although parts of it are cached."""
        for patch in patches:
            if value is None:
                break
            before = encode_json(value)
            value = patch.apply(decode_json(before))
            if patch.phase == "target":
                _check_type(patch, value, dict)
            if encode_json(value) != before:
                self.trace[patch.id] = patch.reason
        return value


def _differs(patched: object, value: object) -> bool:
    if patched != value:
        return True
    # To a model, the order of a schema's properties matters, and 1 is not true.
    if isinstance(patched, ToolDescriptor) and isinstance(value, ToolDescriptor):
        return encode_json(patched.parameters) != encode_json(value.parameters)
    return False


def _check_type(patch: Patch, value: object, expected: type) -> None:
    if not isinstance(value, expected):
        raise TypeError(
            f"Patch {patch.id} must return a {expected.__name__}, not {type(value).__name__}."
        )
