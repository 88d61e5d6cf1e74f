"""The rules for schemas that the vendors publish, or that their users report in error messages."""

import graphlib
import re

from jsonschema import Draft202012Validator

_ONE = ("items", "additionalProperties", "contains", "propertyNames", "not", "if", "then", "else")
_FLAGS = ("additionalProperties", "unevaluatedProperties", "unevaluatedItems")
_MANY = ("anyOf", "oneOf", "allOf", "prefixItems")
_NAMED = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_META = Draft202012Validator(Draft202012Validator.META_SCHEMA)


def nodes(schema, definitions=True):
    yield schema
    for key, value in schema.items():
        if key in _NAMED and (definitions or key != "$defs"):
            members = value.values()
        else:
            members = value if key in _MANY else [value] if key in (*_ONE, *_FLAGS) else ()
        for member in members:
            if isinstance(member, bool):
                assert key in _FLAGS, "a boolean schema, which Gemini and Fireworks refuse"
            else:
                yield from nodes(member)


def _resolved(schema, node):
    address = node["$ref"]
    assert re.fullmatch(r"#(/\$defs/\w+)?", address), f"a reference outside $defs: {address}"
    return schema if address == "#" else schema["$defs"][address.removeprefix("#/$defs/")]


def _types(node):
    return node["type"] if isinstance(node.get("type"), list) else [node.get("type")]


def any_schema(schema):
    assert _META.is_valid(schema), "it must match JSON Schema draft 2020-12"
    for node in nodes(schema):
        assert not node.keys() & {"$schema", "$id", "$anchor", "$dynamicRef", "$recursiveRef"}
        assert "array" not in _types(node) or "items" in node, "array schema missing items"
        if "$ref" in node:
            _resolved(schema, node)


def any_tool(schema, refused=("anyOf", "oneOf", "allOf")):
    any_schema(schema)
    assert schema["type"] == "object"
    assert not schema.keys() & {*refused, "$ref"}, "not supported at the top level"


def openai_tool(function):
    schema = function["parameters"]
    any_tool(schema, refused=("anyOf", "oneOf", "allOf", "enum", "const", "not"))
    assert "properties" in schema, "object schema missing properties"
    for node in nodes(schema):
        for pattern in (node.get("pattern", ""), *node.get("patternProperties", ())):
            assert not re.search(r"\(\?<?[=!]|\\p\{", pattern), "lookaround, or not a 'regex'"
    if function.get("strict"):
        _openai_strict(schema)


def _openai_strict(schema):
    refused = {"allOf", "oneOf", "not", "if", "dependentRequired", "dependentSchemas", "default"}
    refused |= {"patternProperties", "propertyNames", "unevaluatedProperties", "unevaluatedItems"}
    refused |= {"prefixItems", "uniqueItems", "contains", "minProperties", "maxProperties"}
    for node in nodes(schema):
        assert not node.keys() & refused
        assert node.keys() & {"type", "anyOf", "$ref", "enum", "const"}, "no 'type' key"
        assert "$ref" not in node or len(node) == 1, "$ref cannot have keywords"
        assert node.get("format", "date") in _FORMATS, "not a valid format"
        if "object" in _types(node):
            assert node["additionalProperties"] is False
            assert node["required"] == [*node["properties"]]


def moonshot_tool(schema):
    for node in nodes(schema):
        assert "$ref" not in node or (len(node) == 1 and node["$ref"] != "#")
        assert not {"anyOf", "type"} <= node.keys(), "type should be defined in anyOf items"
        assert "prefixItems" not in node


def llama_cpp_tool(schema):
    for node in nodes(schema):
        assert node.get("$ref") != "#", "Unsupported ref"
        assert re.fullmatch(r"\^.*\$", node.get("pattern", "^$")), "Pattern must start with '^'"
        assert not re.search(r"\\[dws/-]", node.get("pattern", "")), "unknown escape"
        assert "$ref" not in str([node.get("const"), node.get("default")]), "Error resolving ref"


def claude_tool(schema):
    any_tool(schema)
    for name in schema.get("properties", ()):
        assert re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name), "Property keys should match pattern"


def claude_strict(tools, output=None):
    """The schemas of a request's strict tools, and its output schema."""

    def expanded(schema, part, path):
        for node in nodes(part, definitions=False):
            yield node
            if "$ref" in node:
                assert node["$ref"] not in path, "a recursive schema"
                yield from expanded(schema, _resolved(schema, node), [*path, node["$ref"]])

    schemas = [*tools, *([output] if output else [])]
    found = [node for schema in schemas for node in expanded(schema, schema, ["#"])]
    for node in found:
        assert not node.keys() & {"minimum", "maximum", "multipleOf", "minLength", "maxLength"}
        assert not node.keys() & {"oneOf", "not", "maxItems", "prefixItems", "patternProperties"}
        assert node.get("minItems", 0) <= 1
        assert node.get("format", "uri") in {*_FORMATS, "uri"}
        assert "object" not in _types(node) or node["additionalProperties"] is False
    assert len(tools) <= 20, "too many strict tools"
    optional = [node.get("properties", {}).keys() - node.get("required", ()) for node in found]
    assert sum(map(len, optional)) <= 24, "too many optional parameters"
    unions = [node for node in found if "anyOf" in node or isinstance(node.get("type"), list)]
    assert len(unions) <= 16, "too many parameters with union types"


def gemini_tool(schema):
    any_tool(schema)
    for node in nodes(schema):
        assert "const" not in node
        assert all(type(choice) in (str, int, float) for choice in node.get("enum", ()))
        assert {*node.get("required", ())} <= {*node.get("properties", ())}, "undefined property"
        assert "$ref" not in node or all(key.startswith("$") for key in node), "beside $ref"

    def needs(node):
        if "$ref" in node:
            yield node["$ref"]
        inner = [node["properties"][name] for name in node.get("required", ())]
        inner += [node["items"]] if node.get("minItems") and "items" in node else []
        for members in (node.get(key, ()) for key in ("anyOf", "oneOf", "allOf")):
            inner += [] if {"type": "null"} in members else members
        for one in inner:
            yield from needs(one)

    parts = {"#": schema} | {f"#/$defs/{k}": v for k, v in schema.get("$defs", {}).items()}
    # A loop needs a way out: an optional or nullable property, or an array that may be empty.
    graphlib.TopologicalSorter({name: [*needs(part)] for name, part in parts.items()}).prepare()
