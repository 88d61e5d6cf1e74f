"""Finds the credentials in HTTP traffic, and removes them from what is recorded."""

import itertools
import os
import re
import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from urllib.parse import parse_qsl, quote, urlencode

import httpx

from uaifx.effect import Secret
from uaifx.llm import Json, decode_json, encode_json
from uaifx.llm._model import names_credential
from uaifx.wire import REDACTED

# A shorter key is a stand-in such as "x" or "test", and the same word in a body is no echo of it.
_MIN_KEY_CHARS = 8
_MIN_VARIABLE_CHARS = 16
_VARIABLE = re.compile(r"(^|_)(KEY|KEY_ID|TOKEN|SECRET|PASSWORD)$|BEARER_TOKEN")
# Narrower than `names_credential`, since a body's "key" or "token" is usually just data.
_FIELD = re.compile(
    r"(^|[-_]|(?-i:(?=[A-Z])))(authorization|cookie|password|secret)$"
    r"|(api|secret|access|subscription)[-_]?key$"
    r"|(^id|access|refresh|session|security|auth|authorization|bearer)[-_]?token$",
    re.IGNORECASE,
)
_JSON_STRING = re.compile(rb'"([\w-]+)"\s*:\s*"((?:[^"\\\n]++|\\.)*+)')
# Credentials that their place in any text gives away. The group is the secret.
_IN_TEXT = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rb":(?:\\*/){2}[^\s:/@\\\"]{0,256}:([^\s/\\\"]{1,256})@",  # postgres://app:pw@db
        rb"(?:password|passwd|pwd|secret|(?:api|secret|access|account)[-_]?key|[-_]token"
        rb"|[?&](?:token|key|sig)|signature)=(?:\\*[\"'])?([^\s;&'\"\\]+)",
        rb"(?:password|secret|api[-_]?key|[-_]token)\\*[\"']\s*:\s*\\*[\"']([^\"'\\]+)",
        rb"authorization: *(?:bearer|basic|token) +([^\s'\"\\]+)",
        rb"PRIVATE KEY-----(?:\\+[rn]|\s)*((?:[\w+/=\s]|\\+[rn/])++)-----END",
    )
]


