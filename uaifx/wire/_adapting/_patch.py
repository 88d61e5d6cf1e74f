"""Named changes to what is sent and received. Each quirk of a provider is one of these."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

import attrs

from uaifx._frozen import frozen
from uaifx.llm import (
    Json,
    JsonObject,
    Message,
    Model,
    ModelEvent,
    Request,
    ToolDescriptor,
    decode_json,
    encode_json,
)
from uaifx.llm._memo import memoized, quick_key

from ._folding import folded

T = TypeVar("T")

Phase: TypeAlias = Literal["request", "prompt", "tool-schema", "target", "stream", "reply"]
EventReader: TypeAlias = Callable[[list[ModelEvent]], list[ModelEvent]]
Repair: TypeAlias = Callable[[Message, Model], Sequence[Message]]
When: TypeAlias = Callable[[Request], bool] | None


@frozen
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


@frozen
class MessagePatch(Patch):
    """A prompt patch that looks at one message at a time. Made by `message_patch`."""

    repair: Repair = attrs.field(kw_only=True, repr=False)


def message_patch(name: str, *, reason: str, repair: Repair, when: When = None) -> Patch:
    """A prompt patch that replaces each message by any number of them, once for each model."""

    def apply(request: Request) -> Request:
        model = request.model

        def changes(message: Message) -> tuple[Message, ...] | None:
            repaired = tuple(repair(message, model))
            return None if repaired == (message,) else repaired

        key = quick_key(repair, model.provider, model.protocol, model.id)
        found = memoized(request.messages, key, changes)
        if found.count(None) == len(found):
            return request
        pairs = zip(request.messages, found, strict=True)
        return request.evolve(
            messages=[new for old, fix in pairs for new in ((old,) if fix is None else fix)]
        )

    return MessagePatch("prompt", name, reason, apply, when, repair=repair)


def _need_no_repair(request: Request, repairs: list[Repair]) -> bool:
    """Most histories need none, and one look at their new messages shows it."""
    model = request.model
    key = quick_key(*repairs, _need_no_repair, model.provider, model.protocol, model.id)

    def is_sound(message: Message) -> bool:
        return all([*repair(message, model)] == [message] for repair in repairs)

    def step(sound: bool | None, rest: tuple[Message, ...]) -> bool:
        return sound is not False and all(memoized(rest, key, is_sound))

    return folded(request.messages, (key,), step)


class PatchRun:
    """Applies patches for one request, and traces those that changed something."""

    __slots__ = ("_by_phase", "trace")

    def __init__(self, patches: Iterable[Patch]) -> None:
        self._by_phase: defaultdict[Phase, list[Patch]] = defaultdict(list)
        for patch in patches:
            self._by_phase[patch.phase].append(patch)
        self.trace: dict[str, str] = {}

    def active(self, phase: Phase, request: Request) -> list[Patch]:
        return [one for one in self._by_phase.get(phase, ()) if not one.when or one.when(request)]

    def on_prompt(self, request: Request) -> Request:
        patches = self.active("prompt", request)
        repairs = [patch.repair for patch in patches if type(patch) is MessagePatch]
        sound = None
        for patch in patches:
            if type(patch) is MessagePatch:
                if sound is None:
                    sound = request.messages if _need_no_repair(request, repairs) else ()
                if request.messages is sound:
                    continue
            request = self.on_value([patch], request)
        return request

    def on_tools(self, request: Request, lasting: tuple[Patch, ...]) -> Request:
        """What the `lasting` patches, which come last, make of a tool is worked out only once."""
        patches, tools = self.active("tool-schema", request), request.tools
        ids = set(map(id, lasting))
        if first := [patch for patch in patches if id(patch) not in ids]:
            tools = tuple(tool if tool.provider else self.on_value(first, tool) for tool in tools)
        last = patches[len(first) :]

        def changes(tool: ToolDescriptor) -> tuple[ToolDescriptor, dict[str, str]] | None:
            run = PatchRun(())
            patched = tool if tool.provider else run.on_value(last, tool)
            return (patched, run.trace) if run.trace else None

        if last and any(
            found := memoized(tools, quick_key(*[(one.name, one.apply) for one in last]), changes)
        ):
            tools = tuple(fix[0] if fix else old for old, fix in zip(tools, found, strict=True))
            for _, trace in filter(None, found):
                self.trace |= trace
        return request if tools is request.tools else request.evolve(tools=tools)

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
