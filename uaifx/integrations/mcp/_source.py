"""Turns JSON Schemas into the source of Python types. What those cannot say becomes `Any`.

A server's text enters the source in only two ways: as an escaped string, or as a plain name.
"""

import re
from collections import Counter, deque
from collections.abc import Iterable
from keyword import kwlist
from urllib.parse import unquote

import attrs

from uaifx.llm import Json, JsonObject, encode_json

_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_MAX_NESTING = 24
_PLAIN_NAME = re.compile(r"(?!__)[A-Za-z_][A-Za-z0-9_]*")
# Some tools look for their comments line by line, without parsing.
_DIRECTIVE = re.compile(r"#(?=\s*(\w+\s*:|noqa))")


def string_literal(text: str) -> str:
    return f'"{_escaped(text)}"'


def docstring(text: str, indent: str) -> str:
    # doctest would run an example.
    lines = [re.sub(r"^(\s*)>>>", r"\1| >>>", line).rstrip() for line in text.strip().split("\n")]
    first, *rest = (_escaped(line) for line in lines)
    body = "".join(f"\n{indent}{line}" if line else "\n" for line in rest)
    return f'{indent}"""{first}{body}\n{indent}"""' if rest else f'{indent}"""{first}"""'


def _escaped(text: str) -> str:
    """Leaves no quote, line break, control or invisible character, and no comment to obey."""
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return _DIRECTIVE.sub(r"\\x23", text)


def is_plain_name(text: str) -> bool:
    """ASCII only, since Python takes some distinct Unicode names for the same one."""
    return _PLAIN_NAME.fullmatch(text) is not None


def snake_case(text: str, fallback: str) -> str:
    name = "_".join(_words(text)).lower()
    return name if name[:1].isalpha() else f"{fallback}_{name}".rstrip("_")


def pascal_case(text: str) -> str:
    name = "".join(word.capitalize() for word in _words(text))[-80:]
    return name[0].upper() + name[1:] if name[:1].isalpha() else f"Type{name}"


def _words(text: str) -> list[str]:
    return re.findall("[A-Za-z0-9]+", re.sub("(?<=[a-z0-9])(?=[A-Z])", " ", text))