class Secrets:
    """Every credential seen so far. One that is seen in any place is removed from all."""

    def __init__(self, given: Iterable[str | Secret]) -> None:
        self._forms: set[bytes] = set()
        self._short: set[bytes] = set()
        for secret in given:
            self._add(secret.reveal() if isinstance(secret, Secret) else secret, shortest=1)
        for name, value in os.environ.items():
            if _VARIABLE.search(name) and len(value) >= _MIN_VARIABLE_CHARS:
                self._add(value)

    def learn_request(self, request: httpx.Request) -> None:
        marked = [secret.reveal() for secret in request.extensions.get("uaifx.secrets", ())]
        for value in [*marked, request.url.password]:
            self._add_credential(value)
        for name, value in [*request.headers.items(), *request.url.params.multi_items()]:
            if _is_credential(name):
                self._add_credential(value)
        self._learn_body(request.content)

    def learn_response(self, headers: httpx.Headers, body: bytes) -> None:
        for name, value in headers.multi_items():
            if _FIELD.search(name):
                self._add_credential(value.partition(";")[0])  # without a cookie's attributes
        self._learn_body(body)

    def _learn_body(self, body: bytes) -> None:
        for start, end in _spans_in_text(body):
            value = body[start:end].decode(errors="replace")
            if len(value) >= _MIN_KEY_CHARS and not _FIELD.fullmatch(value):
                self._add(value)
        for field in _JSON_STRING.finditer(body):
            name = field[1].decode()
            if not _FIELD.search(name):
                if rb"\"" in field[2]:  # a tool's arguments and results are JSON in a string
                    self._learn_body(_unescaped(field[2]).encode())
            elif (value := _unescaped(field[2])).lower() != name.lower():  # "password" is none
                self._add(value)
                self._add_credential(value)

    def _add_credential(self, value: str) -> None:
        self._add(value.strip().rpartition(" ")[2])  # without a scheme such as "Bearer"
        for part in re.findall(r"(?:(?:^|; )[\w-]+|Credential|Signature)=([^;,/ =]+)", value):
            self._add(part)  # of a cookie, or of an AWS signature

    def _add(self, secret: str, shortest: int = _MIN_KEY_CHARS) -> None:
        if len(secret := secret.strip()) >= shortest:
            in_json = encode_json(secret)[1:-1]
            in_nested_json = encode_json(in_json.decode())[1:-1]
            self._forms |= {secret.encode(), in_json, in_json.replace(b"/", rb"\/"), in_nested_json}
            self._forms.add(quote(secret, safe="").encode())
        elif secret:
            self._short.add(secret.encode())

    def from_text(self, text: str) -> str:
        for form in sorted(self._forms, key=len, reverse=True):
            text = text.replace(form.decode(), REDACTED)
        data = text.encode(errors="replace")
        for pattern in _IN_TEXT:
            data = pattern.sub(_redacted, data)
        return data.decode()

    def from_json(self, value: Json, name: str = "") -> Json:
        if isinstance(value, dict):
            return {self.from_text(key): self.from_json(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.from_json(item) for item in value]
        if isinstance(value, str):
            return REDACTED if _FIELD.search(name) else self.from_text(value)
        return value

    def from_body(self, body: bytes, *, is_error: bool = False) -> bytes:
        """Stars stand in for each secret, so that the lengths in a binary body stay true."""
        spans = [field.span(2) for field in _credential_fields(body)]
        spans += [*self._spans(body), *self._spans_across_events(body)]
        for secret in self._short if is_error else ():
            word = rb"(?<!\w)%s(?!\w)" % re.escape(secret)
            spans += [found.span() for found in re.finditer(word, body)]
        masked = bytearray(body)
        for start, end in spans:
            masked[start:end] = b"*" * (end - start)
        if spans:
            _repair_checksums(body, masked)
        return bytes(masked)

    def _spans(self, data: bytes) -> Iterator[tuple[int, int]]:
        yield from _spans_in_text(data)
        for form in self._forms:
            yield from (found.span() for found in re.finditer(re.escape(form), data))

    def _spans_across_events(self, body: bytes) -> Iterator[tuple[int, int]]:
        """A model that repeats a key does so a few characters to an event, in the same field."""
        by_name: dict[bytes, list[re.Match[bytes]]] = defaultdict(list)
        for field in _JSON_STRING.finditer(body):
            by_name[field[1]].append(field)
        for fields in by_name.values():
            offsets = [0, *itertools.accumulate(len(field[2]) for field in fields)]
            for start, end in self._spans(b"".join(field[2] for field in fields)):
                for at in range(start, end):
                    piece = bisect_right(offsets, at) - 1
                    position = fields[piece].start(2) + at - offsets[piece]
                    yield position, position + 1


def without_credentials(url: httpx.URL) -> httpx.URL:
    """They are left out, not marked, since a replayed request has none."""
    pairs = parse_qsl(url.query.decode(), keep_blank_values=True)
    query = urlencode([pair for pair in pairs if not _is_credential(pair[0])])
    return url.copy_with(userinfo=b"", query=query.encode() or None)


def _spans_in_text(data: bytes) -> Iterator[tuple[int, int]]:
    return (found.span(1) for pattern in _IN_TEXT for found in pattern.finditer(data))


def _redacted(found: re.Match[bytes]) -> bytes:
    start, end = (position - found.start() for position in found.span(1))
    return found[0][:start] + REDACTED.encode() + found[0][end:]


def _is_credential(name: str) -> bool:
    return names_credential(name) or name.lower().endswith("signature")


def _unescaped(text: bytes) -> str:
    try:
        return str(decode_json(b'"%s"' % text))
    except ValueError:  # a cut body can end inside an escape or a character
        return text.decode(errors="replace")


def _credential_fields(body: bytes) -> Iterator[re.Match[bytes]]:
    return (field for field in _JSON_STRING.finditer(body) if _FIELD.search(field[1].decode()))


def _repair_checksums(original: bytes, masked: bytearray) -> None:
    """Each frame of an AWS event stream starts with its length and ends with its CRC-32."""
    start = 0
    while start + 16 <= (end := start + int.from_bytes(original[start : start + 4])) <= len(masked):
        if zlib.crc32(original[start : end - 4]).to_bytes(4) == original[end - 4 : end]:
            masked[end - 4 : end] = zlib.crc32(masked[start : end - 4]).to_bytes(4)
        start = end
