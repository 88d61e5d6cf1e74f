"""Reads the JSON objects that servers send outside of model turns."""

from uaifx.llm import Json, JsonObject, MalformedResponseError, ModelError, encode_json

from ._failures import parse_body, provider_error


def json_object(data: bytes) -> JsonObject:
    if not isinstance(parsed := parse_body(data), dict):
        raise unexpected(parsed, "a JSON object")
    return parsed


def text_field(message: JsonObject, name: str) -> str:
    if not isinstance(text := message.get(name), str):
        raise unexpected(message, f"a string in {name!r}")
    return text


def unexpected(sent: Json, wanted: str) -> ModelError:
    if isinstance(sent, dict) and (sent.get("error") or sent.get("object") == "error"):
        return provider_error(sent)
    shown = sent if isinstance(sent, str) else encode_json(sent).decode()
    return MalformedResponseError(f"The server should have sent {wanted}, but says: {shown}")
