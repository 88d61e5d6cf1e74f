"""The immutable, typed map of services that work runs against."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Generic, Never, cast

from typing_extensions import TypeForm, TypeVar

from ._requirements import MissingRequirement, Requirements, key_name, single_key

if TYPE_CHECKING:
    from ._layer import Layer

P = TypeVar("P", contravariant=True, default=Never)
Held = TypeVar("Held")
T = TypeVar("T")


class Env(Generic[P]):
    """Services keyed by type. `P` is the union of the keys, and `Env[A | B]` fits `Env[A]`.

    Start from `Env.empty()` or `client.env`. Keys match exactly: a subclass is another key.
    """

    __slots__ = ("_services",)
    _ADVICE = ""

    def __init__(self, _services: Mapping[object, object], /) -> None:
        self._services = _services

    @staticmethod
    def empty() -> "Env[Never]":
        return Env({})

    def bind(self: "Env[Held]", key: TypeForm[T]) -> "Binding[Held, T]":
        """Add or replace a service: `env.bind(Key).to(value)` is a new environment."""
        return Binding(self, key)

    def provide(
        self: "Env[Held]", layer: "Layer[T, Held]"
    ) -> "AbstractAsyncContextManager[Env[Held | T]]":
        """Acquire a layer's services for a block: `async with env.provide(layer) as env`.

        They are released in reverse order, also when the block is cancelled.
        """
        layer.requires.check(self)
        return layer._open(self)

    def __contains__(self, key: object) -> bool:
        return key in self._services

    def __repr__(self) -> str:
        return f"{type(self).__name__}[{' | '.join(map(key_name, self._services))}]"

    def _with(self, services: Mapping[object, object]) -> "Env[Any]":
        return Env({**self._services, **services})

    def _select(self, requires: Requirements) -> dict[object, object]:
        return {key: self._services[key] for key in requires}


class Binding(Generic[Held, T]):
    """Half of `env.bind(Key).to(value)`. Two steps let type checkers hold the value to the key."""

    __slots__ = ("_env", "_key")

    def __init__(self, env: Env[Held], key: TypeForm[T]) -> None:
        self._env = env
        self._key = single_key(key)

    def to(self, value: T) -> Env[Held | T]:
        return self._env._with({self._key: value})


def service(env: Env[T], key: TypeForm[T]) -> T:
    """The service bound to `key`. A context holds only the services that it declared."""
    found = key if key in env._services else single_key(key)
    if found not in env._services:
        raise MissingRequirement({found: ()}, env._ADVICE)
    return cast(T, env._services[found])
