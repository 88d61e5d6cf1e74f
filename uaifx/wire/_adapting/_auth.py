"""How a request proves who sent it."""

import os
from abc import ABC, abstractmethod

import attrs

from uaifx._frozen import frozen
from uaifx.effect import Secret
from uaifx.llm import AuthenticationError, Model

from .._http import HttpRequest


class Auth(ABC):
    """Pick `Auth.bearer`, `Auth.header` or `Auth.none`, or subclass it to sign requests."""

    variables: tuple[str, ...] = ()
    """The environment variables that may hold the key."""

    required: bool = False

    @abstractmethod
    async def authorize(self, request: HttpRequest, model: Model) -> HttpRequest:
        """`request` with credentials, each wrapped in `Secret`. Called for every attempt."""

    @staticmethod
    def bearer(*variables: str, required: bool = True) -> "Auth":
        """Send the key as `authorization: Bearer`. `variables` are where to look for it."""
        return _KeyHeader("authorization", "Bearer ", variables, required)

    @staticmethod
    def header(name: str, *variables: str, required: bool = True) -> "Auth":
        """Send the bare key in the header `name`. `variables` are where to look for it."""
        return _KeyHeader(name, "", variables, required)

    @staticmethod
    def none() -> "Auth":
        """Send no credentials."""
        return _NoAuth()


def find_key(model: Model) -> Secret | None:
    """The model's key, without the line break or byte order mark that a stored key may have."""
    if model.api_key is not None:
        candidates = [model.api_key.reveal()]
    else:
        candidates = [os.environ.get(name, "") for name in model.key_variables]
    keys = (key.removeprefix("\N{BYTE ORDER MARK}").strip() for key in candidates)
    return next((Secret(key) for key in keys if key), None)


@frozen
class _KeyHeader(Auth):
    name: str
    prefix: str
    variables: tuple[str, ...] = attrs.field()
    required: bool = attrs.field()

    async def authorize(self, request: HttpRequest, model: Model) -> HttpRequest:
        if self.name.lower() in request.headers:
            return request  # the caller's own credential, which a key lying around must not replace
        if (key := find_key(model)) is not None:
            return request.with_headers({self.name: Secret(self.prefix + key.reveal())})
        if model.key_required:
            ways = [*(f"set {name}" for name in model.key_variables[:1]), "pass api_key="]
            raise AuthenticationError(f"There is no key for {model.provider}: {' or '.join(ways)}.")
        return request


class _NoAuth(Auth):
    async def authorize(self, request: HttpRequest, model: Model) -> HttpRequest:
        return request
