"""The items of tools that the server runs, as neutral parts and back."""

import base64
from collections.abc import Iterator

from uaifx.llm import (
    HostedToolCall,
    HostedToolResult,
    Image,
    JsonObject,
    Model,
    Part,
    ToolDescriptor,
    UnsupportedError,
)

from .._content import json_text

_INPUT_FIELDS = ("action", "arguments", "code", "input", "operation", "queries", "revised_prompt")
_OUTPUT_FIELDS = ("output", "outputs", "results", "tools", "error")
_NEUTRAL_NAMES = {"code_interpreter": "code_execution"}
# These refer to a container that expires or an image that was not stored, or else the server
# would want their result from us.
_NOT_REPLAYABLE = frozenset(
    [
        "apply_patch_call",
        "code_interpreter_call",
        "computer_call",
        "custom_tool_call",
        "image_generation_call",
        "local_shell_call",
        "mcp_approval_request",
        "shell_call",
        "shell_call_output",
    ]
)
_RUN_BY_CLIENT = frozenset(
    ["apply_patch", "computer", "computer_use_preview", "custom", "local_shell"]
)


def hosted_tool(tool: ToolDescriptor, model: Model) -> JsonObject:
    is_xai = model.provider == "xai-responses"  # which has neither containers nor approvals
    native: JsonObject = {"type": tool.name}
    if tool.name in ("code_execution", "code_interpreter"):
        native = {"type": "code_interpreter"} | ({} if is_xai else {"container": {"type": "auto"}})
    native |= tool.config
    kind = native["type"]
    is_local_shell = kind == "shell" and native.get("environment", {}).get("type") in (
        None,
        "local",
    )
    if kind in _RUN_BY_CLIENT or is_local_shell or native.get("execution") == "client":
        raise UnsupportedError(
            f"The server does not run {kind!r} itself. Write it as a local tool."
        )
    if kind == "mcp" and not is_xai and native.get("require_approval") != "never":
        raise UnsupportedError(
            "The server's requests to approve MCP calls cannot be answered. Set require_approval "
            'to "never" in the config, or connect to the MCP server yourself.'
        )
    return native


def hosted_parts(item: JsonObject, model: Model) -> Iterator[Part]:
    """Splits an item into input, output and the rest, so that nothing is stored twice."""
    rest, kind = dict(item), item["type"]
    id = str(item.get("call_id") or item.get("id") or "")
    input = {name: rest.pop(name) for name in _INPUT_FIELDS if name in rest}
    output = {name: rest.pop(name) for name in _OUTPUT_FIELDS if rest.get(name) is not None}
    image = rest.pop("result", None) if kind == "image_generation_call" else None
    if not (kind.endswith("_call") or ":" in kind):  # OpenRouter's are like openrouter:web_search
        yield HostedToolResult(id, output, origin=model.origin(rest | input))
        return
    name = str(item.get("name") or kind.removesuffix("_call"))
    data = rest if _is_replayable(rest) else {}
    yield HostedToolCall(id, _NEUTRAL_NAMES.get(name, name), input, origin=model.origin(data))
    if output:
        yield HostedToolResult(id, output, origin=model.origin())
    if image:
        format = item.get("output_format") or "png"
        yield Image(base64.b64decode(image), f"image/{'svg+xml' if format == 'svg' else format}")


def replayed(part: HostedToolCall | HostedToolResult, items: list[JsonObject]) -> str:
    """Add `part` to the native `items`, or else return a note that tells the model of it."""
    data = part.origin.data if part.origin else {}
    fields = part.input if isinstance(part, HostedToolCall) else part.output
    if isinstance(fields, dict) and "type" in data and _is_replayable(data):
        items.append(data | fields)
        return ""
    if isinstance(part, HostedToolCall):
        return f"[Called {part.name}: {json_text(fields)}]\n"
    last = items[-1] if items else {}
    follows_its_call = not data and part.call_id == (last.get("call_id") or last.get("id"))
    if follows_its_call and isinstance(fields, dict):
        last |= fields
        return ""
    return f"[Result: {json_text(fields)}]\n"


def _is_replayable(item: JsonObject) -> bool:
    is_over = item.get("status") in (None, "completed", "failed")
    return is_over and item["type"] not in _NOT_REPLAYABLE
