"""A request as it will be sent."""

from typing import final

from uaifx.llm import Json, JsonObject, Request, decode_json
from uaifx.llm._model import names_credential

from .._http import REDACTED, HttpRequest
from ._auth import find_key
from ._patch import PatchRun


@final
class Prepared:
    """The native request and the patches that shaped it. It has not been given a key yet."""

    __slots__ = ("_http", "_patches", "request")

    def __init__(self, request: Request, http: HttpRequest, patches: PatchRun) -> None:
        self.request = request
        """The neutral request after its patches."""
        self._http = http
        self._patches = patches

    def __repr__(self) -> str:
        return f"Prepared({self.url!r}, patch_trace={self.patch_trace})"

    @property
    def url(self) -> str:
        """Redacted."""
        return self._hide(self._http.url)

    @property
    def headers(self) -> dict[str, str]:
        """Redacted."""
        return {name: self._hide(value) for name, value in self._http.redacted_headers().items()}

    @property
    def target(self) -> JsonObject:
        target: JsonObject = decode_json(self._http.body)
        return target

    @property
    def redacted_target(self) -> JsonObject:
        """`target` without the key, and without the text of fields named like credentials."""
        redacted: JsonObject = self._redact(self.target)
        return redacted

    @property
    def patch_trace(self) -> tuple[str, ...]:
        """The ids of the patches that changed something, in order."""
        return tuple(self._patches.trace)

    @property
    def patch_reasons(self) -> dict[str, str]:
        return dict(self._patches.trace)

    def _redact(self, value: Json, name: str = "") -> Json:
        if isinstance(value, dict):
            return {key: self._redact(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self._redact(item, name) for item in value]
        if isinstance(value, str):
            return REDACTED if names_credential(name) else self._hide(value)
        return value

    def _hide(self, text: str) -> str:
        key = find_key(self.request.model)
        return self._http.with_headers({"key": key} if key else {}).redact(text)
