"""Refuses a rule that cannot work on the tools that it meets.

One wallet may serve many toolkits, so a rule that concerns none of these tools need not be a
mistake. It is one if it names a tool and does not fit its arguments, or if it narrowly misses a
tool that it then leaves unguarded.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from uaifx.llm import Json, JsonObject

from .._errors import InvalidRule
from .._names import is_typo, words
from ._arguments import reference_target
from ._paths import PathGlob
from ._patterns import Glob, Pattern, names_a_path
from ._permissions import Rule

_COMBINING = ("allOf", "anyOf", "oneOf", "prefixItems", "items", "then", "else")
_TYPES = {str: {"string"}, bool: {"boolean"}, int: {"integer", "number"}, float: {"number"}}
_WAY_OUT = {
    "deny": "If the rule is meant for another tool, give this one a rule of its own.",
    "RequireApproval": "If the rule is meant for another tool, write it as a function of the call.",
}


class Target(NamedTuple):
    """A tool, with the schema of its arguments before and after each typed middleware."""

    name: str
    schemas: Sequence[JsonObject]
    function: str
    """What its handler is called in Python, which is not the name that rules go by."""


def vet(rules: Sequence[Rule], tools: Sequence[Target], elsewhere: Sequence[Target]) -> None:
    """Raises `InvalidRule`. `elsewhere` are other tools that the rules are known to apply to."""
    allowing = [rule for rule in rules if not rule.guards]
    guarding = [rule for rule in rules if rule.guards]
    for rule in rules:
        misfits = [(tool, _misfit(rule, tool)) for tool in tools if rule.names(tool.name)]
        others = [_misfit(rule, tool) for tool in elsewhere if rule.names(tool.name)]
        works = "" in (*(problem for _, problem in misfits), *others)
        if misfits and not works and rule.tool != "*":
            raise InvalidRule(f"{rule!r} cannot match: {misfits[0][1]}.")
        if not rule.guards:
            continue
        if misfits or others:
            misses = [(tool, why) for tool, why in misfits if why and _is_meant(rule, tool, works)]
        else:
            misses = [(tool, "the names differ") for tool in _near_misses(rule, tools, allowing)]
        for tool, problem in misses:
            may_run = not allowing or any(one.names(tool.name) for one in allowing)
            if may_run and all(_misfit(one, tool) for one in guarding if one.names(tool.name)):
                raise InvalidRule(
                    f"{rule!r} does not guard {tool.name}: {problem}. {_WAY_OUT[rule.verb]}"
                )


def _near_misses(rule: Rule, tools: Sequence[Target], allowing: Sequence[Rule]) -> list[Target]:
    """What a rule that names no tool may have been meant for."""
    # One that is allowed by its very name was not overlooked.
    allowed = set() if rule.arguments else {one.tool for one in allowing}
    return [
        tool
        for tool in tools
        if tool.name not in allowed
        and (rule.tool == tool.function or _resembles(rule.tool, tool.name))
        and not _misfit(rule, tool)
    ]


def _resembles(glob: str, name: str) -> bool:
    """Whether they differ only by a namespace, by case and punctuation, by the order of their
    words, by words at the end, or by a slip."""
    if glob.endswith(f"__{name}"):
        return True
    wanted, bare = words(glob), words(name.rpartition("__")[2])
    if wanted[: len(bare)] == bare:
        return True
    for spelled in map(words, (name, *name.split("__"))):
        if sorted(spelled) == sorted(wanted) or spelled[: len(wanted)] == wanted:
            return True
        text, pattern = "_".join(spelled), "_".join(wanted)
        if fnmatchcase(text, pattern) or is_typo(text, pattern):
            return True
    return False


def _is_meant(rule: Rule, tool: Target, works: bool) -> bool:
    """Whether a rule that does not fit this tool's arguments was still written for it."""
    if not re.search(r"[*?\[]", rule.tool):
        return True
    fields = {name for schema in tool.schemas for name in _declared(_parts([schema], schema))}
    for key, pattern in rule.arguments.items():
        if (first := key.partition(".")[0]) in fields:
            if not works and len(rule.arguments) == 1:
                return True
        elif (isinstance(pattern, PathGlob) and any(map(names_a_path, fields))) or any(
            _is_alike(first, field) for field in fields
        ):
            return True
    return False


