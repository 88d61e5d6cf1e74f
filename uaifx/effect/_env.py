"""The immutable, typed map of services that work runs against."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Generic, Never, Protocol, cast, final

from typing_extensions import TypeForm, TypeVar

from ._requirements import MissingRequirement, Requirements, key_name, single_key

if TYPE_CHECKING:
    from ._layer import Layer

P = TypeVar("P", contravariant=True, default=Never)
Needs = TypeVar("Needs", covariant=True)
Held = TypeVar("Held")
T = TypeVar("T")


class Policy:
    """The base of what `env.with_policy` takes. Find your own rules with `env.policies(Kind)`."""

    __slots__ = ()

    def applied_to(self, key: object, service: T) -> T:
        """What `service(env, key)` gives under this rule. A `Budget` wraps the model here."""
        return service


class Installable(Protocol[Needs]):
    def installed_in(self, env: "Env[Needs]", /) -> Policy: ...


class Env(Generic[P]):
    """Services keyed by type. `P` is the union of the keys, and `Env[A | B]` fits `Env[A]`.

    Start from `Env.empty()` or `client.env`. Keys match exactly: a subclass is another key.
    """

    __slots__ = ("_policy", "_services")
    _ADVICE = ""

    def __init__(self, _services: Mapping[object, object], _policy: tuple[Policy, ...], /) -> None:
        self._services = _services
        self._policy = _policy

    @staticmethod
    def empty() -> "Env[Never]":
        """An environment with no service and no policy."""
        return Env({}, ())

    def bind(self: "Env[Held]", key: TypeForm[T]) -> "Binding[Held, T]":
        """Add or replace a service: `env.bind(Key).to(value)` is a new environment."""
        return Binding(self, key)

    def provide(
        self: "Env[Held]", layer: "Layer[T, Held]"
    ) -> "AbstractAsyncContextManager[Env[Held | T]]":
        """Acquire a layer's services for a block: `async with env.provide(layer) as env`.

        They are released in reverse order, also when the block is cancelled.
        """
        from ._layer import requirements_of  # which imports this module

        requirements_of(layer).check(self)
        return layer._open(self)

    def with_policy(self, rule: Policy) -> "Env[P]":
        """Add a rule, such as a wallet. Unlike a service it cannot be rebound or dropped: every
        environment and context that derives from the result has it too."""
        if not isinstance(rule, Policy):
            raise TypeError(
                f"with_policy takes a rule such as a Wallet, not {type(rule).__name__}."
            )
        return Env(self._services, (*self._policy, rule))

    def with_middleware(self: "Env[Held]", middleware: "Installable[Held]") -> "Env[Held]":
        """Run `middleware` around every tool call under the result, outside what is added later.

        Its services are checked and captured now, so rebinding them later does not reach it.
        """
        if not hasattr(middleware, "installed_in"):
            raise TypeError("with_middleware takes a function that is decorated with @middleware.")
        return self.with_policy(middleware.installed_in(self))

    def policies(self, kind: type[T]) -> list[T]:
        """The rules of one kind, oldest first."""
        return [rule for rule in self._policy if isinstance(rule, kind)]

    def under_policy_of(self, other: "Env") -> "Env[P]":
        """These services, bound by the rules of `other` too."""
        added = (rule for rule in other._policy if not any(rule is own for own in self._policy))
        return Env(self._services, (*self._policy, *added))

    def __contains__(self, key: object) -> bool:
        return key in self._services

    def __repr__(self) -> str:
        return f"{type(self).__name__}[{' | '.join(map(key_name, self._services))}]"

    def _with(self, services: Mapping[object, object]) -> "Env[Any]":
        return Env({**self._services, **services}, self._policy)

    def _select(self, requires: Requirements) -> dict[object, object]:
        return {key: self._services[key] for key in requires}


@final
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
    value = cast(T, env._services[found])
    for rule in env._policy:
        value = rule.applied_to(found, value)
    return value


def check_env(env: Env[Any], requires: Requirements) -> None:
    if not isinstance(env, Env):
        raise TypeError(f"Expected an Env, such as client.env; not a {type(env).__name__}.")
    requires.check(env)
