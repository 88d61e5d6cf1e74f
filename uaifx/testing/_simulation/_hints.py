"""Where the model comes upon names and amounts that mean something to the user's tools.

A real model reads them in its prompt and in results. A scenario seldom bothers to say them, so this
one also looks into the scenario's own variables and services, for the keys of their tables and the
constants in their code.
"""

import dis
import functools
import itertools
import math
import re
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from types import CodeType, FrameType, FunctionType, MemberDescriptorType
from typing import NamedTuple

from uaifx.llm import Failure, Json, Request, Text, ToolResult
from uaifx.llm._model import names_credential
from uaifx.tools import LocalTool, Toolkit

HEARD = "$heard"
"""`{"$heard": [label, n]}` stands for a value from an earlier result, such as a new random id."""

_MAX_VALUES = 20
_MAX_OBJECTS = 300
_MAX_TEXT = 2000
_MAX_NAME = 60
_DAY = 86_400
_WORD = re.compile(r"\w[\w.@/-]*\w|\w")
_NUMBER = re.compile(r"(?<![\w.-])(?:\d{1,3}(?:,\d{3}){1,4}|\d{1,15})(?:\.\d{1,6})?(?![\w-])")
_QUOTED = re.compile(r"""(?<!\w)["'`](\w[^"'`\n]{0,40})["'`]""")
_LISTED = re.compile(r"(?::|\bone of|\bsuch as|\be\.g\.|\() *([\w@-]+(?:(?:,| or| and)+ [\w@-]+)+)")
_CAPITALISED = re.compile(r"(?<=[a-z,] )[A-Z]\w+")
_LIKE_AN_ID = re.compile(r"[\d_@/-]")
_RANDOM = re.compile(r"(?=\d*[a-f])[0-9a-f]{8}")
_NOT_THE_USERS = frozenset([*sys.stdlib_module_names, "uaifx", "trio", "_pytest", "hypothesis"])
_LEFT_TO_THE_USER = frozenset(["__main__", "types", "test"])


class Hint(NamedTuple):
    """Values of one type that belong together, such as the keys of one dict."""

    label: str
    values: Sequence[Json]
    weight: float = 1
    is_heard: bool = False
    """Whether a plan must refer to its values, since they may differ in the next run."""


class Hints:
    """Those of one example."""

    def __init__(self) -> None:
        self.variables: list[Mapping[str, object]] = []
        """Those of the scenario, and each run's services. They are read when first needed."""
        self._known: dict[tuple[str, bool], Hint] = {}
        self._heard: dict[str, list[Json]] = {}
        self._unread: list[Request] = []

    def of_type(self, *, text: bool) -> list[Hint]:
        self._catch_up()
        heard = (Hint(label, values, 6, is_heard=True) for label, values in self._heard.items())
        every = [*self._known.values(), *heard]
        return [hint for hint in every if isinstance(hint.values[0], str) == text]

    def durations(self) -> list[float]:
        """The numbers that might be a lease or a time to live."""
        known = (hint for hint in self.of_type(text=False) if not hint.is_heard)
        return [number for hint in known for number in hint.values if 5 <= number <= _DAY]

    def read(self, request: Request) -> None:
        self._unread.append(request)

    def hear(self, result: ToolResult) -> None:
        if isinstance(result, Failure):
            if result.kind == "execution_error" and result.exception is None:
                self._read_text(f"{result.name} fails", result.reason, plain_weight=0)
            return
        for label, value in itertools.islice(_said_in(result.name, result.value), _MAX_OBJECTS):
            values = self._heard.setdefault(label if isinstance(value, str) else f"{label}#", [])
            if value not in values and len(values) < _MAX_VALUES:
                values.append(value)

    def resolved(self, value: Json) -> Json:
        """`value` without references. Raises `KeyError` if one is to something not yet heard."""
        if isinstance(value, list):
            return [self.resolved(item) for item in value]
        if not isinstance(value, dict):
            return value
        if value.keys() == {HEARD}:
            label, at = value[HEARD]
            return self._heard[label][: at + 1][-1]
        return {name: self.resolved(item) for name, item in value.items()}

    def _catch_up(self) -> None:
        while self.variables:
            for label, value in _held_in(self.variables.pop(0)):
                is_stray = isinstance(value, str) and label.endswith("=")
                self._add(label, value, weight=0.5 if is_stray else 4)
        while self._unread:
            request = self._unread.pop(0)
            said = [part for message in request.messages for part in message.parts]
            self._read_text("prompt", _text_of(said), plain_weight=0.7)
            self._read_text("system", _text_of(request.system), plain_weight=0.5)

    def _read_text(self, label: str, text: str, plain_weight: float) -> None:
        for value in notable_in(text):
            self._add(label, value, weight=4)
        words = _WORD.findall(text[:_MAX_TEXT])
        if plain_weight and len(words) > 1:
            for word in words:
                self._add(f"{label} words", word, plain_weight)

    def _add(self, label: str, value: Json, weight: float) -> None:
        is_text = isinstance(value, str)
        if is_text and _RANDOM.search(value):  # the next run would have another
            return
        hint = self._known.get((label, is_text), Hint(label, [], weight))
        if value not in hint.values and len(hint.values) < _MAX_VALUES:
            self._known[label, is_text] = hint._replace(values=[*hint.values, value])


def notable_in(text: str) -> list[Json]:
    """What is quoted, listed, capitalised or looks like an id, and the numbers."""
    text = text[:_MAX_TEXT]
    listed = [word for words in _LISTED.findall(text) for word in _WORD.findall(words)]
    names = [
        *_QUOTED.findall(text),
        *(word for word in listed if word not in ("or", "and")),
        *_ids_in(text),
        *_CAPITALISED.findall(text),
    ]
    return [*dict.fromkeys(names), *_numbers_in(text)]