class NameScope:
    """Hands out the distinct names of one scope."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._reserved = {*kwlist, *reserved}
        self._taken: set[str] = set()
        self._clashes: Counter[str] = Counter()

    def claim(self, wanted: str) -> str:
        name = f"{wanted}_" if wanted in self._reserved else wanted
        while name in self._taken or name in self._reserved:
            self._clashes[wanted] += 1
            name = f"{wanted.rstrip('_')}_{self._clashes[wanted] + 1}"
        self._taken.add(name)
        return name

    def claim_all(self, wanted: dict[str, str]) -> dict[str, str]:
        """Maps each text to a name. One that can stand as it is written goes first."""
        order = sorted(wanted, key=lambda text: wanted[text] != text or text in self._reserved)
        return {text: self.claim(wanted[text]) for text in order}


@attrs.frozen
class Annotation:
    members: tuple[str, ...]
    forward: bool = False
    """Whether it names a generated type, which may be defined further down."""

    def __str__(self) -> str:
        return " | ".join(self.members)

    def inside(self, template: str) -> "Annotation":
        return Annotation((template.format(self),), self.forward)

    def evaluable(self) -> str:
        return string_literal(str(self)) if self.forward else str(self)


ANY = Annotation(("Any",))


@attrs.frozen
class Field:
    name: str
    annotation: Annotation
    required: bool
    about: str


class SchemaTypes:
    """The types of one schema. Their source is added to `definitions`."""

    def __init__(
        self, root: JsonObject, prefix: str, names: NameScope, definitions: list[str]
    ) -> None:
        self._root = root
        self._prefix = prefix
        self._names = names
        self._definitions = definitions
        self._known: dict[int, Annotation] = {}
        # A record is named at once and written later, which is what ends recursion.
        self._unwritten: deque[tuple[str, JsonObject]] = deque()

    def annotation(self, schema: Json, hint: str, depth: int = 0) -> Annotation:
        if not isinstance(schema, dict) or depth > _MAX_NESTING:
            return ANY
        if id(schema) not in self._known:
            self._known[id(schema)] = ANY  # stands in where a type holds itself with no record
            self._known[id(schema)] = self._translate(schema, hint, depth + 1)
        return self._known[id(schema)]

    def fields(self, merged: JsonObject, hint: str) -> list[Field]:
        required = dict.fromkeys(merged["required"])
        schemas = merged["properties"] | {k: {} for k in required if k not in merged["properties"]}
        return [
            Field(
                key,
                self.annotation(schema if key in merged["properties"] else None, f"{hint} {key}"),
                key in required,
                _about(schema),
            )
            for key, schema in schemas.items()
        ]

    def merged(self, schema: JsonObject) -> JsonObject:
        """`schema` together with what its `$ref` and `allOf` add to it."""
        keywords: JsonObject = {}
        properties: JsonObject = {}
        required: list[str] = []
        pending, seen = deque([schema]), set()
        while pending:
            if isinstance(part := pending.popleft(), dict) and id(part) not in seen:
                seen.add(id(part))
                keywords = part | keywords
                for key, value in _typed(part, "properties", dict).items():
                    properties.setdefault(key, value)
                required += [key for key in _typed(part, "required", list) if isinstance(key, str)]
                pending += [self._target(part), *_typed(part, "allOf", list)]
        return keywords | {"properties": properties, "required": required}

    def write_records(self) -> None:
        while self._unwritten:
            name, merged = self._unwritten.popleft()
            fields = self.fields(merged, name)
            lines = [f"{name} = TypedDict(", f'    "{name}",', "    {"]
            for field in fields:
                form = field.annotation.evaluable()
                form = form if field.required else f"NotRequired[{form}]"
                lines.append(f"        {string_literal(field.name)}: {form},")
            lines += ["    },", ")"]
            notes = "\n".join(f"{field.name}: {field.about}" for field in fields if field.about)
            if about := f"{_about(merged)}\n\n{notes}".strip():
                lines.append(docstring(about, ""))
            self._definitions.append("\n".join(lines))

    def _translate(self, schema: JsonObject, hint: str, depth: int) -> Annotation:
        parts = _typed(schema, "allOf", list)
        if "properties" not in schema and "$ref" in schema and not parts:
            return self._reference(schema, depth)
        if "properties" not in schema and "$ref" not in schema and len(parts) == 1:
            return self.annotation(parts[0], hint, depth)
        merged = self.merged(schema)
        if "const" in merged or _typed(merged, "enum", list):
            return _literals([merged["const"]] if "const" in merged else merged["enum"])
        options = _typed(merged, "anyOf", list) or _typed(merged, "oneOf", list)
        if options and not merged["properties"]:
            either = _union(self._named(option, hint, depth) for option in options)
            if either != ANY:
                return either
        kinds = merged.get("type") or ("object" if merged["properties"] else [])
        kinds = kinds if isinstance(kinds, list) else [kinds]
        return _union(self._of_kind(str(kind), merged, hint, depth) for kind in kinds)

    def _of_kind(self, kind: str, merged: JsonObject, hint: str, depth: int) -> Annotation:
        if kind == "array":
            items = None if "prefixItems" in merged else merged.get("items")
            return self._named(items, f"{hint} item", depth).inside("list[{}]")
        if kind != "object":
            return Annotation((_SCALARS[kind],)) if kind in _SCALARS else ANY
        if not merged["properties"]:
            values = None if "patternProperties" in merged else merged.get("additionalProperties")
            return self._named(values, f"{hint} value", depth).inside("dict[str, {}]")
        name = self._names.claim(pascal_case(hint))
        self._unwritten.append((name, merged))
        return Annotation((name,), forward=True)

    def _reference(self, schema: JsonObject, depth: int) -> Annotation:
        name = str(schema["$ref"]).rpartition("/")[2]
        return self._named(self._target(schema), f"{self._prefix} {name}", depth)

    def _named(self, schema: Json, hint: str, depth: int) -> Annotation:
        """A long type gets an alias, or shared ones could double the source at every level."""
        annotation = self.annotation(schema, hint, depth)
        if len(str(annotation)) > 100:
            name = self._names.claim(pascal_case(hint))
            self._definitions.append(f"{name}: TypeAlias = {annotation.evaluable()}")
            annotation = self._known[id(schema)] = Annotation((name,), forward=True)
        return annotation

    def _target(self, schema: JsonObject) -> Json:
        start, *steps = unquote(str(schema.get("$ref"))).split("/")
        target: Json = self._root if start == "#" else None
        for step in steps:
            if isinstance(target, list):
                target = {str(index): item for index, item in enumerate(target)}
            key = step.replace("~1", "/").replace("~0", "~")
            target = target.get(key) if isinstance(target, dict) else None
        return target


def _union(options: Iterable[Annotation]) -> Annotation:
    options = list(options)
    members = dict.fromkeys(member for option in options for member in option.members)
    if not members or "Any" in members:
        return ANY
    ordered = sorted(members, key=lambda member: member == "None")
    return Annotation(tuple(ordered), any(option.forward for option in options))


def _literals(values: list[Json]) -> Annotation:
    wider = {float: "float", list: "list[Any]", dict: "dict[str, Any]", type(None): "None"}
    members = [wider[type(value)] for value in values if type(value) in wider]
    exact = dict.fromkeys(
        string_literal(value) if isinstance(value, str) else repr(value)
        for value in values
        if isinstance(value, str | int)
    )
    if exact:
        members.insert(0, f"Literal[{', '.join(exact)}]")
    return _union(Annotation((member,)) for member in members)


def _about(schema: Json) -> str:
    if not isinstance(schema, dict):
        return ""
    default = f"Default: {encode_json(schema['default']).decode()}." if "default" in schema else ""
    return f"{_typed(schema, 'description', str)} {default}".strip()


def _typed(schema: JsonObject, keyword: str, kind: type) -> Json:
    return value if isinstance(value := schema.get(keyword), kind) else kind()
