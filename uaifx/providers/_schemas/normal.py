"""Writes a schema of any draft in one plain style of draft 2020-12, in linear time.

In the normal form:

- Every reference is `#/$defs/NAME` and resolves, and no chain of them goes round without entering
  the value. There are no ids, anchors or unused definitions.
- A subschema is an object. Only `additionalProperties` and its like may be a boolean.
- A tuple has `prefixItems`, and every array has `items`.
- A keyword whose value has the wrong shape is gone.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from uaifx.llm import Json, JsonObject, encode_json
from uaifx.llm._json import MAX_DEPTH

from .._content import json_text

DEFINITIONS = "#/$defs/"
NEVER: JsonObject = {"not": {}}
UNIONS = ("anyOf", "oneOf")
ANNOTATIONS = frozenset(["description", "title", "default", "examples", "deprecated"])

_SCHEMA_OR_FLAG = ("additionalProperties", "unevaluatedProperties", "unevaluatedItems")
_ONE_SCHEMA = frozenset(
    [*_SCHEMA_OR_FLAG, "items", "contains", "propertyNames", "contentSchema"]
) | {"not", "if", "then", "else"}
_MANY_SCHEMAS = frozenset([*UNIONS, "allOf", "prefixItems"])
_NAMED_SCHEMAS = frozenset(["properties", "patternProperties", "dependentSchemas", "$defs"])
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
_MAX_DESCRIBED = 4000
_DRAFTS = {"draft-04": "DRAFT4", "draft-06": "DRAFT6", "draft-07": "DRAFT7", "2019": "DRAFT201909"}
# Lookaround, named groups, back references and Unicode properties.
_UNPORTABLE_PATTERN = re.compile(r"\(\?(?:[=!<]|P[<=])|\\[1-9kpP]")


def _is_count(value: Json) -> bool:
    return type(value) in (int, float) and value >= 0 and value % 1 == 0


def _is_names(value: Json) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _is_type(value: Json) -> bool:
    return all(kind in _TYPES for kind in (value if isinstance(value, list) and value else [value]))


_SHAPES: dict[str, Callable[[Json], bool]] = {
    keyword: fits
    for keywords, fits in (
        ("type", _is_type),
        ("required", _is_names),
        ("dependentRequired", lambda v: isinstance(v, dict) and all(map(_is_names, v.values()))),
        ("enum examples", lambda v: isinstance(v, list)),
        ("uniqueItems deprecated readOnly writeOnly", lambda v: isinstance(v, bool)),
        ("title description pattern format", lambda v: isinstance(v, str)),
        ("contentEncoding contentMediaType", lambda v: isinstance(v, str)),
        ("minimum maximum exclusiveMinimum exclusiveMaximum", lambda v: type(v) in (int, float)),
        ("multipleOf", lambda v: type(v) in (int, float) and v > 0),
        ("minLength maxLength minItems maxItems minContains maxContains", _is_count),
        ("minProperties maxProperties", _is_count),
        ("const default", lambda _: True),
    )
    for keyword in keywords.split()
}


def normal_form(schema: JsonObject) -> JsonObject:
    """A copy of `schema` in the normal form. Its data, such as defaults, is shared."""
    return _Normaliser(schema).run()


class _Normaliser:
    """A `resolver` is one of `referencing`, or None in a schema without references."""

    def __init__(self, schema: JsonObject) -> None:
        self._root = schema
        dialect = str(schema.get("$schema"))
        self._draft = next((name for key, name in _DRAFTS.items() if key in dialect), "DRAFT202012")
        self._specification: Any = None
        self._names: dict[int, str] = {}
        self._uses: dict[str, int] = {}
        self._pending: list[tuple[str, Json, Any]] = []

    def run(self) -> JsonObject:
        root = self._node(self._root, self._root_resolver(), 0)
        definitions: JsonObject = {}
        for name, target, resolver in self._pending:  # which grows as references are met
            definitions[name] = self._node(target, resolver, 0)
        cut_loops(definitions, lambda node: (one for one in in_place(node) if "$ref" in one))
        return root | {"$defs": definitions} if definitions else root

    def _root_resolver(self) -> Any:
        if not re.search(rb'"\$(ref|dynamicRef|recursiveRef)":', encode_json(self._root)):
            return None
        import referencing.jsonschema  # slow to load

        self._specification = getattr(referencing.jsonschema, self._draft)
        root = self._specification.create_resource(self._root)
        try:
            registry = referencing.Registry().with_resource(base := root.id() or "", root).crawl()
        except (AttributeError, TypeError, ValueError):
            # It trips over a keyword of the wrong shape. Pointers can still be followed.
            root = referencing.Specification.OPAQUE.create_resource(self._root)
            registry = referencing.Registry().with_resource(base := "", root).crawl()
            self._specification = referencing.Specification.OPAQUE
        return registry.resolver(base)

    def _node(self, schema: Json, resolver: Any, depth: int) -> JsonObject:
        if not isinstance(schema, dict) or depth > MAX_DEPTH:
            return dict(NEVER) if schema is False else {}
        if "$ref" in schema and self._draft in ("DRAFT4", "DRAFT6", "DRAFT7"):
            # These drafts ignore what stands beside a reference.
            schema = {k: v for k, v in schema.items() if k == "$ref" or k in ANNOTATIONS}

        def inner(member: Json) -> JsonObject:
            return self._node(member, self._within(member, resolver), depth + 1)

        node: JsonObject = {}
        for key, value in _in_current_words(schema).items():
            if key in _REFERENCES:
                node |= self._reference(value, resolver)
            elif key.startswith("$") or key in ("definitions", "id"):
                continue
            elif key in _ONE_SCHEMA:
                is_flag = key in _SCHEMA_OR_FLAG and isinstance(value, bool)
                node[key] = value if is_flag else inner(value)
            elif key in _MANY_SCHEMAS:
                if isinstance(value, list) and value:
                    node[key] = [*map(inner, value)]
            elif key in _NAMED_SCHEMAS:
                if isinstance(value, dict):
                    node[key] = {name: inner(member) for name, member in value.items()}
            elif _SHAPES.get(key, _holds_no_reference)(value):
                node[key] = [*dict.fromkeys(value)] if _is_set(key, value) else value
        return _plain(node)

    def _within(self, schema: Json, resolver: Any) -> Any:
        """A subschema with an id of its own is the base of the references inside it."""
        if resolver is None or not isinstance(schema, dict):
            return resolver
        try:
            return resolver.in_subresource(self._specification.create_resource(schema))
        except (AttributeError, TypeError, ValueError):
            return resolver

    def _reference(self, address: Json, resolver: Any) -> JsonObject:
        """Nothing is fetched, so a reference that leads out of the schema allows any value."""
        from referencing.exceptions import NoSuchResource, Unresolvable

        try:
            if any(itertools.islice(resolver.dynamic_scope(), MAX_DEPTH, None)):
                return {}  # a dynamic anchor is looked for in every resource on the way here
            target = resolver.lookup(address)
        except (Unresolvable, NoSuchResource, AttributeError, TypeError, ValueError):
            return {}
        if not isinstance(target.contents, dict):
            return dict(NEVER) if target.contents is False else {}
        if (name := self._names.get(id(target.contents))) is None:
            wanted = re.sub(r"\W+", "_", re.split("[/#]", address)[-1][:64], flags=re.ASCII)
            name = self._names[id(target.contents)] = unused_name(wanted or "Root", self._uses)
            self._pending.append((name, target.contents, target.resolver))
        return {"$ref": DEFINITIONS + name}


def _is_set(keyword: str, value: Json) -> bool:
    return keyword in ("required", "type") and isinstance(value, list)


def _holds_no_reference(value: Json) -> bool:
    """Under an unknown keyword it could not be rewritten, and a server might still follow it."""
    return b'"$ref":' not in encode_json(value)


def _in_current_words(schema: JsonObject) -> JsonObject:
    """With the keywords of earlier drafts replaced."""
    node = dict(schema)
    rest = node.pop("additionalItems", True)
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node.pop("items"), rest
    if isinstance(dependencies := node.pop("dependencies", None), dict):
        for keyword, lists in (("dependentRequired", True), ("dependentSchemas", False)):
            if found := {k: v for k, v in dependencies.items() if isinstance(v, list) is lists}:
                node.setdefault(keyword, found)
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if node.get(exclusive) is True and bound in node:
            node[exclusive] = node.pop(bound)
    return node


def _plain(node: JsonObject) -> JsonObject:
    """Without the subschemas that nothing fits, and the patterns that not every engine takes."""
    for keyword in UNIONS:
        if keyword in node:
            node[keyword] = [member for member in node[keyword] if member != NEVER]
    if [] in map(node.get, (*UNIONS, "enum")):
        return dict(NEVER)
    if NEVER in node.get("properties", {}).values():
        node["properties"] = {k: v for k, v in node["properties"].items() if v != NEVER}
    if node.get("items") == NEVER:
        length = len(node.get("prefixItems", ()))
        node |= {"items": {}, "maxItems": min(length, node.get("maxItems", length))}
    if "array" in types_of(node) or "prefixItems" in node:
        node.setdefault("items", {})
    if _UNPORTABLE_PATTERN.search(node.get("pattern", "")):
        node = described(node, ["pattern"])
    if any(map(_UNPORTABLE_PATTERN.search, node.get("patternProperties", ()))):
        others = ("additionalProperties", "unevaluatedProperties")
        node = described(node, ["patternProperties", *others])
    return node


def without_root_copy(schema: JsonObject) -> JsonObject:
    """Leaves the normal form, to send it shorter: a definition that repeats the root is `#`."""
    root = {keyword: value for keyword, value in schema.items() if keyword != "$defs"}
    definitions = dict(schema.get("$defs", {}))
    if (name := next((name for name in definitions if definitions[name] == root), None)) is None:
        return schema
    del definitions[name]
    shorter: JsonObject = rewritten(
        root | {"$defs": definitions} if definitions else root,
        lambda node: node | {"$ref": "#"} if node.get("$ref") == DEFINITIONS + name else node,
    )
    return shorter


def unused_name(wanted: str, uses: dict[str, int], numbered: str = "{}_{}") -> str:
    """`wanted`, or that with a number. `uses` holds the names that are taken, and gains it."""
    name = wanted
    while name in uses:
        uses[wanted] += 1
        name = numbered.format(wanted, uses[wanted])
    uses[name] = 1
    return name


def types_of(node: JsonObject) -> list[str]:
    kinds = node.get("type", [])
    return kinds if isinstance(kinds, list) else [kinds]


def described(node: JsonObject, keywords: Iterable[str]) -> JsonObject:
    """`node` with some keywords moved into its description, where the model still reads them."""
    if not (moved := {keyword: node[keyword] for keyword in keywords if keyword in node}):
        return node
    kept = {keyword: value for keyword, value in node.items() if keyword not in moved}
    # A description within a description has its escapes doubled, which must not go on and on.
    text = json_text(moved)
    text = text if len(text) <= _MAX_DESCRIBED else text[:_MAX_DESCRIBED] + "..."
    return kept | {"description": f"{node.get('description', '')}\n\n{text}".lstrip()}


def rewritten(schema: Json, rewrite: Callable[[JsonObject], JsonObject]) -> Json:
    """Apply `rewrite` to a copy of each subschema of a normal form, innermost first."""
    if not isinstance(schema, dict):
        return schema
    node = dict(schema)
    for key, value in schema.items():
        if key in _NAMED_SCHEMAS:
            node[key] = {name: rewritten(member, rewrite) for name, member in value.items()}
        elif key in _MANY_SCHEMAS:
            node[key] = [rewritten(member, rewrite) for member in value]
        elif key in _ONE_SCHEMA:
            node[key] = rewritten(value, rewrite)
    return rewrite(node)


def subschemas(schema: JsonObject) -> Iterator[JsonObject]:
    """`schema` and all within it, apart from its definitions."""
    pending = [schema]
    for node in pending:
        yield node
        for key, value in node.items():
            if key in _NAMED_SCHEMAS and key != "$defs":
                pending += value.values()
            elif key in _MANY_SCHEMAS:
                pending += value
            elif key in _ONE_SCHEMA and isinstance(value, dict):
                pending.append(value)


def in_place(schema: JsonObject) -> Iterator[JsonObject]:
    """`schema` and those of its subschemas that are about the very same value."""
    pending = [schema]
    for node in pending:
        yield node
        pending += (member for key in (*UNIONS, "allOf") for member in node.get(key, ()))
        pending += (node[key] for key in ("not", "if", "then", "else") if key in node)
        pending += node.get("dependentSchemas", {}).values()


def target_of(reference: JsonObject) -> str:
    name: str = reference["$ref"].removeprefix(DEFINITIONS)
    return name


def cut_loops(
    definitions: JsonObject, references: Callable[[JsonObject], Iterable[JsonObject]]
) -> None:
    """Edit `definitions` so that no chain of the given `references` comes back to its start."""
    is_open: dict[str, bool] = {}
    for start in definitions:
        if start in is_open:
            continue
        is_open[start], path = True, [(start, iter(references(definitions[start])))]
        while path:
            name, remaining = path[-1]
            if (node := next(remaining, None)) is None:
                is_open[name] = False
                path.pop()
            elif (target := target_of(node)) not in is_open:
                is_open[target] = True
                path.append((target, iter(references(definitions[target]))))
            elif is_open[target]:
                sentence = f"Has the shape of {node.pop('$ref')}."
                node["description"] = f"{node.get('description', '')} {sentence}".lstrip()
