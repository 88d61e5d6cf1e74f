"""Refuses, before anything is sent, what no protocol or not this model could do."""

from uaifx.llm import (
    Document,
    ForceTool,
    Image,
    InvalidRequestError,
    Ok,
    Request,
    UnsupportedError,
)


def check_request(request: Request) -> None:
    model, can = request.model, request.model.capabilities
    if not request.messages:
        raise InvalidRequestError("The request has nothing to answer. Pass prompt= or messages=.")
    choice = request.tool_choice
    if isinstance(choice, ForceTool) and all(tool.name != choice.name for tool in request.tools):
        raise InvalidRequestError(f"tool_choice names {choice.name!r}, which is not in tools.")
    if choice == "required" and not request.tools:
        raise InvalidRequestError('tool_choice is "required", but there are no tools.')
    for tool in request.tools:
        if tool.provider not in (None, model.provider, model.protocol):
            raise UnsupportedError(
                f"The tool {tool.name!r} is run by {tool.provider}, so {model} cannot use it. "
                "Leave it out for this model."
            )
    lacking = {
        "tools": not can.tools and bool(request.tools),
        "reasoning": not can.reasoning and request.reasoning not in (None, "none"),
        "structured output": not can.structured_output and request.output_schema is not None,
        "images": not can.images and _holds(request, Image),
        "documents": not can.documents and _holds(request, Document),
    }
    if missing := [feature for feature, is_lacking in lacking.items() if is_lacking]:
        raise UnsupportedError(f"{model} does not support {' or '.join(missing)}.")


def _holds(request: Request, kind: type) -> bool:
    return any(
        isinstance(item, kind)
        for message in request.messages
        for part in message.parts
        for item in (part.attachments if isinstance(part, Ok) else (part,))
    )