def _ids_in(text: str) -> list[str]:
    words = _WORD.findall(text[:_MAX_TEXT])
    return [word for word in words if _LIKE_AN_ID.search(word) and len(word) <= _MAX_NAME]


def _numbers_in(text: str) -> list[float]:
    numbers = [found.replace(",", "") for found in _NUMBER.findall(text[:_MAX_TEXT])]
    return [float(number) if "." in number else int(number) for number in numbers]


def _text_of(parts: Sequence[object]) -> str:
    return " ".join(part.text for part in parts if isinstance(part, Text))


def _is_plain(value: object) -> bool:
    if type(value) is str:
        return 0 < len(value) <= _MAX_NAME
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _said_in(label: str, value: Json) -> Iterator[tuple[str, Json]]:
    if isinstance(value, dict):
        # A table's keys are data, and a record's are the names of its fields.
        is_table = len({type(item) for item in value.values()}) == 1
        for key, item in value.items():
            if is_table and (len(value) > 1 or _LIKE_AN_ID.search(key)):
                yield f"{label} keys", key
            yield from _said_in(label if _RANDOM.search(key) else f"{label}.{key}", item)
    elif isinstance(value, list):
        for item in value:
            yield from _said_in(label, item)
    elif isinstance(value, str) and " " in value:
        words = [*_QUOTED.findall(value[:_MAX_TEXT]), *_ids_in(value)]
        yield from ((label, word) for word in [*words, *_numbers_in(value)])
    elif _is_plain(value) and not (isinstance(value, str) and value.endswith((".", "!"))):
        yield label, value


def _held_in(variables: Mapping[str, object]) -> Iterator[tuple[str, Json]]:
    """Breadth first. The label of a key or member is its collection's. Others end in `=`."""
    queue = deque((f"{name}=", value) for name, value in variables.items())
    seen: dict[int, object] = {}
    while queue and len(seen) < _MAX_OBJECTS:
        label, value = queue.popleft()
        if _is_plain(value):
            yield label, value
        elif id(value) not in seen:
            seen[id(value)] = value
            with suppress(Exception):  # a proxy or a mock may do anything when it is looked at
                queue += _parts_of(label.rstrip("="), value)


def _parts_of(name: str, value: object) -> list[tuple[str, object]]:
    if isinstance(value, Toolkit):
        return [(name, tool) for tool in value.values()]
    if isinstance(value, LocalTool):
        return [(name, value.handler), (name, value.inner)]
    if isinstance(value, FunctionType) and _is_users(value.__module__):
        return [*_named(_closure_of(value)), *_constants_of(value.__code__)]
    if isinstance(value, dict):
        items = [*itertools.islice(value.items(), _MAX_VALUES)]
        return [
            *((name, key) for key, _ in items),
            *((f"{name}=", item) for key, item in items if not names_credential(str(key))),
        ]
    if isinstance(value, set | frozenset):  # its order differs from one process to the next
        return [(name, item) for item in sorted(filter(_is_plain, value), key=repr)[:_MAX_VALUES]]
    if isinstance(value, list | tuple | deque):
        parts: list[tuple[str, object]] = []
        for item in itertools.islice(value, _MAX_VALUES):
            fields = item if isinstance(item, dict) else _attributes_of(item)
            parts += [(f"{name}.{key.rstrip('=')}", one) for key, one in _named(fields)]
            parts += [] if fields else [(name, item)]
        return parts
    return _named(_attributes_of(value))


def _named(fields: Mapping[str, object]) -> list[tuple[str, object]]:
    def may_show(name: str, value: object) -> bool:
        return not name.startswith("__") and not (isinstance(value, str) and names_credential(name))

    return [(f"{name}=", value) for name, value in fields.items() if may_show(str(name), value)]


def _closure_of(function: FunctionType) -> dict[str, object]:
    """Its variables from outside, which may be those of its module."""
    code, found = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is not yet assigned
            found[name] = cell.cell_contents
    return found | _globals_of(code, function.__globals__)


def variables_of(frame: FrameType) -> dict[str, object]:
    return {**frame.f_locals, **_globals_of(frame.f_code, frame.f_globals)}


def _globals_of(code: CodeType, module: Mapping[str, object]) -> dict[str, object]:
    return {name: module[name] for name in code.co_names if name in module}


@functools.lru_cache(maxsize=1024)
def _constants_of(code: CodeType) -> list[tuple[str, object]]:
    """Its numbers, and the names that it compares something with. 0 and 1 are everywhere."""
    found: list[tuple[str, object]] = []
    for load, then in itertools.pairwise(dis.get_instructions(code)):
        is_number = type(load.argval) in (int, float) and abs(load.argval) > 1
        is_compared = then.opname in ("COMPARE_OP", "CONTAINS_OP") and load.argval not in (0, 1)
        if load.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and (is_number or is_compared):
            found.append(("code", load.argval))
    return found


def _attributes_of(value: object) -> dict[str, object]:
    """Its class's too, among them its methods. No property is evaluated."""
    if not _is_users(value.__class__.__module__):
        return {}
    found = dict(getattr(value, "__dict__", {}))
    for name, member in vars(value.__class__).items():
        if isinstance(member, MemberDescriptorType):
            found[name] = getattr(value, name, None)
        elif not isinstance(member, type):
            found.setdefault(name, member)
    return found


def _is_users(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    return package in _LEFT_TO_THE_USER or package not in _NOT_THE_USERS