def _is_alike(key: str, field: str) -> bool:
    ours, theirs = words(key), words(field)
    same_ending = ours == theirs[-len(ours) :] or theirs == ours[-len(theirs) :]
    return same_ending or is_typo("_".join(ours), "_".join(theirs))


def _misfit(rule: Rule, tool: Target) -> str:
    """Why the rule's arguments can match no call of the tool, if so."""
    problems = []
    for schema in tool.schemas:
        found = (_argument_misfit(key, pattern, schema) for key, pattern in rule.arguments.items())
        if not (problem := next(filter(None, found), "")):
            return ""
        problems.append(problem)
    return f"{tool.name} {problems[0]}"


def _argument_misfit(key: str, pattern: Pattern, root: JsonObject) -> str:
    known: list[str] = []
    if not (parts := _parts_at([root], key.split("."), root, known)):
        return f"has no argument {key!r} (it has {', '.join(known[:20]) or 'none'})"
    values = [part for part in parts if not part.keys() & {"$ref", *_COMBINING}]
    if callable(pattern) or not values or any(_may_match(pattern, part) for part in values):
        return ""
    kinds = (part.get("enum", part.get("const", part.get("type"))) for part in values)
    return f"takes {' or '.join(map(str, kinds))} as {key!r}, never {pattern!r}"


def _may_match(pattern: Pattern, part: JsonObject) -> bool:
    types = part.get("type", "array")  # an array of anything may hold a match
    types = {types} if isinstance(types, str) else {*types}
    if isinstance(pattern, Glob | PathGlob):
        return bool(types & {"string", "array"})
    if "enum" in part or "const" in part:
        return pattern in part.get("enum", [part.get("const")])
    if isinstance(pattern, float) and pattern.is_integer():
        pattern = int(pattern)
    kinds = next((names for cls, names in _TYPES.items() if isinstance(pattern, cls)), {"null"})
    return bool(types & {"array", *kinds})


def _parts_at(
    schemas: list[Json], path: list[str], root: JsonObject, known: list[str]
) -> list[JsonObject]:
    """What describes the value at `path`. If nothing does, `known` gets the fields nearby."""
    parts = _parts(schemas, root)
    if not path:
        return parts
    declared = _declared(parts)
    # A field's own name may have dots in it.
    splits = [(".".join(path[:at]), path[at:]) for at in range(1, len(path) + 1)]
    if fields := [(declared[name], rest) for name, rest in splits if name in declared]:
        return [part for inner, rest in fields for part in _parts_at(inner, rest, root, known)]
    known += declared
    is_slip = any(_is_alike(path[0], name) for name in declared)
    return [{}] if any(map(_takes_any_field, parts)) and not is_slip else []


def _declared(parts: Iterable[JsonObject]) -> dict[str, list[Json]]:
    declared: dict[str, list[Json]] = {}
    for part in parts:
        for name, field in part.get("properties", {}).items():
            declared.setdefault(name, []).append(field)
    return declared


def _takes_any_field(part: JsonObject) -> bool:
    if part.keys() & {"$ref", "enum", "const", *_COMBINING}:
        return False
    # A schema that lists its fields and says no more allows others, but its server reads none.
    others = part.get("additionalProperties", "properties" not in part)
    is_open = others is not False or "patternProperties" in part
    return is_open and any(kind in part.get("type", kind) for kind in ("object", "array"))


def _parts(schemas: list[Json], root: JsonObject) -> list[JsonObject]:
    """`schemas`, with all that they refer to, combine, or hold as the items of an array."""
    seen: set[int] = set()

    def walk(schema: Json) -> Iterator[JsonObject]:
        if isinstance(schema, list):
            for member in schema:
                yield from walk(member)
        elif schema is True:
            yield {}
        elif isinstance(schema, dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            yield from walk([reference_target(schema, root), *map(schema.get, _COMBINING)])

    return [*walk(schemas)]
