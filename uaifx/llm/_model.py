"""Which model a request goes to."""

import re
from typing import final

import attrs

from uaifx._frozen import frozen
from uaifx.effect import Secret

from ._json import JsonObject
from ._parts import Origin
from ._usage import Price

_CREDENTIAL = re.compile(r"auth(?!or$)|key$|token$|secret|password|cookie|credential|^sig$", re.I)


def names_credential(name: str) -> bool:
    """Whether a header, query parameter or field of this name is likely to hold a secret."""
    return _CREDENTIAL.search(name) is not None


@final
@frozen(kw_only=True)
class Limits:
    """A model's sizes in tokens. None means that one is not known."""

    output_tokens: int | None = None
    """The default for a request that sets no `max_tokens`."""
    context_tokens: int | None = None
    """The window, which holds the input and the answer."""
    max_output_tokens: int | None = None
    """The most that the model can write in one turn. It is never sent."""


@final
@frozen(kw_only=True)
class Capabilities:
    """Turn off what a model lacks, and a request that uses it fails before it is sent."""

    tools: bool = True
    images: bool = True
    documents: bool = True
    reasoning: bool = True
    structured_output: bool = True


@final
@frozen
class Model:
    """A model and the way to reach it. Made by `model("provider:id")` or `adapter.model(id)`.

    `protocol` is the id of the adapter. Without an `api_key`, each request reads the first
    variable of `key_variables` that is set.
    """

    id: str
    provider: str
    protocol: str
    base_url: str = attrs.field(repr=lambda url: repr(url.partition("?")[0]))
    api_key: Secret | None = attrs.field(default=None, kw_only=True)
    key_variables: tuple[str, ...] = attrs.field(default=(), kw_only=True, repr=False)
    key_required: bool = attrs.field(default=False, kw_only=True, repr=False)
    limits: Limits = attrs.field(default=Limits(), kw_only=True, repr=False)
    capabilities: Capabilities = attrs.field(default=Capabilities(), kw_only=True, repr=False)
    price: Price | None = attrs.field(default=None, kw_only=True, repr=False)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.api_key, Secret | None):  # anything else would show in the repr
            raise TypeError(f"api_key cannot be a {type(self.api_key).__name__}.")
        if not isinstance(self.limits, Limits):
            raise TypeError("limits= takes a value such as Limits(output_tokens=4096).")
        if not isinstance(self.capabilities, Capabilities):
            raise TypeError("capabilities= takes a value such as Capabilities(images=False).")

    def __str__(self) -> str:
        return f"{self.provider}:{self.id}"

    def origin(self, data: JsonObject | None = None) -> Origin:
        """The mark of a part that this model produced."""
        return Origin(self.provider, self.protocol, self.id, data or {})

    def produced(self, origin: Origin | None) -> bool:
        """Whether this very model made a part, and so can accept its opaque data."""
        return origin is not None and (origin.provider, origin.protocol, origin.model) == (
            self.provider,
            self.protocol,
            self.id,
        )
