"""Judges Gemini requests by the `google-genai` package's types, and by their order."""

import json
import re
import warnings

import pydantic
from google.genai import types

from tests.providers.judges import schemas

_URL = re.compile(r".*/(?:models|tunedModels)/([^/?:]+):streamGenerateContent\?alt=sse")


class _Body(pydantic.BaseModel, extra="forbid"):
    """The package has a type for each field of the body, but none for the whole."""

    contents: list[types.Content] = pydantic.Field(min_length=1)
    systemInstruction: types.Content | None = None
    tools: list[types.Tool] = []
    toolConfig: types.ToolConfig | None = None
    generationConfig: types.GenerationConfig | None = None
    safetySettings: list[types.SafetySetting] = []
    cachedContent: str | None = None


def judge(target, url):
    found = _URL.fullmatch(url)
    assert found, "a wrong URL"
    is_old = re.match(r"gemini-[12]\b", found[1])
    with warnings.catch_warnings(action="error"):  # an unknown enum value is only a warning
        body = _Body.model_validate_json(json.dumps(target))
    _refuse_vertex_fields(body)
    _check_tools(body)
    assert body.contents[0].role == body.contents[-1].role == "user", "the model opens or closes"

    waiting, previous = [], None
    for content in body.contents:
        assert content.role in ("user", "model")
        assert content.parts, "an empty content"
        for part in content.parts:
            held = part.model_fields_set - {"thought", "thought_signature"}
            assert len(held) == 1, "a part holds exactly one thing"
            assert part.text != "" or part.thought_signature, "empty text"
        responses = [part.function_response for part in content.parts if part.function_response]
        assert [(one.id, one.name) for one in responses] == waiting, "calls and responses differ"
        if responses:
            assert content.role == "user"
            assert len(responses) == len(content.parts), "something beside the responses"
        for response in responses:
            assert response.response is not None
            assert '"$ref":' not in json.dumps(response.response), "a reference to no file"
            assert not (is_old and response.parts), "files in a response before Gemini 3"
        calls = [part for part in content.parts if part.function_call]
        if calls:
            assert (previous, content.role) == ("user", "model"), "calls out of turn"
            assert is_old or calls[0].thought_signature, "an unsigned first call"
        waiting = [(part.function_call.id, part.function_call.name) for part in calls]
        assert all(re.fullmatch(r"[\w.:-]{1,128}", name, re.ASCII) for _, name in waiting)
        previous = content.role


def _check_tools(body):
    functions = [one for tool in body.tools for one in tool.function_declarations or ()]
    assert functions or not (body.toolConfig and body.toolConfig.function_calling_config)
    assert all(tool.model_fields_set for tool in body.tools), "an empty tool"
    for function in functions:
        assert re.fullmatch(r"[A-Za-z_][\w.:-]{,127}", function.name, re.ASCII), "an illegal name"
        schemas.gemini_tool(function.parameters_json_schema)


def _refuse_vertex_fields(value):
    """The types serve two APIs, and say in prose which fields this one lacks."""
    if isinstance(value, list):
        for item in value:
            _refuse_vertex_fields(item)
    elif isinstance(value, pydantic.BaseModel):
        for name in value.model_fields_set:
            description = " ".join((type(value).model_fields[name].description or "").split())
            assert "This field is not supported in Gemini API" not in description, name
            _refuse_vertex_fields(getattr(value, name))
