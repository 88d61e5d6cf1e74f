"""JSON values, and the one codec that turns them into bytes and back."""

from typing import Any, TypeAlias

import msgspec

Json: TypeAlias = Any
"""None, bool, int, float, str, or a list or dict of these."""

JsonObject: TypeAlias = dict[str, Json]

MAX_DEPTH = 64
"""How deeply tool arguments and results may nest."""

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


def encode_json(value: Json) -> bytes:
    """Compact UTF-8 JSON. A lone surrogate, which UTF-8 cannot hold, becomes U+FFFD."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return _encode(_without_surrogates(value))


def decode_json(data: bytes | str) -> Json:
    """Parse JSON, keeping integers exact. Whatever is wrong with it raises `ValueError`."""
    try:
        return _decode(data)
    except msgspec.DecodeError as error:  # not a ValueError in every release of msgspec
        raise ValueError(str(error)) from None
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None


def nests_too_deeply(value: Json, limit: int = MAX_DEPTH) -> bool:
    """Whether `value` has more than `limit` levels of lists and objects."""
    level = [value]
    for _ in range(limit + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = [
            child
            for item in containers
            for child in (item.values() if isinstance(item, dict) else item)
        ]
    return True


def _without_surrogates(value: Json) -> Json:
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {_without_surrogates(k): _without_surrogates(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_without_surrogates(item) for item in value]
    return value
