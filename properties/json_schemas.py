"""Tool schemas of drafts 7 to 2020-12, each with arguments that fit it.

Both are built together, since a search for a value that fits a recursive schema is slow.
"""

import itertools
from urllib.parse import quote

from hypothesis import strategies as st

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"
DRAFT_2020 = "https://json-schema.org/draft/2020-12/schema"
NAMES = st.sampled_from(
    [
        *("a", "b", "page[size]", "page_size", "page size", "", "é", "名", "a/b~c", "%", "x" * 70),
        *("$ref", "$id", "type", "properties", "items", "definitions", "required"),
    ]
)
LEAVES = st.sampled_from(
    [
        (True, {"page[size]": 1}),
        ({}, None),
        ({"description": "Anything."}, [1]),
        ({"type": "string", "format": "uri", "minLength": 1}, "a:b"),
        ({"type": "string", "pattern": r"^(?!\.)\w+$"}, "word"),
        ({"type": ["integer", "null"], "exclusiveMinimum": 0, "default": None}, 3),
        ({"type": "number", "multipleOf": 0.5, "x-unit": "m", "$comment": "Half steps."}, 1.5),
        ({"type": "string", "pattern": r"\d", "maxLength": 65536}, "a1"),
        ({"type": "boolean"}, False),
        ({"const": {"$ref": "#/data"}}, {"$ref": "#/data"}),
        ({"enum": ["a", 1, None, [True]]}, 1),
        ({"type": "array"}, []),
        ({"type": "object"}, {"free form": 1}),
        ({"not": {"type": "null"}}, "a"),
        ({"type": "object", "additionalProperties": {"type": "integer"}}, {"k": 1}),
    ]
)


class _Builder:
    def __init__(self, draw):
        self.draw = draw
        self.draft = draw(st.sampled_from([None, DRAFT_7, DRAFT_2019, DRAFT_2020]))
        self.sections = {}
        self.numbers = itertools.count()

    def one_of(self, *choices):
        return self.draw(st.sampled_from(choices))

    def any(self, depth):
        if depth == 0:
            return self.draw(LEAVES)
        make = self.one_of(None, self.record, self.array, self.pair, self.union, self.reference)
        return make(depth - 1) if make else self.draw(LEAVES)

    def record(self, depth):
        members = {name: self.any(depth) for name in self.draw(st.lists(NAMES, max_size=3))}
        value = {name: member[1] for name, member in members.items()}
        schema = {"type": "object", "properties": {name: one[0] for name, one in members.items()}}
        schema["required"] = [name for name in members if self.draw(st.booleans())]
        dependent = "dependencies" if self.draft == DRAFT_7 else "dependentRequired"
        schema |= self.one_of(
            {},
            {},
            {"additionalProperties": False},
            {"propertyNames": {"maxLength": 99}},
            {"patternProperties": {"^(?!.)x": False}},
            {dependent: {name: [*members] for name in members}},
            {"if": {"required": ["absent"]}, "then": {"properties": {"then[]": True}}},
        )
        schema["properties"] |= self.one_of(
            {}, {}, {"never": False}, {"again": {"$ref": "#"}}, self.pointer_beside(members)
        )
        if self.draw(st.integers(0, 5)) == 5 and "additionalProperties" not in schema:
            # At the top of a union, the other members' properties would take the place of these.
            del schema[self.one_of("type", "required", *["properties"] * (depth < 2))]
        return schema, value

    def pointer_beside(self, members):
        """A reference into the middle of another definition, as zod writes them."""
        if not members:
            return {}
        name = next(iter(members))
        holder = {"properties": {name: {"type": "string"}}}
        return {"twin": {"$ref": f"{self.define(holder)}/properties/{_escaped(name)}"}}

    def array(self, depth):
        schema, value = self.any(depth)
        return {"type": "array", "items": schema, "minItems": self.one_of(0, 1)}, [value]

    def pair(self, depth):
        schemas, values = map(list, zip(self.any(depth), self.any(depth), strict=True))
        is_old = self.draft in (DRAFT_7, DRAFT_2019)
        first, rest = ("items", "additionalItems") if is_old else ("prefixItems", "items")
        others = self.one_of({}, {rest: False}, {rest: {"type": "string"}})
        return {"type": "array", first: schemas, **others}, values

    def union(self, depth, make=None):
        schema, value = (make or self.any)(depth)
        return self.one_of(
            {"anyOf": [(make or self.any)(depth)[0], schema]},
            {"oneOf": [schema, False, {"type": "string", "const": "other"}]},
            {"allOf": [schema, {"description": "Both."}]},
        ), value

    def define(self, schema):
        section = self.one_of("$defs", "definitions", "components")
        name = f"{self.draw(NAMES)}{next(self.numbers)}"
        self.sections.setdefault(section, {})[name] = schema
        return f"#/{section}/{_escaped(name)}"

    def reference(self, depth, make=None):
        schema, value = (make or self.any)(depth)
        name, way = f"n{next(self.numbers)}", self.one_of("pointer", "anchor", "id", "recursive")
        named = self.sections.setdefault("definitions" if self.draft == DRAFT_7 else "$defs", {})
        reference = {"$ref": f"#{name}"}
        if way == "pointer":
            reference = {"$ref": self.define(schema)}
        elif way == "id":  # within which `#` means something else
            inner = {"$ref": "#/definitions/inner"}
            named[name] = {"$id": f"urn:tool:{name}", "allOf": [inner]}
            named[name]["definitions"] = {"inner": {"type": ["object", "integer"]}}
            return {"$ref": f"urn:tool:{name}"}, {}
        else:
            anchor = {"$id": f"#{name}"} if self.draft == DRAFT_7 else {"$anchor": name}
            if self.draft in (None, DRAFT_2020) and self.draw(st.booleans()):
                anchor, reference = {"$dynamicAnchor": name}, {"$dynamicRef": f"#{name}"}
            loop = {"type": "object", "properties": {"next": reference}, "required": ["next"]}
            named[name] = anchor | {"anyOf": [schema, loop] if way == "recursive" else [schema]}
        return reference | self.one_of({}, {"description": "Referred to."}), value


def _escaped(name):
    return quote(name.replace("~", "~0").replace("/", "~1"))


@st.composite
def schemas_with_arguments(draw):
    build = _Builder(draw)
    top = build.one_of(None, None, build.union, build.reference)
    schema, arguments = top(2, build.record) if top else build.record(2)
    dialect = {"$schema": build.draft} if build.draft else {}
    return dialect | schema | build.sections, arguments
