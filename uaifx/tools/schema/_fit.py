"""Whether the values of one schema fit another."""

from uaifx.llm import Json


def why_unfit(given: Json, wanted: Json, where: str) -> str | None:
    """Why values of one schema are not those of another. Constraints are left to each call."""
    if not (isinstance(given, dict) and isinstance(wanted, dict)):
        return None
    if options := _options(given):
        return next(filter(None, (why_unfit(one, wanted, where) for one in options)), None)
    if options := _options(wanted):
        problems = [why_unfit(given, one, where) for one in options]
        return problems[0] if all(problems) else None
    have, want = given.get("type"), wanted.get("type")
    if have and want and have != want and (have, want) != ("integer", "number"):
        return f"{where} is {have}, and the tool takes {want}"
    if "enum" in wanted and (
        extra := [v for v in given.get("enum", ()) if v not in wanted["enum"]]
    ):
        return f"{where} may be {extra[0]!r}, which the tool does not take"
    fields, known = given.get("properties", {}), wanted.get("properties", {})
    if "properties" in given and (
        lacking := [n for n in wanted.get("required", ()) if n not in fields]
    ):
        return f"the tool requires {where}.{lacking[0]}"
    for name, field in fields.items():
        if name not in known and wanted.get("additionalProperties") is False:
            return f"the tool has no {where}.{name}"
        if problem := why_unfit(field, known.get(name), f"{where}.{name}"):
            return problem
    return why_unfit(given.get("items"), wanted.get("items"), f"{where}[]")


def _options(schema: dict[str, Json]) -> list[Json]:
    if isinstance(kinds := schema.get("type"), list):
        return [{**schema, "type": kind} for kind in kinds]
    return schema.get("anyOf") or schema.get("oneOf") or []
