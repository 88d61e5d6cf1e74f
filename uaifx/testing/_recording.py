"""The file that a `Recorder` keeps, and how a request is found in it."""

import base64
import itertools
import json
import os
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeAlias

import attrs
import msgspec

from uaifx.llm import Json, JsonObject, StorageError, decode_json
from uaifx.llm._storage import open_document
from uaifx.wire import REDACTED

_FORMAT = "uaifx.recording"
_VERSION = 2
_MAX_DIFFERENCES = 5
_SHOWN_CHARS = 80
_ABSENT = object()
# Version 1 was recorded before uaifx marked prompts for caching, filled in these settings and
# rewrote tools' schemas. Its requests are told apart by the rest.
_SINCE_VERSION_2 = frozenset(
    [
        *("cache_control", "cachePoint", "prompt_cache_key"),
        *("maxTokens", "reasoning_effort", "reasoning_format"),
        *("parameters", "parametersJsonSchema", "input_schema", "inputSchema"),
    ]
)

RECORD_AGAIN = "If that is as it should be, record again: run the test with RECORD=true."

End: TypeAlias = Literal["complete", "dropped", "timeout", "left"]


class RecordingMismatch(AssertionError):
    """A replayed test sent a request for which the recording has no reply."""


@attrs.frozen
class Body:
    """UTF-8 as `text`, one line to an item, and anything else as `base64`."""

    text: list[str] = attrs.Factory(list)
    base64: list[str] = attrs.Factory(list)

    def __attrs_post_init__(self) -> None:
        self.chunks()  # so that a damaged file fails when it is opened

    @staticmethod
    def of(data: bytes) -> "Body":
        try:
            return Body(text=re.findall(r"[^\n]+\n*|\n+", data.decode()))
        except UnicodeDecodeError:
            return Body(base64=base64.encodebytes(data).decode().splitlines())

    def chunks(self) -> list[bytes]:
        binary = [base64.b64decode(line, validate=True) for line in self.base64]
        return binary + [line.encode() for line in self.text]


@attrs.frozen
class Response:
    status: int
    headers: dict[str, str]
    body: Body


@attrs.frozen
class Exchange:
    """There is no `response` if it ended before one. A client that `left` did so in `seconds`."""

    request: JsonObject
    response: Response | None = None
    end: End = "complete"
    seconds: int = 0


def body_json(data: bytes) -> JsonObject:
    with suppress(ValueError):
        return {"json": decode_json(data)}
    return _without_empty(attrs.asdict(Body.of(data)))


def _without_empty(fields: JsonObject) -> JsonObject:
    return {name: value for name, value in fields.items() if value}


def save(path: Path, exchanges: Iterable[Exchange]) -> None:
    """Replace the file in one step."""
    entries = [_without_empty(attrs.asdict(exchange)) for exchange in exchanges]
    for entry in entries:
        if response := entry.get("response"):
            response["body"] = _without_empty(response["body"])
    document = {"format": _FORMAT, "version": _VERSION, "exchanges": entries}
    path.parent.mkdir(parents=True, exist_ok=True)
    spare = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    spare.write_bytes(json.dumps(document, indent=2, ensure_ascii=False).encode() + b"\n")
    spare.replace(path)


class Recording:
    """Each exchange answers once. Requests are found by content, so their order is free."""

    def __init__(self, path: Path, masked: Callable[[Json], Json]) -> None:
        """`masked` removes secrets, of which an older file may hold more than a new request."""
        self._path = path
        try:
            document = open_document(path.read_bytes(), _FORMAT, _VERSION)
            exchanges = msgspec.convert(document.get("exchanges"), list[Exchange])
        except FileNotFoundError:
            raise RecordingMismatch(
                f"There is no recording at {path}. To make it, run the test with RECORD=true."
            ) from None
        except (ValueError, msgspec.ValidationError) as error:
            raise StorageError(f"Cannot replay {path}: {error}") from None
        self._comparable = _as_version_1 if document["version"] == 1 else lambda same: same
        self._unused: dict[str, deque[Exchange]] = defaultdict(deque)
        for exchange in exchanges:
            request = self._comparable(masked(exchange.request))
            self._unused[_key(request)].append(attrs.evolve(exchange, request=request))

    def take(self, request: JsonObject) -> Exchange:
        request = self._comparable(request)
        if same := self._unused.get(_key(request)):
            return same.popleft()
        compared = [
            (list(_differences(waiting[0].request, request, "request")), waiting)
            for waiting in self._unused.values()
            if waiting
        ]
        differences, closest = min(compared, key=lambda pair: len(pair[0]), default=([], None))
        if closest and not differences:
            return closest.popleft()
        if same is not None:
            why = "This request was sent more often than when it was recorded."
        elif closest is None:
            why = "The test sent more requests than when it was recorded."
        else:
            why = "\n  ".join(["The closest request differs:", *differences[:_MAX_DIFFERENCES]])
        raise RecordingMismatch(
            f"{self._path} has no reply for {request['method']} {request['url']}. "
            f"{why}\n{RECORD_AGAIN}"
        )


def _as_version_1(value: Json) -> Json:
    if isinstance(value, dict):
        kept = ((k, _as_version_1(v)) for k, v in value.items() if k not in _SINCE_VERSION_2)
        return {name: item for name, item in kept if item != {}}
    if not isinstance(value, list):
        return value
    match items := [item for item in map(_as_version_1, value) if item != {}]:
        case [{"type": "text", "text": text, **rest}] if not rest:  # a mark needs a block
            return text
    return items


def _key(request: JsonObject) -> str:
    return json.dumps(request, sort_keys=True)


def _differences(recorded: Json, sent: Json, path: str) -> Iterator[str]:
    if isinstance(recorded, dict) and isinstance(sent, dict):
        for name in recorded | sent:
            pair = recorded.get(name, _ABSENT), sent.get(name, _ABSENT)
            yield from _differences(*pair, f"{path}.{name}")
    elif isinstance(recorded, list) and isinstance(sent, list):
        for index, pair in enumerate(itertools.zip_longest(recorded, sent, fillvalue=_ABSENT)):
            yield from _differences(*pair, f"{path}[{index}]")
    elif not _fits(recorded, sent):
        old, new = ("nothing" if one is _ABSENT else json.dumps(one) for one in (recorded, sent))
        shared = os.path.commonprefix([old, new])  # noqa: RUF071  # these are not paths
        start = max(0, len(shared) - _SHOWN_CHARS // 2)
        yield f"{path}: recorded {_excerpt(old, start)}, now {_excerpt(new, start)}"


def _fits(recorded: Json, sent: Json) -> bool:
    """Where a secret was removed, anything may stand: a replay has another key, or none."""
    if not (isinstance(recorded, str) and REDACTED in recorded):
        return type(recorded) is type(sent) and recorded == sent
    if not isinstance(sent, str):
        return sent is _ABSENT and recorded == REDACTED
    first, *middle, last = map(re.escape, recorded.split(REDACTED))
    pattern = first + "".join(f"(?>.*?{piece})" for piece in middle) + f".*{last}"
    return re.fullmatch(pattern, sent, re.DOTALL) is not None


def _excerpt(text: str, start: int) -> str:
    end = start + _SHOWN_CHARS
    return "..." * (start > 0) + text[start:end] + "..." * (end < len(text))
