"""Holds a request to botocore's model of ConverseStream, and to the service's rules of order."""

import re
from urllib.parse import unquote

from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.validate import validate_parameters

from tests.providers.judges import schemas

_LOADER = Loader([Loader.BUILTIN_DATA_PATH], include_default_search_paths=False)
_SERVICE = ServiceModel(_LOADER.load_service_model("bedrock-runtime", "service-2"))
_SHAPE = _SERVICE.operation_model("ConverseStream").input_shape


def judge(target, url):
    model_id, streamed = re.search(r"/model/([^/:]+)/converse(-stream)?$", url).groups()
    model_id = unquote(model_id)
    assert not (streamed and "toolConfig" in target and "meta.llama" in model_id), "streamed tools"
    validate_parameters({**target, "modelId": model_id}, _SHAPE)
    _check_constraints(target, _SHAPE)

    messages = target["messages"]
    assert [m["role"] for m in messages] == ["user", "assistant"] * (len(messages) // 2) + ["user"]
    _check_calls(messages)
    blocks = [*target.get("system", ()), *(block for m in messages for block in m["content"])]
    assert "toolConfig" in target or not any("toolUse" in block for block in blocks)
    tools = target.get("toolConfig", {}).get("tools", ())
    specs = [tool["toolSpec"] for tool in tools if "toolSpec" in tool]
    for spec in specs:
        schemas.claude_tool(spec["inputSchema"]["json"])
    if "claude" in model_id:
        schemas.claude_strict([spec["inputSchema"]["json"] for spec in specs if spec.get("strict")])
    else:
        assert not any("cachePoint" in tool for tool in tools), "only Claude caches its tools"
    marked = [block for block in [*tools, *blocks] if "cachePoint" in block]
    ttls = [block["cachePoint"].get("ttl", "5m") for block in marked]
    assert len(ttls) <= 4
    assert ttls == sorted(ttls), "1h must come before 5m"
    blocks += [
        inner for block in blocks for inner in block.get("toolResult", {}).get("content", ())
    ]
    assert all(block["text"].strip() for block in blocks if "text" in block)
    names = [block["document"]["name"] for block in blocks if "document" in block]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9()\[\]-]+( [A-Za-z0-9()\[\]-]+)*", name) for name in names)


def _check_constraints(value, shape):
    """The model states enums, patterns and maximums that botocore leaves to the server."""
    limits = shape.metadata
    if shape.type_name == "structure" and not shape.is_document_type:
        for name, member in value.items():
            _check_constraints(member, shape.members[name])
    elif shape.type_name == "list":
        for item in value:
            _check_constraints(item, shape.member)
    elif shape.type_name == "string":
        assert value in limits.get("enum", [value])
        assert re.fullmatch(limits.get("pattern", "(?s).*"), value)
    if "max" in limits:
        assert (value if isinstance(value, int | float) else len(value)) <= limits["max"]


def _check_calls(messages):
    asked, used = [], set()
    for message in messages:
        content = [block for block in message["content"] if "cachePoint" not in block]
        assert content
        assert message["content"][0] is content[0]
        kinds = [next(iter(block)) for block in content]
        assert "document" not in kinds or "text" in kinds
        if message["role"] == "user":
            assert kinds.count("toolResult") == len(asked)
            assert [
                b.get("toolResult", {}).get("toolUseId") for b in content[: len(asked)]
            ] == asked
            continue
        assert not {"image", "document"} & set(kinds)
        calls = [block["toolUse"] for block in content if "toolUse" in block]
        asked = [call["toolUseId"] for call in calls if "type" not in call]
        assert len(used | set(asked)) == len(used) + len(asked)
        used.update(asked)
        assert not asked or kinds[-1] == "toolUse"
