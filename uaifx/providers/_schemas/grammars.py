"""Keeps out of a schema what llama.cpp cannot compile, since it then refuses the whole request.

Any server of open models may be llama.cpp, and it speaks three of the protocols.
"""

import re

import attrs

from uaifx.llm import JsonObject, Request, ToolDescriptor
from uaifx.wire import Patch

from .._content import json_text
from .._replies import is_open_model
from .normal import described, normal_form, rewritten
from .tools import tool_patch

_ANY_HOST = ("openai-compatible", "responses-compatible", "openai", "openai-chat", "anthropic")
_PLAIN_PATTERN = re.compile(r"\^(?:[^\\]|\\[.()\[\]|{}*+?])*\$")
_MAX_REPETITIONS = 1000
_REASON = "llama.cpp refuses a reference to the root, most escapes in patterns, and large counts."


def _compilable(schema: JsonObject) -> JsonObject:
    def simplify(node: JsonObject) -> JsonObject:
        counts = ("minLength", "maxLength", "minItems", "maxItems")
        refused = [keyword for keyword in counts if node.get(keyword, 0) > _MAX_REPETITIONS]
        if not _PLAIN_PATTERN.fullmatch(node.get("pattern", "^$")):
            refused.append("pattern")
        # It follows a reference even in data.
        data = ("const", "enum", "default", "examples")
        refused += [keyword for keyword in data if '"$ref":' in json_text(node.get(keyword))]
        return described(node, refused)

    simple: JsonObject = rewritten(normal_form(schema), simplify)
    return simple


def _in_tool(tool: ToolDescriptor) -> ToolDescriptor:
    return attrs.evolve(tool, parameters=_compilable(tool.parameters))


def _in_output(request: Request) -> Request:
    if (output := request.output_schema) is None:
        return request
    return request.evolve(output_schema=attrs.evolve(output, schema=_compilable(output.schema)))


def _may_be_llama_cpp(request: Request) -> bool:
    return request.model.provider in _ANY_HOST and is_open_model(request)


GRAMMARS = (
    Patch.request("llama-cpp.grammar", reason=_REASON, apply=_in_output, when=_may_be_llama_cpp),
    tool_patch("llama-cpp.grammar", reason=_REASON, repair=_in_tool, when=_may_be_llama_cpp),
)
