"""The parts that record Google's own tools, to the neutral form and back without loss.

What a reader wants becomes `input` or `output`, and the rest of the part is its `origin.data`.
"""

from uaifx.llm import HostedToolCall, HostedToolResult, Json, JsonObject, Model

_CODE_FIELDS = {
    "executableCode": ("language", "code"),
    "codeExecutionResult": ("outcome", "output"),
}
_TOOL_FIELD = {"toolCall": "args", "toolResponse": "response"}
HOSTED_KINDS = (*_CODE_FIELDS, *_TOOL_FIELD)


def hosted_part(
    kind: str, native: JsonObject, model: Model, spare_id: str
) -> HostedToolCall | HostedToolResult:
    body = dict(native[kind])
    if kind in _CODE_FIELDS:
        name = "code_execution"
        value: Json = {key: body.pop(key) for key in _CODE_FIELDS[kind] if key in body}
    else:
        name = str(body.get("toolName") or body.get("toolType") or "tool").lower()
        name = "web_search" if name == "google_search_web" else name
        value = body.pop(_TOOL_FIELD[kind], None)
    id, origin = str(body.get("id") or spare_id), model.origin(native | {kind: body})
    if kind in ("executableCode", "toolCall"):
        return HostedToolCall(id, name, value, origin=origin)
    return HostedToolResult(id, value, origin=origin)


def native_part(part: HostedToolCall | HostedToolResult) -> JsonObject | None:
    """None for a record read from a reply's metadata, or of a step that Gemini refuses back."""
    data = part.origin.data if part.origin else {}
    value = part.input if isinstance(part, HostedToolCall) else part.output
    for kind in data.keys() & HOSTED_KINDS:
        if data[kind].get("toolType") == "MEDIA_PROCESSING":
            return None
        if value is not None and kind in _TOOL_FIELD:
            value = {_TOOL_FIELD[kind]: value}
        return data | {kind: data[kind] | (value or {})}
    return None
